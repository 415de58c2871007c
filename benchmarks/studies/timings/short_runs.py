"""A few steps of a run on a built-in world, trained as a run trains: with the evaluator, the checkpointer and all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np
from torch import nn

from colorfast import runtime
from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.plan.experiment import Choices
from colorfast.benchmarks.harness.plan.plan import make_plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.frozen_features import head_over_features
from colorfast.benchmarks.harness.run.networks import build_network
from colorfast.benchmarks.harness.run.scenario import load_planned_scenario
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Learner, Trained
from colorfast.benchmarks.harness.train.recorder import Recorder
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.benchmarks.studies.timings.turns import Options
from colorfast.hardware import choose_device
from colorfast.reports.record import CHECKPOINT
from colorfast.settings import build, resolve
from colorfast.strategies import Strategy, Trainer, TrainerSettings


def configured[Kind: Strategy](kind: type[Kind], **settings: object) -> Kind:
    return build(kind, resolve([kind], settings))


class Stopwatch(Strategy):
    """The mean time of a step in the last epoch."""

    def before_training_epoch(self, trainer: Trainer, **kwargs: Any) -> None:
        runtime.wait_for(trainer.device)
        self.began = perf_counter()
        self.watched_before = trainer.effects.seconds

    def after_training_epoch(self, trainer: Trainer, **kwargs: Any) -> None:
        runtime.wait_for(trainer.device)
        # As in a run's cost, the check that each plugin has an effect is left out. This one never passes it.
        watched = trainer.effects.seconds - self.watched_before
        self.each = (perf_counter() - self.began - watched) / len(trainer.dataloader)


@dataclass(frozen=True, kw_only=True)
class ShortRun:
    context: RunContext
    data: ScenarioData
    model: nn.Module
    plugins: list[Strategy]
    settings: TrainerSettings
    folder: Path

    def shortened(self, steps: int) -> Self:
        """With `steps` in its last experience."""
        size = self.settings.batch_size
        first = self.data.first_phase
        lengths = [steps] if first else [10, steps]  # ten steps fill the memory
        stream = [np.resize(rows, length * size) for rows, length in zip(self.data.experiences, lengths, strict=False)]
        short_first = first._replace(rows=first.rows[: 2 * size]) if first else None
        return replace(self, data=replace(self.data, experiences=stream, first_phase=short_first))

    def train(self, *more_plugins: Strategy) -> Trained:
        self.folder.mkdir(exist_ok=True)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)  # or it would resume the last one timed
        experiment = self.context.plan.experiment
        phase = self.context.phase(
            "Training",
            replace(self.data, test_sets={"none": np.empty(0, int)}),
            self.folder,
            settings=self.settings,
            evaluation=EvaluationSettings(eval_points=1),
            seed=0,
            codes=[experiment.model_code, experiment.strategy_code],
        )
        return phase.train(Learner(self.model, [*self.plugins, *more_plugins]))


@contextmanager
def short_run(
    options: Options, scenario: str, strategy: str, model_name: str | None = None, **settings: object
) -> Iterator[ShortRun]:
    """No first phase is trained, and the strategy does not arrange the stream."""
    plan = make_plan(Choices(scenario, model_name, strategy), "builtin", 0, settings)
    experiment = plan.experiment
    device = choose_device(options.device)
    with experiment.modules.active(), InputLog(experiment.codes, plan.settings) as inputs:
        context = RunContext(
            plan=plan, device=device, inputs=inputs, recorder=Recorder(), progress=False, say=_ignore, tell=_ignore
        )
        _, data = load_planned_scenario(plan, device, progress=False)
        if plan.features == "none":
            model = build_network(plan, data, plan.seed)
        else:
            data, model, *_ = head_over_features(context, data)
        if plan.is_conditioned:
            data = replace(data, examples=data.examples.with_conditions())
        [part] = experiment.strategy.parts
        plugin = part.call(plan.values_of(part))
        yield ShortRun(
            context=context,
            data=data,
            model=plugin.adapt(model),
            plugins=[plugin],
            settings=replace(plan.stream_settings(), epochs=1),
            folder=options.folder / "run",
        )


def _ignore(line: str) -> None:
    pass
