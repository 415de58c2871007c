"""One phase of training, with its tests, its progress bar and its checkpoints."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from avalanche.core import BasePlugin, SupervisedPlugin
from torch import Tensor, nn
from tqdm import tqdm

from colorfast.benchmarks.harness.train.checkpoint import Checkpointer
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings, Evaluator
from colorfast.benchmarks.harness.train.forecast import Forecast, check_resources
from colorfast.benchmarks.harness.train.interruption import Interruption
from colorfast.benchmarks.harness.train.strategy_state import strategy_state
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import Interrupted
from colorfast.progress import progress_bar
from colorfast.runtime import seed_globals
from colorfast.strategies import Trainer, TrainerSettings


class Trained(NamedTuple):
    trainer: Trainer
    evaluator: Evaluator
    cost: dict[str, float]
    state: dict[str, Any]  # of the strategies, as plain tensors


def train(
    scenario: Scenario,
    model: nn.Module,
    plugins: Sequence[BasePlugin],
    *,
    settings: TrainerSettings,
    evaluation: EvaluationSettings,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    label: str,
    progress: bool,
    moments: Mapping[Tensor, Any] | None = None,
    modules: Mapping[str, ModuleType] | None = None,
) -> Trained:
    """Train on the scenario's `experiences`, from `checkpoint` if it exists.

    A first phase must be over: `model` has its weights, and `moments` is the state that it left Adam in, for each
    parameter. `modules` hold the plugins' code.
    """
    trainer = Trainer(
        model=model,
        examples=scenario.examples,
        shuffle=scenario.shuffle,
        settings=settings,
        plugins=plugins,
        seed=seed,
        device=device,
        first_phase_rows=scenario.first_phase.rows if scenario.first_phase else None,
    )
    trainer.plugins.remove(trainer.evaluator)  # Avalanche's has no metrics, yet copies the experience at every hook
    evaluator = Evaluator(scenario, evaluation, interruption := Interruption())
    checkpointer = Checkpointer(checkpoint, evaluator, modules or {})
    if moments:
        kept = {index: moments[own] for index, own in enumerate(model.parameters()) if own in moments}
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": kept})
    remaining = list(scenario.benchmark.train_stream)[checkpointer.start.experience :]
    trainer.examples_trained = checkpointer.examples_trained
    check_resources(trainer, scenario, checkpoint.parent)
    seed_globals(seed, label.lower())
    with interruption, closing(_Progress(label, evaluator, checkpointer.examples_trained, progress)) as bar:
        trainer.plugins += [evaluator, bar, *[Forecast(evaluator)] * progress, checkpointer]
        try:
            trainer.train(remaining)
        except Interrupted:
            if evaluator.is_owed:  # it came during a test between two steps
                checkpointer.save(trainer)
            raise
    interruption.stop_if_asked()
    trainer.check_losses()

    state, state_bytes = strategy_state(trainer, modules or {})
    cost = {
        "train_examples": trainer.examples_trained,
        "train_seconds": checkpointer.seconds - evaluator.seconds,
        "eval_examples": evaluator.examples_tested,
        "eval_seconds": evaluator.seconds,
        "memory_bytes": len(trainer.reservoir) * scenario.examples.bytes_each + state_bytes,
        "peak_ram_bytes": checkpointer.peak_ram_bytes,
    }
    return Trained(trainer, evaluator, cost, state)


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
