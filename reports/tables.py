"""A comparison's tables, each made once and then shown as HTML, CSV and LaTeX."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colorfast.reports.comparison import HEADLINE, Comparison, Entry
from colorfast.reports.record import csv_text
from colorfast.reports.statistics import FEWEST_SEEDS

_TITLES = {
    "seen": "Seen", "novel_combination": "Novel combinations", "novel_object": "Novel objects",
    "seen_balanced": "Seen, balanced", "anytime": "Anytime", "forgetting": "Forgetting", "bwt": "BWT", "fwt": "FWT",
    "a": "A", "b": "B", "clevr": "CLEVR", "a_before": "A before", "a_after": "A after", "b_before": "B before",
    "b_after": "B after", "clevr_before": "CLEVR before", "clevr_after": "CLEVR after", HEADLINE: "Mean after",
    "gain": "Gain on B", "zero_shot_gap": "Zero-shot gap",
}  # fmt: skip
_LATEX = {
    **{own: f"\\{own}" for own in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "},
    **{"±": r"$\pm$", "\N{MINUS SIGN}": "$-$"},
}


class Cell(NamedTuple):
    text: str
    value: float | None = None  # for sorting and CSV; None for text, NaN where it is undefined
    half_width: float | None = None  # of its 95% interval


@dataclass
class Row:
    cells: list[Cell]
    strategy: str = ""  # whose colour it has
    kind: str = ""  # `bound` or `blind`


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[Row] = field(default_factory=list)

    def is_numeric(self, column: int) -> bool:
        return any(row.cells[column].value is not None for row in self.rows)

    def csv(self) -> str:
        """Numbers in full, in the units shown, with each interval's half-width in a column of its own."""
        columns: dict[str, Any] = {}
        for index, heading in enumerate(self.headings):
            cells = [row.cells[index] for row in self.rows]
            columns[heading] = [cell.value if self.is_numeric(index) else cell.text for cell in cells]
            if any(cell.half_width is not None for cell in cells):
                columns[f"{heading} (95% half-width)"] = [cell.half_width for cell in cells]
        return csv_text(pd.DataFrame(columns))

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        alignment = "".join("r" if self.is_numeric(index) else "l" for index in range(len(self.headings)))
        head, *body = (
            " & ".join(re.sub(r"(?s).", lambda found: _LATEX.get(found[0], found[0]), text) for text in texts) + r" \\"
            for texts in [self.headings, *([cell.text for cell in row.cells] for row in self.rows)]
        )
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])


def title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " ").capitalize())


def percent(mean: float | None, half_width: float | None = None, sign: str = "") -> Cell:
    if mean is None or np.isnan(mean):
        return Cell("n/a", np.nan)
    text = f"{100 * mean:{sign}z.1f}".replace("-", "\N{MINUS SIGN}")
    if half_width is None or np.isnan(half_width):
        return Cell(text, 100 * mean)
    return Cell(f"{text} ± {100 * half_width:.1f}", 100 * mean, 100 * half_width)


def ranked_by(comparison: Comparison) -> str:
    return {"stream": "seen", "one phase": "clevr", "two phases": HEADLINE}[comparison.family]


def tested_metrics(comparison: Comparison) -> list[str]:
    if comparison.family == "two phases":
        return [HEADLINE, *(f"{name}_after" for name in comparison.test_sets)]
    return sorted(comparison.test_sets, key=lambda name: name != ranked_by(comparison))


