"""Whether a step costs more at the end of a long stream, or with a large memory."""

import statistics
from dataclasses import replace
from time import thread_time
from typing import Any

import click
import numpy as np
from threadpoolctl import threadpool_limits

from colorfast import runtime
from colorfast.benchmarks.studies.timings.short_runs import configured, short_run
from colorfast.benchmarks.studies.timings.turns import Options
from colorfast.errors import UserError
from colorfast.settings import declared
from colorfast.strategies import STRATEGIES, Strategy, Trainer

_STEPS, _MEMORY, _GROWTH = 150, 100, 10
_TIMED_STEPS = 100
_SMALL = {"image_size": 16, "batch_size": 10}  # so that the network hides nothing
_MODELS = {"histogram": "test_resnet", "l2p": "test_vit", "palette": "test_resnet"}


class StepTimes(Strategy):
    """From the end of each step to that of the next, so with all that the harness does between them."""

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.ends: list[float] = []
        trainer.effects.without_effect = []  # or this plugin would be watched in every step

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if trainer.update == 0:
            self.ends.append(thread_time())


@runtime.fast_and_repeatable()
def growth(options: Options) -> None:
    click.echo(f"Milliseconds a step: usual; after {_GROWTH} times the stream; and with {_GROWTH} times the memory")
    for name, kind in STRATEGIES.items():
        cases = [(_STEPS, _MEMORY), (_GROWTH * _STEPS, _MEMORY)]
        cases += [(2 * _STEPS, _GROWTH * _MEMORY)] if "memory" in declared(kind) else []
        try:
            with threadpool_limits(1):
                usual, *grown = (_last_steps(options, name, *case) for case in cases)
        except UserError as refusal:
            click.echo(refusal)
        else:
            click.echo(f"{name:<10} {1000 * usual:7.2f}" + "".join(f"  {each / usual:5.2f}x" for each in grown))


def _last_steps(options: Options, strategy: str, steps: int, memory: int) -> float:
    settings: dict[str, Any] = _SMALL | ({"weights": "random"} if strategy in _MODELS else {})
    settings |= {"memory": memory} if "memory" in declared(STRATEGIES[strategy]) else {}
    settings |= {"gdumb": {"gdumb_passes": 1}, "ranpac": {"random_features": 500}}.get(strategy, {})
    with short_run(options, "gqa-nonstationary", strategy, _MODELS.get(strategy, "mlp"), **settings) as run:
        # Each row is new, as in a real stream, and shows one of the built-in world's examples.
        examples, count = run.data.examples, steps * run.settings.batch_size
        shown = np.resize(np.concatenate(run.data.experiences), count)
        longer = replace(
            examples,
            inputs=lambda rows, device: examples.inputs(shown[rows], device),
            labels=examples.labels[shown],
            groups=examples.groups[shown],
        )
        data = replace(run.data, examples=longer, experiences=np.split(np.arange(count), 5))
        replace(run, data=data).train(times := configured(StepTimes))
    return statistics.median(np.diff(times.ends)[-_TIMED_STEPS:])
