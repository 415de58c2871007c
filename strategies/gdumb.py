from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from math import cos, pi, sqrt
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast.devices import to_device
from colorfast.seeding import generator
from colorfast.settings import Positive, setting
from colorfast.strategies.core.augmentation import crop
from colorfast.strategies.core.base import MemoryStrategy, Request
from colorfast.strategies.core.trainer import Trainer

_MOMENTUM = 0.9
_MOST_GRADIENT_NORM = 10


class GDumb(MemoryStrategy):
    """Keep a memory balanced by label, and for each test train the initial network on it alone (Prabhu et al., 2020).

    With the memory full, an example enters if its label has under `memory` / (labels so far) slots. It takes a random
    slot of the label that has most. The stream itself trains nothing.
    """

    gdumb_passes: Positive = setting(128, "Passes over the memory. The schedule ends lowest at a power of 2.")
    curve_passes: Positive | None = setting(None, "Fewer for tests before the end, to save time; None means as many.")
    gdumb_batch_size: Positive = setting(16, "Stored examples in a step.")
    gdumb_crop: bool = setting(True, "Shift images at random, as the paper does, unless `augment` is set.")
    cutmix: Annotated[float, Meta(ge=0, le=1)] = setting(0.5, "Share of the steps with CutMix, on RGB images only.")

    privileges = ("several passes",)
    defaults: ClassVar = {"epochs": 1}

    def refusal(self, request: Request) -> str | None:
        settings = request.settings
        if request.partners:
            return "it takes no step on the stream, so another strategy has nothing to act on. Run it alone"
        if not self.memory:
            return "it learns only from its memory. Set `memory` above 0"
        if request.has_first_phase:  # which uses the settings below
            return None
        if settings["epochs"] > 1 or settings["updates_per_batch"] > 1:
            return "it uses neither `epochs` nor `updates_per_batch`. Set `gdumb_passes` instead"
        if settings["schedule"] != "constant" or settings["warmup"] or settings["clip"]:
            return "it has its own schedule and clipping. Leave `schedule`, `warmup` and `clip` unset"
        return None

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.slots: dict[int, list[int]] = {}  # each label's places in the memory
        self.has_ended = False

    def before_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        trainer.skip_step()

    def after_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.has_ended = True

    def remember(self, trainer: Trainer, rows: np.ndarray) -> None:
        memory = trainer.memory
        for row, label in zip(rows.tolist(), trainer.examples.labels[rows].tolist(), strict=True):
            slots = self.slots.setdefault(label, [])
            if len(memory) < memory.capacity:
                slots.append(len(memory))
                memory.rows.append(row)
            elif len(slots) < memory.capacity / len(self.slots):
                largest = max(self.slots.values(), key=len)
                slots.append(largest.pop(self.random.integers(len(largest))))
                memory.rows[slots[-1]] = row

    def tested_model(self, model: nn.Module) -> nn.Module:
        trainer, settings = self.trainer, self.trainer.settings
        if not len(trainer.memory):
            return model
        random = generator(trainer.seed, "GDumb's training")  # afresh, so that no test changes a later one
        learner = deepcopy(model).train()
        momentum = _MOMENTUM if settings.momentum is None else settings.momentum
        optimizer = replace(settings, momentum=momentum).make_optimizer(learner.parameters())
        passes = self.gdumb_passes if self.has_ended else self.curve_passes or self.gdumb_passes
        for number in range(passes):
            optimizer.param_groups[0]["lr"] = settings.lr * _warm_restarts(number)
            for x, y in self._one_pass(random):
                optimizer.zero_grad()
                if _channels(x) == 3 and random.random() < self.cutmix:
                    _cutmix_loss(learner, x, y, random).backward()
                else:
                    cross_entropy(learner(x), y).backward()
                nn.utils.clip_grad_norm_(learner.parameters(), _MOST_GRADIENT_NORM)
                optimizer.step()
        optimizer.zero_grad()
        return learner

    def _one_pass(self, random: np.random.Generator) -> Iterator[tuple[Any, Tensor]]:
        trainer = self.trainer
        shuffled = random.permutation(trainer.memory.rows)
        # Batches of about equal size, as a last one of a single example would fail in BatchNorm.
        for rows in np.array_split(shuffled, -(-len(shuffled) // self.gdumb_batch_size)):
            x, y, _ = trainer.fetch(rows, augment=False)
            if self.gdumb_crop and _channels(x) and trainer.settings.augment == "none":
                x = crop(x, random).contiguous()
            yield trainer.augment(x, random), y


def _channels(x: object) -> int:
    """Of a batch of images, and 0 for any other inputs."""
    return x.shape[1] if isinstance(x, Tensor) and x.ndim == 4 else 0


def _warm_restarts(number: int) -> float:
    """What multiplies lr in this pass: 0.1 in the first, then cosines from 1 to 0.01 over 1, 2, 4... passes."""
    if number == 0:
        return 0.1
    period = 2 ** (number.bit_length() - 1)
    return 0.01 + 0.99 * (1 + cos(pi * (number - period) / period)) / 2


def _cutmix_loss(model: nn.Module, images: Tensor, labels: Tensor, random: np.random.Generator) -> Tensor:
    """Paste one box from other images of the batch, and mix the labels by its area (Yun et al., 2019)."""
    sides = np.array(images.shape[2:])
    centre, half = random.integers(sides), (sides * sqrt(random.random()) / 2).astype(int)
    (top, left), (bottom, right) = np.clip([centre - half, centre + half], 0, sides).tolist()
    others = to_device(random.permutation(len(images)), images.device)
    mixed = images.clone()
    mixed[:, :, top:bottom, left:right] = images[others, :, top:bottom, left:right]
    share = (bottom - top) * (right - left) / int(sides.prod())
    logits = model(mixed)
    return (1 - share) * cross_entropy(logits, labels) + share * cross_entropy(logits, labels[others])
