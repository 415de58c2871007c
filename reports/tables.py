"""A comparison's tables."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from colorfast.reports.comparison import Comparison
from colorfast.reports.costs import COSTS
from colorfast.reports.description import Breakdown, as_title, plural
from colorfast.reports.differences import Differences
from colorfast.reports.entry import Entry
from colorfast.reports.glossary import direction
from colorfast.reports.table import BLANK, Cell, Row, Table, number, percent, seeds_cell
from colorfast.reports.wording import failures_text, seeds_text


class Column(NamedTuple):
    key: str
    heading: str
    cell: Callable[[Entry], Cell]
    blind_cells: dict[str, Cell] | None = None  # by the blind baseline's name
    direction: int = 0  # 1 if higher is better, and -1 if lower is. Otherwise nothing is marked as best
    is_hidden: bool = False


def summary_table(comparison: Comparison) -> Table:
    description = comparison.description
    shown = comparison.compared + description.summary
    baselines = list(comparison.blind_scores(description.headline))
    sees_nothing = dict.fromkeys(baselines, Cell(f"sees no {description.nouns.input}"))
    columns = [
        *(_metric_column(comparison, metric) for metric in shown),
        *(_metric_column(comparison, metric)._replace(is_hidden=True) for metric in description.details),
        Column("seeds", "Seeds", lambda entry: seeds_cell(len(entry.scored), len(entry.attempts))),
        *(Column(cost.key, cost.heading, cost.cell) for cost in COSTS),
        Column("privileges", "Privileges", _privileges_cell, sees_nothing),
    ]
    table = _table("summary", comparison, columns)
    for name in baselines:
        cells = [(column.blind_cells or {}).get(name, BLANK) for column in columns]
        table.rows.append(Row([Cell(f"blind: {name}"), *cells], kind="blind"))
    return table


def detail_table(comparison: Comparison) -> Table:
    columns = [_metric_column(comparison, metric) for metric in comparison.description.details]
    return _table("details", comparison, columns)


def difference_table(comparison: Comparison, differences: Differences) -> Table:
    """The first ranked row against each rival."""
    table = Table("differences", [])
    if not comparison.contenders:
        return table
    first, *others = differences.rivals
    table.headings = [f"{first.label} minus", "On", *differences.headings()]
    for metric in comparison.compared:
        title = Cell(comparison.description.metrics[metric].title)
        for other in others:
            cells = differences.cells(differences.between(first, other, metric), first.label, other.label)
            table.rows.append(Row([Cell(other.label), title, *cells], comparison.looks[other]))
    return table


def seed_table(comparison: Comparison) -> Table:
    """A line for each run."""
    description = comparison.description
    metrics = comparison.compared + description.summary + description.details
    table = Table("seeds", ["Strategy", "Seed", *(description.metrics[metric].title for metric in metrics)])
    for entry in comparison.entries:
        for seed in sorted(entry.finished | entry.failed):
            run = entry.finished.get(seed)
            scores = run.run.metrics if run else {}
            cells = [Cell(entry.title), Cell(str(seed), seed), *(percent(scores.get(metric)) for metric in metrics)]
            row = Row(cells, comparison.looks[entry])
            if run not in entry.scored:
                row.kind = "unranked"
                row.remarks = "Left out of the row's mean." if run else "Failed."
            table.rows.append(row)
    return table


def breakdown_table(comparison: Comparison, breakdown: Breakdown, parts: Sequence[str]) -> Table:
    """The accuracy on each part of a test set, under the number of examples in it."""
    examples = plural(comparison.description.nouns.example)
    table = Table(breakdown.name, ["Strategy", *map(as_title, parts)], caption=_caption(comparison))
    sizes = [_size_cell(comparison, breakdown.before[part]) for part in parts]
    table.rows.append(Row([Cell(f"Number of {examples}"), *sizes], kind="blind"))
    before = {entry: [entry.score(breakdown.before[part]) for part in parts] for entry in comparison.scored}
    start_is_shared = len({tuple(cell.text for cell in cells) for cells in before.values()}) == 1
    if breakdown.after and start_is_shared:
        table.rows.append(Row([Cell("Before the second phase"), *before[comparison.scored[0]]], kind="bound"))
    for entry in comparison.scored:
        name, look = comparison.full_label(entry), comparison.looks[entry]
        if not breakdown.after:
            table.rows.append(Row([Cell(name), *before[entry]], look))
            continue
        if not start_is_shared:
            table.rows.append(Row([Cell(f"{name}, before"), *before[entry]], look, kind="bound"))
        table.rows.append(Row([Cell(f"{name}, after"), *(entry.score(breakdown.after[part]) for part in parts)], look))
    return table


def _size_cell(comparison: Comparison, metric: str) -> Cell:
    sizes = {summary.header["sizes"].get(metric, math.nan) for summary in comparison.summaries}
    return number(sizes.pop()) if len(sizes) == 1 else Cell(comparison.size_text(metric))


def _metric_column(comparison: Comparison, metric: str) -> Column:
    blind_cells = {name: percent(score) for name, score in comparison.blind_scores(metric).items()}
    title = comparison.description.metrics[metric].title
    cell = partial(Entry.score, metric=metric)
    return Column(metric, title, cell, blind_cells, direction(comparison.description, metric))


def _privileges_cell(entry: Entry) -> Cell:
    return Cell((", ".join(entry.privileges) or "none") if entry.finished else "")


def _table(name: str, comparison: Comparison, columns: Sequence[Column]) -> Table:
    table = Table(name, ["Strategy", *(column.heading for column in columns)], caption=_caption(comparison))
    table.keys = ["strategy", *(column.key for column in columns)]
    table.hidden = {index for index, column in enumerate(columns, start=1) if column.is_hidden}
    for entry in comparison.entries:
        cells = [Cell(entry.title), *(column.cell(entry) for column in columns)]
        row = Row(cells, comparison.looks[entry], remarks=" ".join(_remarks(comparison, entry)))
        if entry not in comparison.contenders:
            row.kind = "bound" if entry.is_bound else "unranked"
        table.rows.append(row)
    ranked = [row for row in table.rows if not row.kind]
    for index, column in enumerate(columns, start=1):
        if column.direction:
            _mark_best(ranked, index, column.direction)
    if any(cell.is_best for row in ranked for cell in row.cells):
        table.caption += " Bold marks the best ranked value in a column, even where its lead may be chance."
    return table


def _mark_best(rows: Sequence[Row], column: int, sign: int) -> None:
    """Values that look equal are all marked."""
    values = [(row, row.cells[column].value) for row in rows]
    shown = [(row, round(sign * value, 1)) for row, value in values if value is not None and not math.isnan(value)]
    if len(shown) < 2:
        return
    best = max(value for _, value in shown)
    for row, value in shown:
        if value == best:
            row.cells[column] = row.cells[column]._replace(is_best=True)


def _caption(comparison: Comparison) -> str:
    sentences = ["Scores are in per cent."]
    if comparison.has_several_seeds:
        sentences = ["Scores are in per cent: the mean over seeds ± its 95% interval."]
    if len(comparison.entries) > 1 and comparison.contenders:
        sentences.append(f"Rows are ranked on {seeds_text(comparison.seeds)}.")
    return " ".join(sentences)


def _remarks(comparison: Comparison, entry: Entry) -> Iterator[str]:
    """How a row's seeds depart from the ranking's."""
    if entry in comparison.incomplete:
        yield "Not ranked."
    scored = [summary.seed for summary in entry.scored]
    if scored and scored != comparison.seeds:
        yield f"Its scores are from {seeds_text(scored)}."
    if unused := entry.finished.keys() - set(scored):
        yield f"Its scores are from {seeds_text(scored)}, and leave out {seeds_text(unused)}."
    if entry.failed:
        yield failures_text({seed: failure.reason for seed, failure in entry.failed.items()})
