from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from colorfast.errors import UserError
from colorfast.settings import Positive, setting
from colorfast.strategies.core.base import MemoryStrategy, Request
from colorfast.strategies.core.optimizer import memory_order
from colorfast.strategies.core.trainer import Trainer

# Squares under about 1e-38 vanish in float32, so a sum of millions of them is not reliable below this.
_SMALLEST_SQUARED_NORM = 1e-24


class AGEM(MemoryStrategy):
    """Averaged GEM: never take a step that raises the loss on the reservoir, to first order.

    With g the stream's gradient and r that of a batch from the reservoir (Chaudhry et al., 2019):

        g <- g - (g . r / r . r) r    if g . r < 0
    """

    replay_size: Positive | None = setting(None, "Examples in the reference; None means batch_size.", shared=True)
    agem_memory: Literal["reservoir", "per_experience"] = setting(
        "reservoir", "`per_experience`, as in the paper: an equal random share of each experience, once it has ended."
    )

    def refusal(self, request: Request) -> str | None:
        if self.agem_memory == "per_experience" and request.partners:
            return "agem_memory=per_experience would change the memory of its partners too, so run it alone"
        return None

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        if self.agem_memory == "reservoir":
            return
        experiences = len(trainer.stream_rows)
        if self.memory < experiences:
            raise UserError(f"A memory of {self.memory} has no share for each of {experiences} experiences. Raise it.")
        self.privileges = ("boundaries",)
        self._experiences_stored = 0
        trainer.memory.capacity = 0  # so that it takes nothing from the stream

    def after_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if self.agem_memory == "per_experience":
            self._store_ended_experiences(trainer)
        if len(trainer.memory):
            parameters = list(trainer.trainable().values())
            project(parameters, trainer.gradient_on(trainer.replay(self.replay_size), parameters))

    def _store_ended_experiences(self, trainer: Trainer) -> None:
        # Not in `after_training_exp`, which would give the reservoir's variant the privilege `boundaries` too.
        share = self.memory // len(trainer.stream_rows)
        for rows in trainer.stream_rows[self._experiences_stored : trainer.position.experience]:
            trainer.memory.rows += self.random.permutation(rows)[:share].tolist()
        self._experiences_stored = trainer.position.experience


def project(parameters: Sequence[Tensor], reference: Sequence[Tensor]) -> None:
    """Apply the projection to each `.grad` in place, a tensor at a time, with no flattened copy."""
    pairs = list(zip(parameters, reference, strict=True))
    agreement = torch.stack([_dot(parameter.grad, r) for parameter, r in pairs if parameter.grad is not None]).sum()
    if agreement.is_cpu and agreement >= 0:  # a GPU goes on with a multiple of 0, as asking would stall it
        return
    squared_norm = torch.stack([_dot(r, r) for r in reference]).sum()
    multiple = (agreement / squared_norm).where((agreement < 0) & (squared_norm >= _SMALLEST_SQUARED_NORM), 0)
    for parameter, r in pairs:
        if parameter.grad is None:  # unused by the stream's batch, but perhaps not by the reference
            parameter.grad = torch.zeros_like(parameter)
        parameter.grad.addcmul_(r, multiple, value=-1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    # In memory order, flattening a channels-last tensor is a view and not a copy.
    order = memory_order(first)
    return first.permute(order).flatten() @ second.permute(order).flatten()
