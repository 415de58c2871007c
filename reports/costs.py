"""What a run costs. Each cost here is a column of the ranking, an item of the glossary, and a chart."""

import math
from typing import NamedTuple

from colorfast.reports.entry import Entry
from colorfast.reports.table import BLANK, Cell, number


class Cost(NamedTuple):
    key: str  # in the record's `cost`
    title: str
    unit: str
    unit_size: float
    digits: str
    meaning: str
    # What to show for an upper bound, if its recorded cost leaves out the data that it keeps.
    of_upper_bound: str = ""

    @property
    def heading(self) -> str:
        return f"{self.title}, {self.unit}"

    def cell(self, entry: Entry) -> Cell:
        if not entry.scored:
            return BLANK
        if entry.is_bound and self.of_upper_bound:
            return Cell(self.of_upper_bound, math.nan)
        value = entry.mean(self.key) / self.unit_size
        cell = number(value, digits=self.digits)
        is_rounded_to_zero = value > 0 and not cell.text.strip("0.")
        return number(value, digits=".1g") if is_rounded_to_zero else cell


BYTES = Cost(
    "memory_bytes",
    "Extra memory",
    "MB",
    1e6,
    ".2f",
    "The most that the strategy kept beside the model and its optimiser: stored examples, but also copies of the "
    "model and statistics. An upper bound keeps all the training data.",
    of_upper_bound="all data",
)
FLOPS = Cost(
    "train_flops",
    "Training work",
    "TFLOP",
    1e12,
    ".2f",
    "The multiplications and additions in matrix products and convolutions, in units of a million million. It does "
    "not depend on the machine.",
)
SECONDS = Cost("train_seconds", "Training time", "s", 1, ".1f", "Time on the clock, without testing and checkpoints.")
COSTS = [SECONDS, FLOPS, BYTES]
