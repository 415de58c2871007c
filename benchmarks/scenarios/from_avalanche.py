"""Any Avalanche classification benchmark as a scenario."""

from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import CLScenario
from torch import Tensor

from colorfast.benchmarks.scenarios.examples import Examples, as_network_input, is_picture, pictures_of
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.progress import progress_bar
from colorfast.runtime import CPU, RandomState, private_randomness, seed_globals

MOST_CACHED_BYTES = 2 * 10**9
_VALIDATION_STREAMS = ("valid", "val", "validation")
_RANDOMNESS_PROBES = 64  # items at the start of each dataset


@dataclass
class _Part:
    """One experience's dataset, read once."""

    dataset: Any
    labels: np.ndarray
    tasks: np.ndarray
    cached: Tensor | None  # its inputs, unless its transforms are random or they are too many


def from_benchmark(benchmark: CLScenario, progress: bool) -> ScenarioData:
    """The stream `train` is trained on. A validation stream is kept for that, and each other one is a test set.

    Each experience is shuffled, as Avalanche's `train` would do. The global generators must be seeded.
    """
    streams = _streams(benchmark)
    datasets = [
        experience.dataset.train() if name == "train" else experience.dataset.eval()
        for name, stream in streams.items()
        for experience in stream
    ]
    with private_randomness():
        seed_globals(0, "fingerprint")  # so that random transforms give every seed the same fingerprint
        parts, fingerprint = _read_all(datasets, progress)
    starts = np.cumsum([0, *(len(part.labels) for part in parts)])
    ranges = iter([np.arange(start, end) for start, end in pairwise(starts)])
    rows = {name: [next(ranges) for _ in stream] for name, stream in streams.items()}

    labels = joined(part.labels for part in parts)
    label_names = [str(label) for label in range(labels.max() + 1)]
    groups, group_names = _groups(rows, labels, label_names)
    read = partial(_read, parts, starts)
    sample = read(np.array([0]), CPU)
    examples = Examples(
        inputs=read,
        bytes_each=sample.numel() + 1 if is_picture(sample.shape[1:]) else sample.nbytes + 1,
        labels=labels,
        label_names=label_names,
        groups=groups,
        group_names=group_names,
        pictures=partial(pictures_of, read) if is_picture(sample.shape[1:]) else None,
        tasks=joined(part.tasks for part in parts),
    )
    sets = {name: joined(stream) for name, stream in rows.items() if name != "train"}
    return ScenarioData(
        examples=examples,
        experiences=[np.random.permutation(experience) for experience in rows["train"]],
        test_sets={name: tested for name, tested in sets.items() if name not in _VALIDATION_STREAMS},
        validation_sets={name: tested for name, tested in sets.items() if name in _VALIDATION_STREAMS} or None,
        data={"fingerprint": fingerprint},
    )


def _streams(benchmark: CLScenario) -> dict[str, list[Any]]:
    """`train` comes first, then `test`. An online benchmark has `train_online`, and may keep `original_` streams."""
    streams = {name.removeprefix("original_"): stream for name, stream in benchmark.streams.items()}
    for name in [name for name in streams if name.endswith("_online")]:
        streams[name.removesuffix("_online")] = streams.pop(name)
    if "train" not in streams or not streams.keys() - {"train", *_VALIDATION_STREAMS}:
        raise UserError(f"The benchmark's streams are {', '.join(streams)}. It needs `train` and a test stream.")
    names = sorted(streams, key=lambda name: (name != "train", name != "test"))
    return {name: list(streams[name]) for name in names}


def _groups(rows: dict[str, list[np.ndarray]], labels: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Where test experience i belongs to training experience i, forgetting is by experience. Otherwise by label."""
    count = len(rows["train"])
    if count == 1 or any(len(stream) != count for stream in rows.values()):
        return labels, names
    groups = np.empty(len(labels), int)
    for stream in rows.values():
        for index, experience in enumerate(stream):
            groups[experience] = index
    return groups, [f"experience {index}" for index in range(count)]


def _read_all(datasets: list[Any], progress: bool) -> tuple[list[_Part], str]:
    """Read every item, because nothing else shows whether the benchmark is the same as in an earlier run."""
    digest, parts, room = sha256(), [], MOST_CACHED_BYTES
    shape = None
    with progress_bar("Reading", sum(map(len, datasets)), "examples", shown=progress) as bar:
        for dataset in datasets:
            random_state, inputs, labels, tasks = _draws(), [], [], []
            is_cached = True
            for index in range(len(dataset)):
                x, label, task = _item(dataset, index)
                shape = x.shape if shape is None else shape
                if x.shape != shape:
                    raise UserError(f"The benchmark's inputs are {list(shape)} and {list(x.shape)}. Resize them alike.")
                digest.update(x.contiguous().view(-1).view(torch.uint8).numpy().data)
                labels.append(label)
                tasks.append(task)
                if index == _RANDOMNESS_PROBES:  # early, to spare the memory; the test after the loop decides
                    is_cached = _draws() == random_state and len(dataset) * x.nbytes <= room
                if is_cached:
                    inputs.append(x)
            is_cached = is_cached and bool(inputs) and _draws() == random_state
            is_cached = is_cached and torch.equal(inputs[0], _item(dataset, 0)[0])  # it may have a generator of its own
            cached = torch.stack(inputs) if is_cached and sum(x.nbytes for x in inputs) <= room else None
            room -= 0 if cached is None else cached.nbytes
            digest.update(repr((list(shape or ()), labels, tasks)).encode())
            parts.append(_Part(dataset, np.array(labels, int), np.array(tasks, int), cached))
            bar.update(len(dataset))
    return parts, digest.hexdigest()[:16]


def _draws() -> tuple[Any, ...]:
    return RandomState.now(CPU).comparable()


def _item(dataset: Any, index: int) -> tuple[Tensor, int, int]:
    x, label, *others = dataset[index]
    if not isinstance(x, Tensor | np.ndarray):
        raise UserError(f"The benchmark's inputs are of type {type(x).__name__}. Add a transform such as ToTensor().")
    if np.ndim(label) != 0 or label != int(label) or label < 0:
        raise UserError(f"The benchmark has the target {label!r}. Only classification works: give class numbers.")
    return torch.as_tensor(x).detach(), int(label), int(others[-1]) if others else 0


def _read(parts: list[_Part], starts: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    part_numbers = np.searchsorted(starts, rows, side="right") - 1
    inputs = []
    for number, index in zip(part_numbers.tolist(), (rows - starts[part_numbers]).tolist(), strict=True):
        part = parts[number]
        inputs.append(_item(part.dataset, index)[0] if part.cached is None else part.cached[index])
    return as_network_input(to_device(torch.stack(inputs), device))
