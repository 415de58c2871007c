"""The training recipe: the settings of the optimiser, its schedule and the augmentation, for every strategy."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import cos, pi
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import nn

from colorfast.settings import Positive, Rate, Share, Strength, setting
from colorfast.strategies.core.optimizer import SGD, Adam, AdamW


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """How the cross-entropy loss is minimised."""

    lr: Rate = setting(5e-5, "The learning rate.")
    batch_size: Annotated[int, Meta(ge=1, le=10**15)] = setting(
        32, "Stream examples in a step. A batch never spans two experiences."
    )
    epochs: Positive = setting(1, "Passes over each experience; in a scenario with a first phase, over that.")
    clip: Rate | None = setting(None, "Limit each element of the gradient to this size, just before the step.")
    optimizer: Literal["adam", "adamw", "sgd"] = setting("adam", "`adam`, `adamw` or `sgd`.")
    momentum: Share | None = setting(None, "SGD's momentum, or Adam's beta1. None means 0 for SGD and 0.9 for Adam.")
    weight_decay: Strength = setting(0.0, "On every parameter. `adamw` decouples it from the gradient.")
    schedule: Literal["constant", "linear", "cosine", "step"] = setting(
        "constant", "`linear` and `cosine` take lr to 0 over the stream. `step` divides it by 10 at 1/2 and 3/4."
    )
    warmup: Share = setting(0.0, "Share of the steps over which lr first rises, before the schedule starts.")
    augment: str = setting("none", "`flip`, `crop`, `resized_crop`, `jitter` or `randaugment`; join several by +.")
    updates_per_batch: Positive = setting(1, "Steps on each stream batch, each with new replay and augmentation.")

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return SGD(parameters, self.lr, self.momentum or 0, weight_decay=self.weight_decay)
        betas = (0.9 if self.momentum is None else self.momentum, 0.999)
        kind = Adam if self.optimizer == "adam" else AdamW
        return kind(parameters, self.lr, betas, weight_decay=self.weight_decay, fused=True)

    def lr_factor(self, step: int, total_steps: int) -> float:
        """What multiplies the learning rate at this step, counted from 0."""
        warmup_steps = int(self.warmup * total_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        done = (step - warmup_steps) / (total_steps - warmup_steps)
        match self.schedule:
            case "linear":
                return 1 - done
            case "cosine":
                return (1 + cos(pi * done)) / 2
            case "step":
                return 0.1 ** ((done >= 0.5) + (done >= 0.75))
        return 1.0
