"""What the trainer and the harness know about a scenario. Nothing here is particular to one data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from avalanche.benchmarks import CLScenario, benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """A table of examples. Streams, test sets and the replay memory are all lists of its rows."""

    inputs: Callable[[np.ndarray, torch.device], Tensor]  # the x of many rows, in one call
    bytes_each: int  # what keeping one example would take
    ids: np.ndarray
    labels: np.ndarray
    label_names: Sequence[str]
    groups: np.ndarray  # what results are broken down by: on GQA, the object
    group_names: Sequence[str]

    def batch(self, rows: np.ndarray, device: torch.device) -> list[Tensor]:
        """Avalanche's [x, y, t]. The task label t is always 0: no model is told the group."""
        labels = torch.as_tensor(self.labels[rows], dtype=torch.int64, device=device)
        return [self.inputs(rows, device), labels, torch.zeros_like(labels)]

    # Access by item, for stock Avalanche's loaders.
    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.inputs(np.array([row]), torch.device("cpu"))[0], int(self.labels[row])


@dataclass(frozen=True, kw_only=True, eq=False)
class Scenario:
    examples: Examples
    experiences: list[np.ndarray]  # rows, in the order they arrive
    test_sets: dict[str, np.ndarray]  # forgetting and transfer are measured on the first
    blind_predictions: dict[str, np.ndarray]  # for each baseline that sees no image, a label per row
    data: dict[str, str]  # name, fingerprint and origin

    @cached_property
    def taught_groups(self) -> list[int] | None:
        """The group of each experience, if each teaches one of its own; otherwise None."""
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
        streams["train"] = self.experiences
        return benchmark_from_datasets(
            **{name: [dataset.subset(rows.tolist()) for rows in stream] for name, stream in streams.items()}
        )
