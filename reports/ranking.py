"""Choosing the seeds that a comparison's rows are ranked on. docs/reports.md states the rule."""

from collections import Counter
from collections.abc import Sequence, Set
from itertools import combinations
from typing import NamedTuple

from colorfast.reports.statistics import FEWEST_SEEDS


class Seeds(NamedTuple):
    """One row's."""

    finished: frozenset[int]
    failed: frozenset[int]

    @property
    def tried(self) -> frozenset[int]:
        return self.finished | self.failed


def ranking_seeds(rows: Sequence[Seeds]) -> list[int]:
    """The rows that finished all of these seeds are ranked, by their means over exactly these.

    A seed that failed counts as tried. If it did not, a row's failures would remove its worst seeds from the ranking.
    """
    rows = [row for row in rows if row.finished]
    if not rows:
        return []
    chosen = _most_tried(Counter(row.tried for row in rows))
    finished = [row.finished & chosen for row in rows if chosen <= row.tried and row.finished & chosen]
    by_any = frozenset[int]().union(*finished)
    if by_any in finished:
        return sorted(by_any)
    # Each row failed on a seed that another finished, so none has a better claim than the others.
    return sorted(by_any.intersection(*finished))


def _most_tried(rows_by_seeds: Counter[frozenset[int]]) -> frozenset[int]:
    """The set of seeds that brings the most runs into the ranking. One that allows a test comes first."""
    shared = {first & second for first, second in combinations(rows_by_seeds, 2)}

    def merit(seeds: Set[int]) -> tuple[bool, int, int, list[int]]:
        rows = sum(count for tried, count in rows_by_seeds.items() if seeds <= tried)
        allows_a_test = rows > 1 and len(seeds) >= FEWEST_SEEDS
        return allows_a_test, rows * len(seeds), rows, [-seed for seed in sorted(seeds)]

    return max(shared.union(rows_by_seeds), key=merit)
