"""A report's tables and charts as files for a paper."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from colorfast.errors import UserError, unknown_name
from colorfast.reports import vega
from colorfast.reports.csv_files import csv_text
from colorfast.reports.long_table import long_table
from colorfast.reports.overview import overview_table
from colorfast.reports.sections import Section
from colorfast.reports.specs import Spec, chart_spec, heatmap_spec
from colorfast.reports.table import Table
from colorfast.reports.wording import encoded, unique
from colorfast.storage import atomic_file

type Files = dict[str, bytes]  # by extension


def check_columns(sections: Sequence[Section], columns: Sequence[str]) -> None:
    """Each must be in some comparison. Comparisons of other scenarios do without it."""
    if isinstance(columns, str) or not columns:
        raise UserError("`columns` must be a list of names, such as ['forgetting', 'seeds'].")
    known = {key for section in _exported(sections) for key in section.tables["summary"].keys[1:]}
    for name in columns:
        if name not in known:
            raise unknown_name("column", name, known)


def export_files(
    folder: Path, sections: Sequence[Section], figure_format: str, columns: Sequence[str] | None = None
) -> None:
    items = [item for section in _exported(sections) for item in _items(section, figure_format, columns)]
    if overview := overview_table(sections):
        items.append(("overview", _table_files(overview)))
    results = long_table([section.comparison for section in _exported(sections)])
    items.append(("results", {"csv": encoded(csv_text(results))}))

    folder.mkdir(parents=True, exist_ok=True)
    # Two names may differ only in what a file's name cannot hold, or in case.
    for name, (_, files) in zip(unique((name for name, _ in items), "-"), items, strict=True):
        for extension, content in files.items():
            with atomic_file(folder / f"{name}.{extension}") as file:
                file.write(content)


def _exported(sections: Sequence[Section]) -> Sequence[Section]:
    """Runs on validation data, such as tuning trials, are no results. They are exported only if there are no others."""
    return [section for section in sections if section.is_on_test_data] or sections


def _items(section: Section, figure_format: str, columns: Sequence[str] | None) -> Iterator[tuple[str, Files]]:
    def figure(spec: Spec) -> Files:
        return {figure_format: vega.drawn(spec, figure_format)}

    for table in section.tables.values():
        chosen = None
        if columns and table.name == "summary":
            chosen = [0, *(table.keys.index(name) for name in columns if name in table.keys)]
        if table.rows:
            yield section.file_name(table.name), _table_files(table, chosen)
    for gallery in filter(None, [section.scores, *section.galleries]):
        for chart in gallery.charts:
            numbers = {"csv": encoded(chart.table().csv())}
            yield section.file_name(chart.name), figure(chart_spec(chart, gallery)) | numbers
    for gallery, table in section.breakdowns:
        yield section.file_name(table.name), figure(chart_spec(gallery.charts[0], gallery)) | _table_files(table)
    for close_up in section.close_ups:
        for table in filter(None, [close_up.forgetting, close_up.confusions]):
            yield section.file_name(table.name), _table_files(table)
        first_seed = next(iter(close_up.forgetting_maps.values()), None)
        for heatmap in filter(None, [first_seed, close_up.confusion_map]):
            yield section.file_name(heatmap.name), figure(heatmap_spec(heatmap))


def _table_files(table: Table, columns: Sequence[int] | None = None) -> Files:
    return {"csv": encoded(table.csv(columns)), "tex": encoded(table.latex(columns))}
