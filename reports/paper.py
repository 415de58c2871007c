"""Our results beside a paper's. The published numbers are shown only if the runs used the full data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from colorfast.reports import statistics
from colorfast.reports.record import Run
from colorfast.reports.table import Cell, Row, Table, percent, seeds_cell
from colorfast.reports.wording import failures_text, no_effect


@dataclass(frozen=True)
class PaperRow:
    label: str
    metric: str
    published: float | None
    runs: Sequence[Run]  # its finished seeds
    note: str = ""
    failures: Mapping[int, str] = field(default_factory=dict)  # the reason for each seed that failed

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
        else:
            sentences = [
                f"This is no reproduction. The runs follow the design of {self.title}, but are not on the full data "
                "and its test sets, so the published numbers do not apply and are not shown."
            ]
        if self.changed:
            changed = ", ".join(f"{name}={value}" for name, value in self.changed.items())
            sentences.append(f"These settings were changed from the defaults: {changed}.")
        if any(row.failures for row in self.rows):
            sentences.append("Some runs failed. A row's mean leaves out its failed seeds, so it may be too high.")
        return " ".join(sentences)

    def table(self) -> Table:
        shows_published = self.is_reproduction
        scores = ["Ours, %", "Published, %"] if shows_published else ["Ours, %"]
        table = Table("paper", ["Row", *scores, "Seeds", "Note"])
        for row in self.rows:
            values = np.array([run.metrics.get(row.metric) for run in row.runs], float)
            cells = [Cell(row.label), percent(float(statistics.mean(values)), float(statistics.half_width(values)))]
            if shows_published:
                cells.append(percent(row.published))
            cells += [seeds_cell(len(row.runs), len(row.runs) + len(row.failures)), Cell(row.remarks())]
            table.rows.append(Row(cells))
        return table
