"""Our examples as an Avalanche benchmark, with the attributes that its strategies and models read."""

from collections.abc import Mapping, Sequence

import numpy as np
from avalanche.benchmarks import CLScenario, benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels

from colorfast.benchmarks.scenarios.examples import Examples


def avalanche_benchmark(examples: Examples, streams: Mapping[str, Sequence[np.ndarray]]) -> CLScenario:
    """`streams` holds the rows of each experience. One of them is named `train`."""
    tasks = np.zeros(len(examples), int) if examples.tasks is None else examples.tasks
    attributes = [
        DataAttribute(examples.labels.tolist(), "targets"),
        TaskLabels(tasks.tolist()),
        DataAttribute(list(range(len(examples))), "rows"),
    ]
    dataset = TaskAwareSupervisedClassificationDataset([examples], data_attributes=attributes)
    benchmark = benchmark_from_datasets(
        **{name: [dataset.subset(rows.tolist()) for rows in stream] for name, stream in streams.items()}
    )
    for name, stream in streams.items():
        benchmark.streams[name].benchmark = benchmark
        classes = [np.unique(examples.labels[rows]).tolist() for rows in stream]
        all_classes = set().union(*classes)
        earlier: set[int] = set()
        for experience, rows, present in zip(benchmark.streams[name], stream, classes, strict=True):
            experience.benchmark = benchmark
            experience.task_labels = np.unique(tasks[rows]).tolist()
            if len(experience.task_labels) == 1:
                experience.task_label = experience.task_labels[0]
            experience.classes_in_this_experience = present
            experience.previous_classes = sorted(earlier)
            earlier = earlier | set(present)
            experience.classes_seen_so_far = sorted(earlier)
            experience.future_classes = sorted(all_classes - earlier)
    taught = [experience.classes_in_this_experience for experience in benchmark.train_stream]
    benchmark.n_experiences = len(taught)
    benchmark.n_classes = len(examples.label_names)
    benchmark.n_classes_per_exp = [len(present) for present in taught]
    benchmark.classes_order = list(dict.fromkeys(label for present in taught for label in present))
    return benchmark
