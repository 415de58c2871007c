"""Ways to write a strategy that keep state in unusual places. Each changes the weights if its state is lost."""

import csv
import functools
import itertools
import random
import sys
from collections import defaultdict
from copy import deepcopy
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from avalanche.benchmarks.utils.data_loader import ReplayDataLoader
from avalanche.training.storage_policy import ReservoirSamplingBuffer
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from colorfast.strategies import ER, Strategy

if TYPE_CHECKING:
    from colorfast.strategies import Trainer

STEPS = 0
TABLES = {"weights": np.ones(3), "seen": defaultdict(int)}


class GlobalCounter(Strategy):
    def before_training(self, trainer: Trainer):
        self.weights = TABLES["weights"]  # it is first changed long after most checkpoints

    def before_backward(self, trainer: Trainer):
        global STEPS
        STEPS += 1
        if STEPS == 12:
            self.weights[0] = 5
        type(self).latest = getattr(type(self), "latest", 0) + 0.1
        trainer.loss = trainer.loss * (TABLES["weights"][0] + STEPS + type(self).latest)


class SharedClosure(Strategy):
    def before_training(self, trainer):
        count = 0

        def advance():
            nonlocal count
            count += 1

        self.advance, self.read = advance, lambda: count

    def after_training_exp(self, trainer):
        self.advance()

    def before_backward(self, trainer):
        trainer.loss = trainer.loss + self.read() * trainer.mb_output.square().mean()


class MutableDefault(Strategy):
    def before_backward(self, trainer, history=[]):  # noqa: B006
        history.append(trainer.loss.item())
        trainer.loss = trainer.loss * max(history) * len(history)


class _Lookahead(torch.optim.SGD):
    def __init__(self, parameters):
        super().__init__(parameters, 0.01)
        self.slow, self.count = [p.detach().clone() for p in self.param_groups[0]["params"]], 0

    @torch.no_grad()
    def step(self):
        super().step()
        self.count += 1
        if self.count % 7 == 0:
            for slow, fast in zip(self.slow, self.param_groups[0]["params"], strict=True):
                fast.copy_(slow.lerp_(fast, 0.5))


class OwnOptimizerClass(Strategy):
    def before_training(self, trainer):
        trainer.optimizer = _Lookahead(trainer.model.parameters())
        bias = trainer.last_layer.bias
        trainer.optimizer.register_step_post_hook(lambda *_: bias.data.mul_(0.9))


class _LowRank(nn.Module):
    def __init__(self, outputs, inputs):
        super().__init__()
        self.down, self.up = nn.Parameter(torch.randn(2, inputs)), nn.Parameter(torch.zeros(outputs, 2))

    def forward(self, weight):
        return weight + self.up @ self.down


class Parametrized(Strategy):
    def adapt(self, model):
        parametrize.register_parametrization(model.network.fc, "weight", _LowRank(*model.network.fc.weight.shape))
        parametrizations.spectral_norm(model.network.conv1[0])
        return model


class LocalLayer(Strategy):
    def before_training(self, trainer):
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.zeros(()), persistent=False)

            def forward(self, x):
                self.mean.lerp_(x.detach().mean(), 0.1)  # in a test too
                return x - self.mean

        trainer.model.network.global_pool = nn.Sequential(trainer.model.network.global_pool, Scale())


class HookPerExperience(Strategy):
    def before_training_exp(self, trainer):
        if hasattr(self, "handle") and trainer.position.experience % 2:
            self.handle.remove()
        mask = (torch.rand(25) > 0.2).float()
        self.handle = trainer.last_layer.register_forward_hook(lambda layer, inputs, output: output * mask)


class GradientsAcrossSteps(Strategy):
    def before_training(self, trainer):
        self.flat = np.zeros(50, np.float32)
        self.first_half = self.flat[:25]
        self.as_tensor = torch.zeros(25)
        self.as_array = self.as_tensor.numpy()
        trainer.last_layer.bias.register_post_accumulate_grad_hook(self._note)

    def _note(self, bias):
        self.first_half += bias.grad.numpy()
        self.as_array += 1

    def after_training_exp(self, trainer):
        bias = trainer.last_layer.bias
        bias.data += bias.grad + 0.01 * torch.from_numpy(self.flat[:25]) * self.as_tensor


class PatchedTrainer(Strategy):
    def before_training(self, trainer):
        usual, noise = trainer.criterion, random.Random(3)
        trainer.criterion = lambda: usual() * (1 + noise.random())
        trainer.notes = {"started": True}
        forward = trainer.last_layer.forward
        trainer.last_layer.forward = functools.partial(lambda scale, x: scale * forward(x), 2)


class ReviewWhenTested(ER):
    def tested_model(self, model):
        optimizer = torch.optim.SGD(model.parameters(), 0.01 * self.random.random())
        if len(self.trainer.memory):
            x, y, _ = self.trainer.replay()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return model


class AvalancheBuffer(Strategy):
    def before_training(self, trainer):
        self.buffer = ReservoirSamplingBuffer(9)

    def before_training_exp(self, trainer):
        if len(self.buffer.buffer):
            options = {"batch_size": 4, "batch_size_mem": 3, "oversample_small_tasks": True, "shuffle": True}
            trainer.dataloader = ReplayDataLoader(trainer.adapted_dataset, self.buffer.buffer, **options)

    def after_training_exp(self, trainer):
        self.buffer.post_adapt(trainer, trainer.experience)


class SkipsAndRepeats(Strategy):
    defaults: ClassVar = {"augment": "flip+crop", "schedule": "cosine", "optimizer": "sgd", "momentum": 0.9}

    def before_backward(self, trainer):
        draw = self.random.random()
        trainer.log("draw", draw)
        if draw < 0.2:
            trainer.skip_step()
        elif draw > 0.7:
            trainer.repeat_step()


class LogWithStateDict(Strategy):
    def before_training(self, trainer):
        self.log = csv.writer(sys.stdout)
        self.total = 0.0

    def before_backward(self, trainer):
        self.total += trainer.loss.item()
        self.log.writerow([self.total])
        trainer.loss = trainer.loss * self.total

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class TeacherOnDisk(Strategy):
    """It must start again if the file was written after the checkpoint."""

    def after_training_exp(self, trainer):
        path = trainer.folder / "teacher.pt"
        if path.exists():
            trainer.last_layer.bias.data += torch.load(path)
        torch.save(deepcopy(trainer.last_layer.bias.data), path)


class Iterator(Strategy):
    """It must start again."""

    def before_training(self, trainer):
        self.counter = itertools.count(1)

    def before_backward(self, trainer):
        trainer.loss = trainer.loss * next(self.counter)


class LibraryState(Strategy):
    """It must start again. Only taking the next steps again shows that."""

    def before_training(self, trainer):
        vars(nn.init)["_step"] = 0

    def before_backward(self, trainer):
        vars(nn.init)["_step"] = vars(nn.init).get("_step", 0) + 1
        trainer.loss = trainer.loss + vars(nn.init)["_step"] * trainer.mb_output.square().mean()


class WrappedHead(Strategy):
    def after_training_exp(self, trainer):
        network = trainer.model.network
        network.fc = nn.Sequential(network.fc, nn.Linear(25, 25))
