"""A comparison's tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from colorfast.reports import statistics
from colorfast.reports.comparison import Comparison
from colorfast.reports.entry import Entry
from colorfast.reports.table import Cell, Row, Table, percent, seeds_cell
from colorfast.reports.wording import failures_text, seeds_text

_BLANK = Cell("", np.nan)


def summary_table(comparison: Comparison) -> Table:
    metrics = comparison.compared + comparison.description.summary
    table = _metric_table("summary", comparison, metrics)
    table.headings += ["Seeds", "Privileges", "Training, s", "Stored, MB"]
    for entry, row in zip(comparison.entries, table.rows, strict=True):
        row.cells.append(seeds_cell(len(entry.scored), len(entry.attempts)))
        row.cells += _cost_cells(entry)
    table.rows += _baseline_rows(comparison, metrics)
    return table


def detail_table(comparison: Comparison) -> Table:
    return _metric_table("details", comparison, comparison.description.details)


def difference_table(comparison: Comparison) -> Table:
    table = Table("differences", ["Leader minus", "On", "Points", "Seeds", "p", "p, corrected", "Reading"])
    strategy_of = {entry.label: entry.strategy for entry in comparison.entries}
    for metric in comparison.compared:
        title = comparison.description.metrics[metric].title
        for pair in comparison.differences(metric).to_dict("records"):
            if pair["distinguishable"]:
                reading = "leader ahead" if pair["difference"] > 0 else "leader behind"
            elif pair["seeds"] < statistics.FEWEST_SEEDS:
                reading = "too few seeds"
            else:
                reading = "the same for every seed" if np.isnan(pair["p"]) else "within noise"
            p_values = [Cell("n/a" if np.isnan(p) else f"{p:.2g}", p) for p in (pair["p"], pair["p_corrected"])]
            cells = [Cell(pair["second"]), Cell(title), percent(pair["difference"], pair["half_width"], "+")]
            cells += [Cell(str(pair["seeds"]), pair["seeds"]), *p_values, Cell(reading)]
            table.rows.append(Row(cells, strategy_of[pair["second"]]))
    return table


def _metric_table(name: str, comparison: Comparison, metrics: Sequence[str]) -> Table:
    table = Table(name, ["Strategy", *(comparison.description.metrics[metric].title for metric in metrics)])
    if comparison.contenders:
        table.caption = f"Rows are ranked on {seeds_text(comparison.seeds)}."
    for entry in comparison.entries:
        row = Row([Cell(entry.title)], entry.strategy, remarks=_remarks(comparison, entry))
        row.cells += [percent(entry.mean(metric), entry.half_width(metric)) for metric in metrics]
        if entry not in comparison.contenders:
            row.kind = "bound" if entry.is_bound else "unranked"
        table.rows.append(row)
    return table


def _cost_cells(entry: Entry) -> list[Cell]:
    if not entry.finished:
        return [Cell(""), _BLANK, _BLANK]
    privileges = dict.fromkeys(name for summary in entry.finished.values() for name in summary.header["privileges"])
    seconds = entry.mean("train_seconds")
    stored = entry.mean("memory_bytes") / 1e6
    return [Cell(", ".join(privileges) or "none"), Cell(f"{seconds:,.1f}", seconds), Cell(f"{stored:,.2f}", stored)]


def _baseline_rows(comparison: Comparison, metrics: Sequence[str]) -> Iterator[Row]:
    """Means over the ranking's seeds, since a scenario's split may depend on the seed."""
    description = comparison.description
    by_seed = {summary.seed: summary.header["baselines"] for summary in comparison.summaries}
    by_run = [by_seed[seed] for seed in comparison.seeds or by_seed]
    for name in dict.fromkeys(name for baselines in by_run for name in baselines):
        cells = [Cell(f"blind: {name}")]
        for metric in metrics:
            test_sets = description.metrics[metric].accuracy_on
            scores = [baselines.get(name, {}).get(test_set) for baselines in by_run for test_set in test_sets]
            cells.append(percent(float(statistics.mean(np.array(scores, float)))))
        yield Row([*cells, _BLANK, Cell(f"sees no {description.nouns.input}"), _BLANK, _BLANK], kind="blind")


def _remarks(comparison: Comparison, entry: Entry) -> str:
    """How a row's seeds depart from the ranking's."""
    sentences = []
    if entry in comparison.incomplete:
        sentences.append("Not ranked.")
    scored = [summary.seed for summary in entry.scored]
    if scored and scored != comparison.seeds:
        sentences.append(f"Its scores are from {seeds_text(scored)}.")
    if unused := entry.finished.keys() - set(scored):
        sentences.append(f"Its scores are from {seeds_text(scored)}, and leave out {seeds_text(unused)}.")
    if entry.failed:
        sentences.append(failures_text({seed: failure.reason for seed, failure in entry.failed.items()}))
    return " ".join(sentences)
