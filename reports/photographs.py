"""How much a score owes to the choice of test photographs, by leaving out one at a time: the jackknife."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from zlib import crc32

import numpy as np

from colorfast.reports.csv_files import Coded
from colorfast.reports.description import Metric
from colorfast.reports.statistics import SampleNoise


@dataclass(frozen=True, eq=False)
class FinalAnswers:
    """A run's last test, with an entry for each example."""

    test_set: Coded
    photograph: np.ndarray
    is_right: np.ndarray
    split: str  # tells one choice and order of examples from another

    @cached_property
    def sample(self) -> tuple[str, int]:
        return self.split, crc32(self.photograph)

    def fewest_photographs(self, metric: Metric) -> int:
        counts = [
            np.count_nonzero(np.bincount(self.photograph[self.test_set.equals(name)])) for name in metric.test_sets
        ]
        return int(min(filter(None, counts), default=0))

    def changes(self, metric: Metric) -> np.ndarray:
        """The metric without each photograph in turn, centred and scaled so that its squares sum to the variance."""
        size = self.photograph.max() + 1
        in_sets = [self.test_set.equals(name) for name in metric.test_sets]
        total = np.array([np.bincount(self.photograph, rows, size) for rows in in_sets])  # [sets, photographs]
        right = np.array([np.bincount(self.photograph, rows & self.is_right, size) for rows in in_sets])
        total, right = (counts[:, total.any(axis=0)] for counts in (total, right))
        rest = total.sum(axis=1, keepdims=True) - total
        scores = metric.combine((right.sum(axis=1, keepdims=True) - right) / np.where(rest, rest, np.nan))
        return (scores - scores.mean()) * np.sqrt(1 - 1 / len(scores))


type Row = Mapping[int, FinalAnswers]  # by seed


def is_resampled(rows: Sequence[Row], metric: Metric) -> bool:
    """It needs a metric of the final accuracies, and runs that were all tested on the same photographs."""
    runs = [answers for row in rows for answers in row.values()]
    return len({answers.sample for answers in runs}) == 1 and runs[0].fewest_photographs(metric) > 1


def noise_of_mean(row: Row, metric: Metric) -> SampleNoise:
    if len(row) < 2 or not is_resampled([row], metric):
        return SampleNoise()
    changes = np.array([[answers.changes(metric) for answers in row.values()]])
    return SampleNoise(_shared_covariance(changes)[0, 0].clip(min=0), _degrees(row, metric))


def noise_of_differences(rows: Sequence[Row], metric: Metric) -> SampleNoise:
    """With a variance for each pair of rows, over the seeds that both have."""
    places_of = defaultdict(list)
    for place, row in enumerate(rows):
        if len(row) > 1:
            places_of[frozenset(row)].append(place)
    variance = np.zeros((len(rows), len(rows)))
    repeated = [row for row in rows if len(row) > 1]
    if not is_resampled(repeated, metric):
        return SampleNoise(variance)
    changes = {answers: answers.changes(metric) for row in repeated for answers in row.values()}
    for first, second in combinations_with_replacement(places_of, 2):
        if len(seeds := sorted(first & second)) > 1:
            places = sorted({*places_of[first], *places_of[second]})
            covariance = _shared_covariance(np.array([[changes[rows[p][seed]] for seed in seeds] for p in places]))
            of_pairs = np.zeros_like(variance)
            of_pairs[np.ix_(places, places)] = (
                np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance
            )
            for block in (np.ix_(places_of[first], places_of[second]), np.ix_(places_of[second], places_of[first])):
                variance[block] = of_pairs[block]
    return SampleNoise(variance.clip(min=0), _degrees(repeated[0], metric))


def _shared_covariance(changes: np.ndarray) -> np.ndarray:
    """From [rows, seeds, photographs] to [rows, rows].

    Only products of two different seeds count. One seed's luck with a photograph is in the spread of the seeds already.
    """
    rows, seeds, _ = changes.shape
    summed, each = changes.sum(axis=1), changes.reshape(rows, -1)
    return (summed @ summed.T - each @ each.T) / (seeds * (seeds - 1))


def _degrees(row: Row, metric: Metric) -> int:
    return next(iter(row.values())).fewest_photographs(metric) - 1
