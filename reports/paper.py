"""Our figures beside a paper's, which they are only on the full data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from colorfast.reports import statistics
from colorfast.reports.record import Run
from colorfast.reports.tables import Cell, Row, Table, percent


@dataclass(frozen=True)
class PaperRow:
    label: str
    metric: str
    published: float | None
    runs: Sequence[Run]  # its seeds
    note: str = ""


@dataclass(frozen=True)
class Paper:
    title: str
    rows: Sequence[PaperRow]
    changed: Mapping[str, object]  # settings that the user gave

    @property
    def is_reproduction(self) -> bool:
        results = [run.result for row in self.rows for run in row.runs]
        return all(result["data"]["is_full"] and result["evaluated_on"] == "test" for result in results)

    def statement(self) -> str:
        changed = ", ".join(f"{name}={value}" for name, value in self.changed.items())
        changes = f" These settings were changed from the defaults: {changed}." if changed else ""
        if self.is_reproduction:
            curves = " The paper gives curves but no numbers." * all(row.published is None for row in self.rows)
            return f"These runs use the full data, and follow {self.title}.{curves}{changes}"
        return (
            f"This is no reproduction. The runs follow the design of {self.title}, but are not on the full data "
            f"and its test sets, so the published numbers do not apply and are not shown.{changes}"
        )

    def table(self) -> Table:
        shows_published = self.is_reproduction
        table = Table("paper", ["Row", "Ours, %", *["Published, %"] * shows_published, "Seeds", "Note"])
        for row in self.rows:
            values = np.array([run.metrics.get(row.metric) for run in row.runs], float)
            ours = percent(float(statistics.mean(values)), float(statistics.half_width(values)))
            cells = [Cell(row.label), ours, *[percent(row.published)] * shows_published]
            table.rows.append(Row([*cells, Cell(str(len(values)), len(values)), Cell(row.note)]))
        return table
