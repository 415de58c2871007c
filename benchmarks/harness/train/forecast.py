"""What a phase of training will need: memory and disk before it starts, and time after its first steps."""

from datetime import timedelta
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from avalanche.models import MultiTaskModule
from torch import Tensor, nn
from tqdm import tqdm

from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.testing import logits_of
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.errors import UserError
from colorfast.hardware import memory_bytes
from colorfast.models.inference import fold_for_inference, with_tensors
from colorfast.runtime import private_randomness, wait_for
from colorfast.storage import check_room
from colorfast.strategies.core.loop import Observer

LONG_SECONDS = 300  # a shorter run has only its progress bar
_WARM_UP, _TIMED = 2, 6  # steps


def check_resources(evaluator: Evaluator, folder: Path) -> None:
    """Refuse only what cannot work: each figure is a lower bound."""
    trainer, data = evaluator.trainer, evaluator.data
    weights = sum(parameter.nbytes for parameter in trainer.model.parameters())
    gradients = sum(parameter.nbytes for parameter in trainer.trainable().values())
    moments = 0 if trainer.settings.optimizer == "sgd" else 2 * gradients
    check_room(folder, weights + gradients + moments, "A checkpoint")
    rows = max(data.experiences, key=len, default=np.empty(0, int))
    # The user's layers and hooks are not run for an estimate: they may count what they see.
    if len(rows) < 2 or evaluator.tester.runs_user_code() or isinstance(trainer.model, MultiTaskModule):
        return
    with private_randomness(trainer.device):
        model = with_tensors(trainer.model, {}).eval()
        for_one, for_two = (_kept_for_backward(model, data.examples, rows[:count], trainer.device) for count in (1, 2))
    needed = max((for_two - for_one) * min(trainer.train_mb_size, len(rows)), gradients) + moments
    is_cuda = trainer.device.type == "cuda"
    room = torch.cuda.mem_get_info(trainer.device)[1] if is_cuda else memory_bytes()
    if needed > room:
        raise UserError(
            f"A step needs at least {needed / 1e9:,.1f} GB, and {'the GPU' if is_cuda else 'this process'} has "
            f"{room / 1e9:,.1f} GB. Lower batch_size or image_size."
        )


def _kept_for_backward(model: nn.Module, examples: Examples, rows: np.ndarray, device: torch.device) -> int:
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(examples.inputs(rows, device))
    return sum(sizes.values())


class Forecast(Observer):
    """Times a few of the run's own steps, whatever its strategy does in them, and one batch of tests."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.steps = 0

    def step_ended(self) -> None:
        self.steps += 1
        if self.steps in (_WARM_UP, _WARM_UP + _TIMED):
            wait_for(self.evaluator.trainer.device)
            now = perf_counter() - self.evaluator.seconds
            if self.steps == _WARM_UP:
                self.began = now
            else:
                self._announce((now - self.began) / _TIMED)

    def _announce(self, each_batch: float) -> None:
        evaluator, trainer = self.evaluator, self.evaluator.trainer
        share_left = 1 - evaluator.place / evaluator.total
        training = share_left * trainer.total_steps / trainer.settings.updates_per_batch * each_batch
        if training < LONG_SECONDS:
            return
        size = evaluator.settings.eval_batch_size
        rows, began = np.sort(evaluator.data.experiences[0][:size]), perf_counter()
        with evaluator.tester.tested_model() as model:
            fold_for_inference(model)
            started = perf_counter()
            logits_of(model, evaluator.data.examples, rows, size, trainer.device)
            testing = share_left * evaluator.planned_examples * (perf_counter() - started) / len(rows)
        evaluator.seconds += perf_counter() - began
        total, tests = (timedelta(minutes=round(seconds / 60)) for seconds in (training + testing, testing))
        tqdm.write(f"This will take about {total} (h:mm:ss), with {tests} of tests. It can be stopped and resumed.")
