"""One self-contained HTML file that compares runs, and the same results as files and as a DataFrame."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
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
from colorfast.reports import figures, tables
from colorfast.reports.collection import Folders, Problem, collect
from colorfast.reports.comparison import Comparison, Entry, compare
from colorfast.reports.formulas import formulas
from colorfast.reports.paper import Paper
from colorfast.reports.style import Looks, Plot, figure_style
from colorfast.storage import atomic_file

# Drawing is what takes the time, so these keep a report of any number of runs quick and small.
MOST_ILLUSTRATED = 4  # comparisons with figures
MOST_CLOSE_UPS = 12  # entries with figures and examples of their own
_GENERATOR = b'<meta name="generator" content="colorfast'


@dataclass
class Section:
    comparison: Comparison
    verdict: str
    tables: dict[str, tables.Table]
    plots: dict[str, list[Plot]]
    close_ups: list[Entry]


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
    """
    out = Path(out).expanduser()
    if out.is_dir() or (out.is_file() and out.stat().st_size and not _is_report(out)):
        raise UserError(f"{out} exists and is not a colorfast report. Choose another name, such as report.html.")
    if figure_format not in ("svg", "pdf"):
        raise UserError(f"Figures cannot be {figure_format!r}. Choose svg or pdf.")
    comparisons, problems = _compare(folders)
    looks = Looks(entry.strategy for comparison in comparisons for entry in comparison.entries)
    close_ups = MOST_CLOSE_UPS // max(1, min(len(comparisons), MOST_ILLUSTRATED))
    with figure_style():
        sections = [_section(own, looks, close_ups * (i < MOST_ILLUSTRATED)) for i, own in enumerate(comparisons)]
        page = _template().render(
            sections=sections,
            problems=[*map(Problem._make, failures), *problems],
            paper=paper,
            looks=looks,
            version=colorfast.__version__,
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(out) as file:
            file.write(page.encode(errors="backslashreplace"))
        if export is not None:
            _export(Path(export).expanduser(), sections, figure_format)
    return out


def results(folders: Folders = "runs") -> pd.DataFrame:
    """A row for each run and metric, with the run's settings as columns.

    Rows with one `comparison` may be ranked together, and those that also share a `label` are seeds of one
    experiment. Runs that could not be used are in `.attrs["problems"]`.
    """
    comparisons, problems = _compare(folders)
    rows = []
    for number, comparison in enumerate(comparisons, start=1):
        for entry in comparison.entries:
            for run in (summary.run for summary in entry.summaries):
                result = run.result
                about = {"comparison": number, "label": entry.label, "data": result["data"]["name"]}
                about |= {name: result[name] for name in ("scenario", "strategy", "model", "seed")}
                settings = {f"setting.{name}": value for name, value in result["settings"].items()}
                for name, value in (run.metrics | result["cost"]).items():
                    rows.append({**about, "metric": name, "value": value, **settings, "folder": str(run.folder)})
    table = pd.DataFrame(rows, columns=None if rows else ["comparison", "label", "seed", "metric", "value"])
    table.attrs["problems"] = problems
    return table


def _compare(folders: Folders) -> tuple[list[Comparison], list[Problem]]:
    summaries, problems = collect(folders)
    if not summaries and not problems:
        raise UserError(f"There is no run in {folders}. Name the folder that `run` or `sweep` had as --out.")
    comparisons, copies = compare(summaries)
    return comparisons, problems + copies


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _GENERATOR in file.read(1000)


def _section(comparison: Comparison, looks: Looks, close_ups: int) -> Section:
    made = [make(comparison) for make in (tables.summary_table, tables.detail_table, tables.difference_table)]
    entries, plots = figures.shown_entries(comparison)[:close_ups], {}
    if close_ups:
        plots = {
            "phases": list(figures.before_and_after(comparison, looks)),
            "curves": list(figures.curves(comparison, looks)),
            "settings": list(figures.swept_settings(comparison, looks)),
            "costs": list(figures.costs(comparison, looks)),
        }
    if comparison.family == "stream":
        for name, draw in (("forgetting", figures.forgetting), ("confusions", figures.confusions)):
            plots[name] = [plot for number, entry in enumerate(entries, start=1) for plot in draw(entry, number)]
    return Section(comparison, tables.verdict(comparison), {table.name: table for table in made}, plots, entries)


def _export(folder: Path, sections: Sequence[Section], figure_format: str) -> None:
    for number, section in enumerate(sections, start=1):
        files = {
            f"{plot.name}.{figure_format}": plot.saved(figure_format) for own in section.plots.values() for plot in own
        }
        for name, table in section.tables.items():
            files |= {f"{name}.csv": table.csv().encode(), f"{name}.tex": table.latex().encode()}
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with atomic_file(folder / _file_name(f"{number}-{section.comparison.result['scenario']}-{name}")) as file:
                file.write(content)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": _data_uri, "file_name": _file_name, "heading": tables.title, "veil": _veil}
    environment.filters["lookup"] = lambda key, mapping: mapping[key]
    environment.globals |= {"formulas": formulas, "shown_entries": figures.shown_entries}
    return environment.get_template("report.html")


def _data_uri(content: bytes | str, kind: str) -> str:
    return f"data:{kind};base64,{b64encode(content.encode() if isinstance(content, str) else content).decode()}"


def _veil(attention: list[list[float]]) -> bytes:
    """A PNG that darkens a picture except where the attention is."""
    weights = np.array(attention)
    darkness = (180 * (1 - weights / max(weights.max(), 1e-9))).astype(np.uint8)
    Image.fromarray(np.dstack([np.zeros_like(darkness), darkness])).save(png := BytesIO(), "PNG")
    return png.getvalue()
