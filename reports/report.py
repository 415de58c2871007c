"""One self-contained HTML file that compares runs, and the same results as files and as a DataFrame."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Literal

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

import colorfast
from colorfast.errors import UserError
from colorfast.reports import close_ups, figures, labels, tables
from colorfast.reports.collection import Folders, Problem, collect
from colorfast.reports.comparison import Comparison, compare
from colorfast.reports.description import as_title, plural
from colorfast.reports.entry import Entry
from colorfast.reports.glossary import glossary
from colorfast.reports.long_table import long_table
from colorfast.reports.paper import Paper
from colorfast.reports.style import Looks, Plot, figure_style
from colorfast.reports.table import Table
from colorfast.reports.verdict import verdict
from colorfast.reports.wording import unique
from colorfast.storage import atomic_file

# Drawing is what takes the time, so these keep a report of any number of runs quick and small.
MOST_ILLUSTRATED = 4  # comparisons with figures
MOST_CLOSE_UPS = 12  # entries with figures and examples of their own
_GENERATOR = b'<meta name="generator" content="colorfast'


@dataclass
class Section:
    comparison: Comparison
    verdict: str
    tables: dict[str, Table]
    plots: dict[str, list[Plot]]
    close_ups: list[Entry]
    prefix: str  # of its files' names


def report(
    folders: Folders,
    out: str | PathLike[str] = "report.html",
    *,
    export: str | PathLike[str] | None = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    paper: Paper | None = None,
    failures: Sequence[tuple[str, str]] = (),
) -> Path:
    """Compare the runs at or under `folders` in the HTML file `out`, which may replace only an earlier report.

    With `export`, that folder gets each table as CSV and LaTeX, and each figure in `figure_format`.
    `failures` are names and reasons of failed runs that left no folder.
    """
    out = Path(out).expanduser()
    if out.is_dir() or (out.is_file() and out.stat().st_size and not _is_report(out)):
        raise UserError(f"{out} exists and is not a colorfast report. Choose another name, such as report.html.")
    if figure_format not in ("svg", "pdf"):
        raise UserError(f"Figures cannot be {figure_format!r}. Choose svg or pdf.")
    comparisons, problems = _compare(folders, may_be_empty=bool(failures or paper))
    looks = _looks([entry for comparison in comparisons for entry in comparison.entries])
    close_ups_each = MOST_CLOSE_UPS // max(1, min(len(comparisons), MOST_ILLUSTRATED))
    with figure_style():
        sections = [
            _section(number, comparison, looks, close_ups_each if number <= MOST_ILLUSTRATED else 0)
            for number, comparison in enumerate(comparisons, start=1)
        ]
        page = _template().render(
            sections=sections,
            problems=[*map(Problem._make, failures), *problems],
            paper=paper,
            looks=looks,
            version=colorfast.__version__,
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(out) as file:
            file.write(_encoded(page))
        if export is not None:
            _export(Path(export).expanduser(), sections, figure_format)
    return out


def results(folders: Folders = "runs") -> pd.DataFrame:
    """A row for each run and metric, with the run's settings as columns.

    Rows with one `comparison` may be ranked together, and those that also share a `label` are seeds of one
    experiment. A failed run has its reason under `failure`, and NaN values. Runs that could not be used are in
    `.attrs["problems"]`.
    """
    comparisons, problems = _compare(folders)
    table = long_table(comparisons)
    table.attrs["problems"] = problems
    return table


def _compare(folders: Folders, may_be_empty: bool = False) -> tuple[list[Comparison], list[Problem]]:
    attempts, problems = collect(folders)
    if not attempts and not problems and not may_be_empty:
        raise UserError(f"There is no run in {folders}. Name the folder that `run` or `sweep` had as --out.")
    comparisons, copies = compare(attempts)
    return comparisons, problems + copies


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _GENERATOR in file.read(1000)


def _looks(entries: Sequence[Entry]) -> Looks:
    bounds = {entry.strategy for entry in entries if entry.is_bound}
    others = {entry.strategy for entry in entries if entry.finished and not entry.is_bound}
    return Looks((entry.strategy for entry in entries), bounds - others)


def _section(number: int, comparison: Comparison, looks: Looks, most_close_ups: int) -> Section:
    made = [make(comparison) for make in (tables.summary_table, tables.detail_table, tables.difference_table)]
    entries = figures.shown_entries(comparison)[:most_close_ups]
    plots = _plots(comparison, entries, looks) if entries else {}
    prefix = f"{number}-{comparison.header['scenario'][:80]}"
    return Section(comparison, verdict(comparison), {table.name: table for table in made}, plots, entries, prefix)


def _plots(comparison: Comparison, entries: Sequence[Entry], looks: Looks) -> dict[str, list[Plot]]:
    nouns = comparison.description.nouns
    plots = {
        "breakdowns": list(figures.breakdowns(comparison, looks)),
        "curves": list(figures.curves(comparison, looks)),
        "settings": list(figures.swept_settings(comparison, looks)),
        "costs": list(figures.costs(comparison, looks)),
        "forgetting": [],
        "confusions": [],
    }
    for number, entry in enumerate(entries, start=1):
        plots["forgetting"] += close_ups.forgetting(entry, number, nouns)
        if comparison.description.shows_confusions:
            plots["confusions"] += close_ups.confusions(entry, number, nouns)
    return {kind: _with_file_names(of_kind) for kind, of_kind in plots.items()}


def _with_file_names(plots: Sequence[Plot]) -> list[Plot]:
    """Two test sets' names may differ only in what a file's name cannot hold, or in case."""
    names = unique((_file_name(plot.name[:80]).lower() for plot in plots), "-")
    return [replace(plot, name=name) for plot, name in zip(plots, names, strict=True)]


def _export(folder: Path, sections: Sequence[Section], figure_format: str) -> None:
    for section in sections:
        plots = [plot for of_kind in section.plots.values() for plot in of_kind]
        files = {f"{plot.name}.{figure_format}": plot.saved(figure_format) for plot in plots}
        for name, table in section.tables.items():
            files |= {f"{name}.csv": _encoded(table.csv()), f"{name}.tex": _encoded(table.latex())}
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with atomic_file(folder / _file_name(f"{section.prefix}-{name}")) as file:
                file.write(content)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)


def _encoded(text: str) -> bytes:
    """A failure's reason may quote a path that is not valid UTF-8."""
    return text.encode(errors="backslashreplace")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": _data_uri, "file_name": _file_name, "veil": _veil}
    environment.filters |= {"as_title": as_title, "plural": plural}
    environment.globals |= {"glossary": glossary, "shown_entries": figures.shown_entries, "labels": labels}
    environment.globals["MOST_LABELS"] = close_ups.MOST_LABELS
    return environment.get_template("report.html")


def _data_uri(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{b64encode(_encoded(content) if isinstance(content, str) else content).decode()}"


def _veil(attention: list[list[float]]) -> bytes:
    """A PNG that darkens a picture except where the attention is."""
    weights = np.array(attention)
    darkness = (180 * (1 - weights / max(weights.max(), 1e-9))).astype(np.uint8)
    Image.fromarray(np.dstack([np.zeros_like(darkness), darkness])).save(png := BytesIO(), "PNG")
    return png.getvalue()
