"""Online ER with the small networks of the literature, where overhead counts most."""

import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

import colorfast
from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.studies.timings.against_stock import ONLY_FIRST_AND_LAST_TESTS, Work, check_same_work
from colorfast.benchmarks.studies.timings.turns import Options, apart, seconds, show
from colorfast.models.small_networks import perceptron
from colorfast.runtime import CPU

SEEDS = 10
_BATCH, _MEMORY, _RATE = 10, 500, 0.03  # the defaults of split-mnist


def mnist_work(options: Options) -> Work:
    data = Path(find_data(options.mnist, ["mnist"]).source().paths[0])
    return Work(options, "split-mnist", "mlp", data, ONLY_FIRST_AND_LAST_TESTS, {"OMP_NUM_THREADS": "1"})


def mnist_step(options: Options) -> None:
    work = mnist_work(options)
    pairs = []
    for seed in range(options.rounds):
        bare = apart(_bare_step, work.data)
        _, [run] = work.ours("run", "--strategy", "er", "--seed", seed)
        cost = run.result["cost"]
        pairs.append((bare, cost["train_seconds"] * _BATCH / cost["train_examples"]))
    show("ER's step on Split MNIST, against a bare loop", pairs)


def mnist_runs(options: Options) -> None:
    """The stock runs of the ten seeds add up to the sweep's baseline."""
    work = mnist_work(options)
    pairs = [work.both("er", seed) for seed in range(min(options.rounds, SEEDS))]
    others = [work.stock("er", seed) for seed in range(len(pairs), SEEDS)]
    show("ER on Split MNIST, on one thread", pairs)
    stock = sum(theirs for theirs, _ in [*pairs, *others])
    sweeps = [work.ours("sweep", "--strategy", "er", "--seeds", SEEDS, env={}) for _ in range(options.rounds)]
    for _, done in others:
        check_same_work(done, sweeps[0][1][0])
    show(f"A sweep of {SEEDS} such seeds, on {os.process_cpu_count()} cores", [(stock, ours) for ours, _ in sweeps])


def slim(options: Options) -> None:
    """On noise of CIFAR-10's shape. The speed does not depend on the pixels."""
    data, pixels = options.folder / "images", np.random.default_rng(0)
    for part, count in (("train", 4000), ("test", 800)):
        for number in range(int(count * options.scale)):
            (folder := data / part / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    work = Work(options, "split-cifar10", "slim-resnet18", data, ONLY_FIRST_AND_LAST_TESTS | {"augment": "crop+flip"})
    show("ER on the slim ResNet-18, augmented", [work.both("er", seed) for seed in range(options.rounds)])


def _bare_step(data: Path) -> float:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    scenario = colorfast.build_scenario("split-mnist", data=data, progress=False)
    x, y, _ = scenario.examples.batch(np.concatenate(scenario.experiences), CPU)
    return seconds(partial(_bare_replay, x, y)) * _BATCH / len(y)


def _bare_replay(x: torch.Tensor, y: torch.Tensor) -> None:
    """Online ER in plain PyTorch, over float tensors that are already in the stream's order."""
    model = perceptron([784, 100, 100, 10])
    optimizer = torch.optim.SGD(model.parameters(), _RATE)
    memory: list[int] = []
    for start in range(0, len(y), _BATCH):
        arriving = range(start, min(start + _BATCH, len(y)))
        rows = torch.tensor([*arriving, *random.sample(memory, min(_BATCH, len(memory)))])
        optimizer.zero_grad()
        cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
        for row in arriving:
            if len(memory) < _MEMORY:
                memory.append(row)
            elif (slot := random.randrange(row + 1)) < _MEMORY:
                memory[slot] = row
