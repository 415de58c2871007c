"""What the trainer and the harness know about a scenario. Nothing here is particular to one data set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.benchmarks import CLScenario, benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from PIL import Image

from colorfast.devices import to_device
from colorfast.models.conditioned import Conditioned
from colorfast.seeding import Shuffle, permute


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """A table of examples. Streams, test sets and the replay memory are all lists of its rows."""

    inputs: Callable[[np.ndarray, torch.device], Any]  # the x of many rows, in one call
    bytes_each: int  # what keeping one example would take
    ids: Callable[[np.ndarray], Sequence[str]]
    pictures: Callable[[np.ndarray], list[Image.Image]]  # for people to look at
    vocabulary: Sequence[str] = ()  # of the questions, if there are any
    labels: np.ndarray
    label_names: Sequence[str]
    groups: np.ndarray  # what results are broken down by: the object, or the type of question
    group_names: Sequence[str]
    facets: Mapping[str, tuple[np.ndarray, Sequence[str]]] = field(default_factory=dict)  # more of the same, by name
    images: np.ndarray | None = None  # where rows share images, each one's: such rows are tested together
    conditions: np.ndarray | None = None  # what a privileged model is told, if not the group

    def with_conditions(self) -> Examples:
        """The same table, with each x a `Conditioned`."""

        def inputs(rows: np.ndarray, device: torch.device) -> Conditioned:
            own = self.groups if self.conditions is None else self.conditions
            return Conditioned(self.inputs(rows, device), to_device(own[rows].astype(np.int64), device))

        return replace(self, inputs=inputs)

    def batch(self, rows: np.ndarray, device: torch.device) -> list[Any]:
        """Avalanche's [x, y, t]. The task label t is always 0: what a model is told travels in x."""
        labels = to_device(self.labels[rows].astype(np.int64), device)
        return [self.inputs(rows, device), labels, torch.zeros_like(labels)]

    # Access by item, for stock Avalanche's loaders.
    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.inputs(np.array([row]), torch.device("cpu"))[0], int(self.labels[row])


class FirstPhase(NamedTuple):
    """Plain training that comes before the stream, and that no strategy governs."""

    rows: np.ndarray
    validation: np.ndarray
    fingerprint: str  # of the data that it depends on


@dataclass(frozen=True, kw_only=True, eq=False)
class Scenario:
    examples: Examples
    first_phase: FirstPhase | None = None
    experiences: list[np.ndarray]  # rows, in the order they arrive
    test_sets: dict[str, np.ndarray]  # forgetting and transfer are measured on the first
    blind_baselines: dict[str, Callable[[np.ndarray], np.ndarray]]  # from rows to labels, without the image
    data: dict[str, Any]  # name, fingerprint, origin and paths
    shuffle: Shuffle = permute  # how an experience is reordered for another pass
    input_sizes: dict[str, Any] = field(default_factory=dict)  # what a model's builder must know about x

    def split_fingerprint(self) -> str:
        """Equal for scenarios that train and test on the same rows under the same names, in whatever order."""
        examples, nothing = self.examples, np.empty(0, int)
        sets = [self.first_phase.rows if self.first_phase else nothing, np.concatenate([nothing, *self.experiences])]
        digest = sha256(repr((list(self.test_sets), list(examples.group_names))).encode())
        for rows in (*sets, *self.test_sets.values()):
            digest.update(np.sort(rows).astype("<i8").tobytes() + b"|")
        return digest.hexdigest()[:16]

    def early(self, share: float) -> Scenario:
        """The start of the stream, tested without the groups that only its remainder teaches."""
        if share == 1 or not self.experiences:
            return self
        kept = self.experiences[: ceil(share * len(self.experiences))]
        if len(self.experiences) == 1:
            return replace(self, experiences=[kept[0][: ceil(share * len(kept[0]))]])
        groups = self.examples.groups
        later = np.setdiff1d(groups[np.concatenate(self.experiences)], groups[np.concatenate(kept)])
        test_sets = {name: rows[~np.isin(groups[rows], later)] for name, rows in self.test_sets.items()}
        return replace(self, experiences=kept, test_sets=test_sets)

    @cached_property
    def taught_groups(self) -> list[int] | None:
        """The group of each experience, if each teaches one of its own; otherwise None."""
        if self.first_phase:
            return None
        groups = [set(self.examples.groups[rows].tolist()) for rows in self.experiences]
        is_sorted = all(len(found) == 1 for found in groups) and len(set().union(*groups)) == len(groups)
        return [found.pop() for found in groups] if is_sorted else None

    @cached_property
    def benchmark(self) -> CLScenario:
        """The Avalanche benchmark: `train_stream`, and a stream named after each test set that is not empty."""
        count = len(self.examples)
        dataset = TaskAwareSupervisedClassificationDataset(
            [self.examples],
            data_attributes=[
                DataAttribute(self.examples.labels.tolist(), "targets"),
                TaskLabels([0] * count),
                DataAttribute(list(range(count)), "rows"),
            ],
        )
        streams = {name: [rows] for name, rows in self.test_sets.items() if len(rows)}
        streams["train"] = [self.first_phase.rows, *self.experiences] if self.first_phase else self.experiences
        return benchmark_from_datasets(
            **{name: [dataset.subset(rows.tolist()) for rows in stream] for name, stream in streams.items()}
        )
