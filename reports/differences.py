"""The difference between any two rows, and what the seeds and the test sample can show about it."""

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colorfast.reports import statistics
from colorfast.reports.comparison import Comparison
from colorfast.reports.entry import Entry
from colorfast.reports.photographs import noise_of_differences
from colorfast.reports.table import Cell, number, percent


class Reading(Enum):
    HIGHER = "Clear: {first} is higher"
    LOWER = "Clear: {second} is higher"
    UNCERTAIN = "Not clear: among so many pairs, this may be chance"
    UNCLEAR = "No clear difference"
    EQUAL = "Equal on every seed"
    CONSTANT = "Not tested: the same difference on every seed"
    FEW_SEEDS = "Not tested: too few seeds"
    NO_SEEDS = "Not tested: no seed has both scores"
    FAILED = "Not tested: some seeds failed"


class Difference(NamedTuple):
    """The first row minus the second, over the seeds that both have."""

    seeds: float
    wins: float
    losses: float
    difference: float
    half_width: float
    p: float
    p_corrected: float
    is_unfair: float  # 1 if a row failed on some seeds, since those that it finished may be its best

    def reversed(self) -> Difference:
        return self._replace(wins=self.losses, losses=self.wins, difference=-self.difference)

    @property
    def reading(self) -> Reading:
        if not self.seeds:
            return Reading.NO_SEEDS
        if self.is_unfair:
            return Reading.FAILED
        if self.seeds < statistics.FEWEST_SEEDS:
            return Reading.FEW_SEEDS
        if np.isnan(self.p):
            return Reading.CONSTANT if self.wins or self.losses else Reading.EQUAL
        if self.p_corrected < 1 - statistics.CONFIDENCE:
            return Reading.HIGHER if self.difference > 0 else Reading.LOWER
        return Reading.UNCERTAIN if self.p < 1 - statistics.CONFIDENCE else Reading.UNCLEAR


class Differences:
    """Between the rows of one comparison, on each metric that they are compared on."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._place = {entry: place for place, entry in enumerate(comparison.scored)}
        self._matrices: dict[str, np.ndarray] = {}

    @cached_property
    def rivals(self) -> list[Entry]:
        """The ranked rows, and those that have some of the ranking's seeds and failed on none of them."""
        seeds = self._comparison.seeds
        return self._comparison.contenders + [
            entry
            for entry in self._comparison.incomplete
            if entry.failed.keys().isdisjoint(seeds) and not entry.finished.keys().isdisjoint(seeds)
        ]

    @cached_property
    def has_tests(self) -> bool:
        return sum(len(entry.scored) >= statistics.FEWEST_SEEDS for entry in self._comparison.scored) > 1

    def between(self, first: Entry, second: Entry, metric: str) -> Difference:
        lower, higher = sorted([self._place[first], self._place[second]])
        difference = Difference(*self._matrix(metric)[lower, higher].tolist())
        return difference if lower == self._place[first] else difference.reversed()

    def headings(self) -> list[str]:
        """Of `cells`."""
        headings = ["Difference, points"]
        if self._comparison.has_several_seeds:
            headings.append("Seeds won")
        if self.has_tests:
            headings.append("p, corrected")
        return [*headings, "Reading"]

    def cells(self, difference: Difference, first: str, second: str) -> list[Cell]:
        cells = [percent(difference.difference, difference.half_width, "+")]
        if self._comparison.has_several_seeds:
            cells.append(Cell(f"{difference.wins:.0f} of {difference.seeds:.0f}"))
        if self.has_tests:
            cells.append(_p_cell(difference.p_corrected))
        return [*cells, Cell(difference.reading.value.format(first=first, second=second))]

    def for_page(self, metric: str) -> dict[str, Any]:
        """The cells of every pair of rows, in the order of `np.triu_indices`, as places in a list of outcomes.

        An outcome holds the cells both ways round. Hundreds of one-seed rows have many pairs, but few outcomes.
        """
        pairs = self._matrix(metric)[np.triu_indices(len(self._place), 1)]
        places = pd.DataFrame(pairs).groupby(list(range(pairs.shape[1])), dropna=False).ngroup().to_numpy()
        _, examples = np.unique(places, return_index=True)
        outcomes = []
        for difference in map(Difference._make, pairs[examples].tolist()):
            both_ways = [self.cells(way, "{first}", "{second}") for way in (difference, difference.reversed())]
            outcomes.append([[cell.text for cell in cells] for cells in both_ways])
        return {"places": places.tolist(), "outcomes": outcomes}

    def _matrix(self, metric: str) -> np.ndarray:
        """[rows, rows, the fields of a Difference], filled above the diagonal.

        Rivals are corrected among themselves, so that adding an upper bound to a report cannot change its verdict.
        """
        if metric not in self._matrices:
            comparison = self._comparison
            matrix = np.zeros((len(self._place), len(self._place), len(Difference._fields)))
            all_seeds = sorted({summary.seed for summary in comparison.summaries})
            self._fill(matrix, comparison.scored, all_seeds, metric)
            for entry, place in self._place.items():
                if entry.failed and not comparison.has_the_seeds(entry) and entry not in self.rivals:
                    # The last three fields: p, p_corrected and is_unfair.
                    matrix[place, :, -3:] = matrix[:, place, -3:] = np.nan, np.nan, 1
            self._fill(matrix, sorted(self.rivals, key=self._place.__getitem__), comparison.seeds, metric)
            self._matrices[metric] = matrix
        return self._matrices[metric]

    def _fill(self, matrix: np.ndarray, entries: Sequence[Entry], seeds: Sequence[int], metric: str) -> None:
        by_seed = [entry.by_seed(metric) for entry in entries]
        scores = np.array([[row.get(seed, np.nan) for row in by_seed] for seed in seeds], float)
        places = pd.Index([self._place[entry] for entry in entries], dtype=int)
        answers = [{seed: item for seed, item in entry.answers().items() if seed in seeds} for entry in entries]
        noise = noise_of_differences(answers, self._comparison.description.metrics[metric])
        table = pd.DataFrame(scores.reshape(len(seeds), len(entries)), columns=places)
        pairs = statistics.paired_differences(table, noise)
        matrix[pairs["first"], pairs["second"]] = pairs.assign(is_unfair=0)[list(Difference._fields)].to_numpy(float)


def _p_cell(p: float) -> Cell:
    """With more digits where two would round it to the threshold."""
    threshold = 1 - statistics.CONFIDENCE
    return number(p, digits=".4g" if abs(p - threshold) < 0.001 else ".2g")
