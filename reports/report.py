"""One self-contained HTML file that compares runs, and the same results as files and as a DataFrame."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd

from colorfast.errors import UserError, unknown_name
from colorfast.reports import vega
from colorfast.reports.collection import Folders, Problem, collect
from colorfast.reports.comparison import Comparison, compare
from colorfast.reports.differences import Differences
from colorfast.reports.exports import check_columns, export_files
from colorfast.reports.long_table import long_table
from colorfast.reports.page import GENERATOR, render_page
from colorfast.reports.sections import make_sections
from colorfast.reports.tables import summary_table
from colorfast.reports.text import aligned
from colorfast.reports.verdict import verdict
from colorfast.storage import atomic_file

if TYPE_CHECKING:
    from colorfast.reports.paper import Paper


def report(
    folders: Folders,
    out: str | PathLike[str] = "report.html",
    *,
    export: str | PathLike[str] | None = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    columns: Sequence[str] | None = None,
    rank_by: str | None = None,
    paper: Paper | None = None,
    failures: Sequence[tuple[str, str]] = (),
) -> Path:
    """Compare the runs at or under `folders` in the HTML file `out`, which may replace only an earlier report.

    With `export`, that folder gets each table as CSV and LaTeX, and each figure in `figure_format`. `columns` then
    chooses those of the main table, by the names of metrics and costs, `seeds` and `privileges`.
    `rank_by` is a metric to take the place of the headline, such as `harmonic_mean`.
    `failures` are names and reasons of failed runs that left no folder.
    """
    out = Path(out).expanduser()
    if out.is_dir() or (out.is_file() and out.stat().st_size and not _is_report(out)):
        raise UserError(f"{out} exists and is not a colorfast report. Choose another name, such as report.html.")
    if figure_format not in ("svg", "pdf"):
        raise UserError(f"Figures cannot be {figure_format!r}. Choose svg or pdf.")
    if columns is not None and export is None:
        raise UserError("Columns are chosen only for exported tables. Name a folder to export to.")
    with ThreadPoolExecutor(1) as pool:
        chart_library = pool.submit(vega.compressed_script)  # slow the first time, so the runs are read meanwhile
        comparisons, problems = _compare(folders, rank_by, may_be_empty=bool(failures or paper))
    sections = make_sections(comparisons)
    if columns is not None:
        check_columns(sections, columns)

    page = render_page(sections, [*map(Problem._make, failures), *problems], paper, chart_library.result())
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as file:
        file.write(page)
    if export is not None:
        export_files(Path(export).expanduser(), sections, figure_format, columns)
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


def ranking_text(folders: Folders, rank_by: str | None = None) -> str:
    """Each comparison's main table and verdict, for the terminal."""
    lines = []
    for comparison in _compare(folders, rank_by)[0]:
        table = summary_table(comparison)
        keys = ["strategy", *comparison.compared, "memory_bytes", "train_flops"]
        cells = [table.headings, *([cell.text for cell in row.cells] for row in table.rows)]
        lines += aligned([[line[table.keys.index(key)] for key in keys] for line in cells])
        lines += ["", *verdict(comparison, Differences(comparison))]
    return "\n".join(lines)


def _compare(
    folders: Folders, rank_by: str | None = None, may_be_empty: bool = False
) -> tuple[list[Comparison], list[Problem]]:
    attempts, problems = collect(folders)
    if not attempts and not problems and not may_be_empty:
        raise UserError(f"There is no run in {folders}. Name the folder that `run` or `sweep` had as --out.")
    comparisons, copies = compare(attempts, rank_by)
    known = {name for comparison in comparisons for name in comparison.description.compared}
    if rank_by and known and rank_by not in known:
        raise unknown_name("metric", rank_by, known)
    return comparisons, problems + copies


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return GENERATOR in file.read(1000)
