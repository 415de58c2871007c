"""Our results beside a paper's. The published numbers are shown only if the runs used the full data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from colorfast.reports import statistics
from colorfast.reports.record import Run
from colorfast.reports.table import Cell, Row, Table, percent, seeds_cell
from colorfast.reports.text import aligned
from colorfast.reports.wording import failures_text, no_effect

_CHANGED = "Changed settings"
_NOTE = "Note"


@dataclass(frozen=True)
class PaperRow:
    label: str
    metric: str
    published: float | None
    runs: Sequence[Run]  # its finished seeds
    note: str = ""
    failures: Mapping[int, str] = field(default_factory=dict)  # the reason for each seed that failed
    published_sd: float | None = None  # over the paper's runs
    published_runs: int | None = None

    def scores(self) -> np.ndarray:
        return np.array([run.metrics.get(self.metric) for run in self.runs], float)

    def difference(self) -> tuple[float, float]:
        """Our mean minus the published one, and half its interval.

        The interval is Welch's. Where the paper gives no spread, its number is taken as exact.
        """
        scores = self.scores()[np.isfinite(self.scores())]
        if self.published is None or not len(scores):
            return np.nan, np.nan
        difference = float(scores.mean()) - self.published
        if len(scores) == 1 or not self.published_sd or not self.published_runs:
            return difference, float(statistics.half_width(scores))
        runs = np.array([len(scores), self.published_runs])
        squared_errors = np.array([scores.var(ddof=1), self.published_sd**2]) / runs
        degrees = squared_errors.sum() ** 2 / (squared_errors**2 / (runs - 1)).sum()
        return difference, float(stats.t.ppf((1 + statistics.CONFIDENCE) / 2, degrees) * np.sqrt(squared_errors.sum()))

    def remarks(self) -> str:
        results = [run.result for run in self.runs]
        sentences = [self.note, failures_text(self.failures)]
        sentences += [f"{no_effect(name)}." for result in results for name in result["ineffective"]]
        sentences += [note for result in results for note in result["notes"]]
        return " ".join(filter(None, dict.fromkeys(sentences)))


@dataclass(frozen=True)
class Paper:
    title: str
    rows: Sequence[PaperRow]
    changed: Mapping[str, object]  # settings that the user gave

    @property
    def is_reproduction(self) -> bool:
        results = [run.result for row in self.rows for run in row.runs]
        is_full = [result["data"]["is_full"] and result["evaluated_on"] == "test" for result in results]
        return bool(is_full) and all(is_full)

    def statement(self) -> str:
        if not any(row.runs for row in self.rows):
            sentences = [f"No run finished, so there is nothing to set beside {self.title}."]
        elif self.is_reproduction:
            sentences = [f"These runs use the full data, and follow {self.title}."]
            if all(row.published is None for row in self.rows):
                sentences.append("The paper gives curves but no numbers.")
            elif any(row.published_sd for row in self.rows):
                sentences.append("A difference is ours minus theirs. Its interval counts both sides' seeds.")
            else:
                sentences.append("A difference is ours minus theirs. Its interval counts only our seeds.")
        else:
            sentences = [
                f"This is no reproduction. The runs follow the design of {self.title}, but are not on the full data "
                "and its test sets, so the published numbers do not apply and are not shown."
            ]
        if any(len(row.runs) > 1 for row in self.rows):
            sentences.append("Each ± is a 95% interval, not a standard deviation.")
        if self.changed:
            sentences.append(f"These settings were changed from the defaults: {self._changes()}.")
        if any(row.failures for row in self.rows):
            sentences.append("Some runs failed. A row's mean leaves out its failed seeds, so it may be too high.")
        return " ".join(sentences)

    def table(self) -> Table:
        shows_published = self.is_reproduction
        shows_difference = shows_published and any(row.published is not None for row in self.rows)
        shows_sd = shows_published and any(row.published_sd is not None for row in self.rows)
        table = Table("paper", [])
        for row in self.rows:
            scores = row.scores()
            ours = percent(float(statistics.mean(scores)), float(statistics.half_width(scores)))
            cells = {"Row": Cell(row.label), "Ours, %": ours}
            if shows_published:
                cells["Published, %"] = percent(row.published)
            if shows_sd:
                cells["Published SD"] = _sd_cell(row.published_sd)
            if shows_difference:
                cells["Difference"] = percent(*row.difference(), sign="+")
            cells["Seeds"] = seeds_cell(len(row.runs), len(row.runs) + len(row.failures))
            cells["Metric"] = Cell(row.metric)
            if self.changed:  # in the table too, as its CSV and LaTeX travel without the statement
                cells[_CHANGED] = Cell(self._changes())
            cells[_NOTE] = Cell(row.remarks())
            table.headings = list(cells)
            table.rows.append(Row(list(cells.values())))
        return table

    def text(self) -> str:
        """For the terminal: the table, with its notes under it."""
        table = self.table()
        columns = [index for index, heading in enumerate(table.headings) if heading not in (_CHANGED, _NOTE)]
        headings = [table.headings[index] for index in columns]
        body = [[row.cells[index].text for index in columns] for row in table.rows]
        notes = [f"{row.label}: {row.remarks()}" for row in self.rows if row.remarks()]
        return "\n".join([*aligned([headings, *body]), "", *notes, self.statement()])

    def _changes(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.changed.items())


def _sd_cell(sd: float | None) -> Cell:
    """With two decimals, as some are under 0.05."""
    return percent(None) if sd is None else Cell(f"{100 * sd:.2f}", 100 * sd)