def summary_table(comparison: Comparison) -> Table:
    metrics = tested_metrics(comparison) + {"one phase": []}.get(comparison.family, ["forgetting"])
    table = Table("summary", ["Strategy", *map(title, metrics), "Seeds", "Privileges", "Training, s", "Stored, MB"])
    for entry in comparison.entries:
        seconds, stored, seeds = entry.mean("train_seconds"), entry.mean("memory_bytes") / 1e6, len(entry.summaries)
        privileges = dict.fromkeys(name for own in entry.summaries for name in own.run.result["privileges"])
        costs = [Cell(f"{seconds:,.1f}", seconds), Cell(f"{stored:,.2f}", stored)]
        table.rows.append(_row(entry, metrics, Cell(str(seeds), seeds), Cell(", ".join(privileges) or "none"), *costs))
    for name, scores in comparison.result["baselines"].items():
        mean = np.mean([scores.get(own) or 0 for own in comparison.test_sets])
        cells = [percent(mean if own == HEADLINE else scores.get(own.removesuffix("_after"))) for own in metrics]
        blank = Cell("", np.nan)
        table.rows.append(
            Row([Cell(f"blind: {name}"), *cells, blank, Cell("sees no image"), blank, blank], kind="blind")
        )
    return table


def detail_table(comparison: Comparison) -> Table:
    metrics = ["seen_balanced", "anytime", "bwt", "fwt"]
    if comparison.family != "stream":
        metrics = [f"{name}_before" for name in comparison.test_sets] + ["zero_shot_gap", "gain"]
    return Table("details", ["Strategy", *map(title, metrics)], [_row(own, metrics) for own in comparison.entries])


def difference_table(comparison: Comparison) -> Table:
    table = Table("differences", ["Leader minus", "On", "Points", "Seeds", "p", "p, corrected", "Reading"])
    strategy_of = {entry.label: entry.strategy for entry in comparison.entries}
    for metric in tested_metrics(comparison):
        for pair in comparison.differences(metric).to_dict("records"):
            reading = "leader ahead" if pair["difference"] > 0 else "leader behind"
            if not pair["distinguishable"]:
                untested = "too few seeds" if pair["seeds"] < FEWEST_SEEDS else "the same for every seed"
                reading = untested if np.isnan(pair["p"]) else "within noise"
            p_values = [Cell("n/a" if np.isnan(p) else f"{p:.2g}", p) for p in (pair["p"], pair["p_corrected"])]
            cells = [Cell(pair["second"]), Cell(title(metric)), percent(pair["difference"], pair["half_width"], "+")]
            cells += [Cell(str(pair["seeds"]), pair["seeds"]), *p_values, Cell(reading)]
            table.rows.append(Row(cells, strategy_of[pair["second"]]))
    return table


def verdict(comparison: Comparison) -> str:
    """Who leads, and whether that can be told from noise."""
    metric, contenders = ranked_by(comparison), comparison.contenders
    on = {"seen": "seen combinations", "clevr": "CLEVR", HEADLINE: "the mean of the test sets"}[metric]
    if not contenders:
        return f"No continual strategy has a score on {on}, so there is nothing to rank."
    leader = contenders[0]
    score = f"{percent(leader.mean(metric)).text}% on {on}"
    if len(contenders) == 1:
        return f"{leader.label} reaches {score}. No other strategy is here to compare it with."
    pairs = comparison.differences(metric)
    if (pairs["seeds"] < FEWEST_SEEDS).any():
        return (
            f"No winner is claimed. {leader.label} has the highest mean, {score}, but a test needs at least "
            f"{FEWEST_SEEDS} seeds in common with each other strategy, and the fewest here is {pairs['seeds'].min()}."
        )
    close = pairs.loc[~(pairs["distinguishable"] & (pairs["difference"] > 0)), "second"].tolist()
    if close:
        others = ", ".join(close[:3]) + (f" and {len(close) - 3} more" if len(close) > 3 else "")
        return f"{leader.label} has the highest mean, {score}, but its lead over {others} is within noise."
    lead = percent(*pairs[["difference", "half_width"]].iloc[0]).text
    return (
        f"{leader.label} leads with {score}, {lead} points ahead of {contenders[1].label}. "
        "Its lead over every other strategy is distinguishable from noise."
    )


def _row(entry: Entry, metrics: list[str], *others: Cell) -> Row:
    scores = [percent(entry.mean(metric), entry.half_width(metric)) for metric in metrics]
    label = Cell(entry.label + ", upper bound" * entry.is_bound)
    return Row([label, *scores, *others], entry.strategy, "bound" * entry.is_bound)
