"""What a phase of training will need: memory and disk before it starts, and time after its first steps."""

from datetime import timedelta
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor
from tqdm import tqdm

from colorfast.benchmarks.harness.train.evaluation import Evaluator, predict
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import UserError
from colorfast.models.inference import with_tensors
from colorfast.runtime import private_randomness, wait_for
from colorfast.storage import check_room
from colorfast.strategies import Trainer

LONG_SECONDS = 300  # a shorter run has only its progress bar
_WARM_UP, _TIMED = 2, 6  # steps


def check_resources(trainer: Trainer, scenario: Scenario, folder: Path) -> None:
    """Refuse only what cannot work: each figure is a lower bound."""
    weights = sum(parameter.nbytes for parameter in trainer.model.parameters())
    trained = sum(parameter.nbytes for parameter in trainer.trainable().values())
    check_room(folder, weights + 2 * trained, "A checkpoint")
    rows = max(scenario.experiences, key=len, default=np.empty(0, int))
    if len(rows) < 2:
        return
    each = _kept_for_backward(trainer, scenario, rows[:2]) - _kept_for_backward(trainer, scenario, rows[:1])
    needed = max(each * min(trainer.train_mb_size, len(rows)), trained) + 2 * trained  # Adam has two moments
    is_cuda = trainer.device.type == "cuda"
    room = torch.cuda.mem_get_info(trainer.device)[1] if is_cuda else psutil.virtual_memory().total
    if needed > room:
        raise UserError(
            f"A step needs at least {needed / 1e9:,.1f} GB, and {'the GPU' if is_cuda else 'this machine'} has "
            f"{room / 1e9:,.1f} GB. Lower batch_size or image_size."
        )


def _kept_for_backward(trainer: Trainer, scenario: Scenario, rows: np.ndarray) -> int:
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with private_randomness(trainer.device), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        with_tensors(trainer.model, {}).eval()(scenario.examples.inputs(rows, trainer.device))
    return sum(sizes.values())


class Forecast(SupervisedPlugin):
    """Times a few of the run's own steps, whatever its strategy does in them, and one batch of tests."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__()
        self.evaluator = evaluator
        self.steps = 0

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        self.steps += 1
        if self.steps in (_WARM_UP, _WARM_UP + _TIMED):
            wait_for(trainer.device)
            now = perf_counter() - self.evaluator.seconds
            if self.steps == _WARM_UP:
                self.began = now
            else:
                self._announce(trainer, (now - self.began) / _TIMED)

    def _announce(self, trainer: Trainer, each_step: float) -> None:
        evaluator, size = self.evaluator, self.evaluator.settings.eval_batch_size
        left = 1 - trainer.examples_trained / evaluator.total
        steps = sum(-(-len(rows) // trainer.train_mb_size) for rows in evaluator.scenario.experiences)
        training = left * trainer.train_epochs * steps * each_step
        if training < LONG_SECONDS:
            return
        rows, started = evaluator.scenario.experiences[0][:size], perf_counter()
        predict(trainer.model, evaluator.scenario.examples, np.sort(rows), size, trainer.device)
        testing = left * evaluator.planned_examples * (perf_counter() - started) / len(rows)
        total, tests = (timedelta(minutes=round(seconds / 60)) for seconds in (training + testing, testing))
        tqdm.write(f"This will take about {total} (h:mm:ss), with {tests} of tests. It can be stopped and resumed.")
