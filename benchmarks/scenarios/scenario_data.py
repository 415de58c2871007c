"""A loaded scenario: its examples, the order in which they arrive, and its test sets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from avalanche.benchmarks import CLScenario

from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.to_avalanche import avalanche_benchmark
from colorfast.seeding import Shuffle, permute


class FirstPhase(NamedTuple):
    """Pre-training that comes before the stream, and that no strategy governs."""

    rows: np.ndarray
    validation: np.ndarray
    fingerprint: str  # of the data that it depends on


@dataclass(frozen=True, kw_only=True, eq=False)
class ScenarioData:
    examples: Examples
    experiences: list[np.ndarray]  # rows, in the order they arrive
    test_sets: dict[str, np.ndarray]  # runs are ranked, and forgetting is measured, on the first
    # What evaluate_on=validation tests on instead. Without any, a tenth of the stream is held out.
    validation_sets: dict[str, np.ndarray] | None = None
    first_phase: FirstPhase | None = None
    # By name: from rows to labels, without looking at the input.
    blind_baselines: dict[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    # The name, fingerprint, origin and paths. If it is left out, every input is read once to make the fingerprint.
    data: dict[str, Any] = field(default_factory=dict)
    shuffle: Shuffle = permute  # how an experience is reordered for another pass
    input_sizes: dict[str, Any] = field(default_factory=dict)  # what a model's builder must know about x

    @property
    def train_stream(self) -> list[np.ndarray]:
        """The experiences, after any first phase."""
        return [self.first_phase.rows, *self.experiences] if self.first_phase else self.experiences

    @cached_property
    def benchmark(self) -> CLScenario:
        """The Avalanche benchmark: `train_stream`, and a stream named after each test set that is not empty."""
        streams = {name: [rows] for name, rows in self.test_sets.items() if len(rows)}
        return avalanche_benchmark(self.examples, streams | {"train": self.train_stream})

    def split_fingerprint(self) -> str:
        """Equal for scenarios that train and test on the same rows under the same names, in whatever order."""
        first_phase = joined([self.first_phase.rows] if self.first_phase else [])
        digest = sha256(repr((list(self.test_sets), list(self.examples.group_names))).encode())
        for rows in (first_phase, joined(self.experiences), *self.test_sets.values()):
            digest.update(np.sort(rows).astype("<i8").tobytes() + b"|")
        return digest.hexdigest()[:16]

    def early(self, share: float) -> Self:
        """The start of the stream, tested without the groups that only its remainder teaches."""
        if share == 1 or not self.experiences:
            return self
        kept = self.experiences[: ceil(share * len(self.experiences))]
        if len(self.experiences) == 1:
            return replace(self, experiences=[kept[0][: ceil(share * len(kept[0]))]])
        groups = self.examples.groups
        later = np.setdiff1d(groups[joined(self.experiences)], groups[joined(kept)])
        test_sets = {name: rows[~np.isin(groups[rows], later)] for name, rows in self.test_sets.items()}
        return replace(self, experiences=kept, test_sets=test_sets)

    @cached_property
    def new_groups(self) -> list[np.ndarray]:
        """For each experience, the groups that it is the first to teach."""
        taught, new_groups = joined([]), []
        for rows in self.experiences:
            new_groups.append(np.setdiff1d(self.examples.groups[rows], taught))
            taught = np.union1d(taught, new_groups[-1])
        return new_groups


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, int), *parts])
