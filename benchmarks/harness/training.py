"""One phase of training, with its tests, its progress bar and its checkpoints."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
from avalanche.core import SupervisedPlugin
from torch import nn
from tqdm import tqdm

from colorfast.benchmarks.harness.checkpoint import Checkpointer
from colorfast.benchmarks.harness.evaluation import EvaluationSettings, Evaluator
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.progress import progress_bar
from colorfast.seeding import torch_seed
from colorfast.strategies import Strategy, Trainer, TrainerSettings


class Trained(NamedTuple):
    trainer: Trainer
    evaluator: Evaluator
    cost: dict[str, float]


def train(
    scenario: Scenario,
    model: nn.Module,
    strategy: Strategy,
    *,
    settings: TrainerSettings,
    evaluation: EvaluationSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    label: str,
    progress: bool,
    moments: Mapping[int, Any] | None = None,
) -> Trained:
    """Train on the scenario's `experiences`, from `checkpoint` if it exists.

    A first phase must be over: `model` has its weights, and `moments` is the state that it left Adam in.
    """
    trainer = Trainer(
        model=model,
        fetch=scenario.examples.batch,
        shuffle=scenario.shuffle,
        settings=settings,
        plugins=[strategy],
        seed=seed,
        device=device,
    )
    evaluator = Evaluator(scenario, evaluation)
    checkpointer = Checkpointer(checkpoint, evaluator)
    first_experience = 0
    if scenario.first_phase:
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": moments})
        trainer.memory.add(scenario.first_phase.rows)
        first_experience = 1
    remaining = list(scenario.benchmark.train_stream)[max(first_experience, checkpointer.start.experience) :]
    torch.manual_seed(torch_seed(seed, label.lower()))  # for dropout
    with closing(_Progress(label, evaluator, checkpointer.examples_trained, progress)) as bar:
        trainer.plugins += [evaluator, bar, checkpointer]
        trainer.train(remaining)

    cost = {
        "train_examples": trainer.examples_trained,
        "train_seconds": checkpointer.seconds - evaluator.seconds,
        "eval_examples": evaluator.examples_tested,
        "eval_seconds": evaluator.seconds,
        "memory_bytes": len(trainer.memory) * scenario.examples.bytes_each,
        "peak_ram_bytes": checkpointer.peak_ram_bytes,
    }
    return Trained(trainer, evaluator, cost)


class _Progress(SupervisedPlugin):
    def __init__(self, label: str, evaluator: Evaluator, done: int, shown: bool) -> None:
        super().__init__()
        self.label, self.evaluator, self.done, self.shown = label, evaluator, done, shown
        self.bar: tqdm | None = None

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        if total := self.evaluator.total:
            self.bar = progress_bar(self.label, total, "examples", done=self.done, shown=self.shown)

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.update(len(trainer.mb_rows))

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
