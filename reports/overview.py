"""The headline scores of several comparisons, side by side."""

from collections.abc import Collection, Sequence

from colorfast.reports.entry import Entry
from colorfast.reports.labels import varying
from colorfast.reports.sections import Section
from colorfast.reports.table import BLANK, Cell, Row, Table
from colorfast.reports.wording import listed

_MOST_COLUMNS = 6

type Line = dict[int, Entry]  # by column


def overview_table(sections: Sequence[Section]) -> Table | None:
    shown = [section for section in sections if section.is_on_test_data][:_MOST_COLUMNS]
    if len(shown) < 2:
        return None
    comparisons = [section.comparison for section in shown]
    table = Table("overview", ["Strategy"], caption="Each comparison's main score, in per cent.")
    for section in shown:
        description = section.comparison.description
        table.headings.append(f"{section.title}: {description.metrics[description.headline].title}")
    if column_settings := varying(comparison.shared_settings for comparison in comparisons):
        table.caption += f" The columns also differ in these settings: {listed(column_settings)}."

    for line in _lines(shown, column_settings):
        name = max((comparisons[column].full_label(entry) for column, entry in line.items()), key=len)
        first_column, first = next(iter(line.items()))
        row = Row([Cell(name)], comparisons[first_column].looks[first], kind="bound" if first.is_bound else "")
        for column, comparison in enumerate(comparisons):
            row.cells.append(line[column].score(comparison.description.headline) if column in line else BLANK)
        if differences := _differences(line.values(), column_settings):
            row.remarks = f"Its runs differ in: {listed(differences)}."
        table.rows.append(row)
    return table


def _lines(sections: Sequence[Section], ignored: Collection[str]) -> list[Line]:
    """A label names only what varies in its own comparison, so rows are matched by what was run, and then by label."""
    lines: list[Line] = []

    def kind(line: Line) -> tuple[str, str]:
        column, entry = next(iter(line.items()))
        return entry.strategy, sections[column].comparison.standing(entry)

    def fitting(entry: Entry, column: int) -> list[Line]:
        standing = sections[column].comparison.standing(entry)
        return [line for line in lines if column not in line and kind(line) == (entry.strategy, standing)]

    for column, section in enumerate(sections):
        unmatched = []
        for entry in section.comparison.scored:
            same = (line for line in fitting(entry, column) if not _differences([*line.values(), entry], ignored))
            if line := next(same, None):
                line[column] = entry
            else:
                unmatched.append(entry)
        for entry in unmatched:
            named = (line for line in fitting(entry, column) if all(row.label == entry.label for row in line.values()))
            if line := next(named, None):
                line[column] = entry
            else:
                lines.append({column: entry})
    return lines


def _differences(entries: Collection[Entry], ignored: Collection[str]) -> list[str]:
    names = varying(entry.settings | entry.code | entry.inputs for entry in entries)
    return [name for name in names if name not in ignored]
