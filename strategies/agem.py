from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from colorfast.settings import Positive, setting
from colorfast.strategies.core.base import MemoryStrategy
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

    def after_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if len(trainer.memory):
            parameters = list(trainer.trainable().values())
            project(parameters, trainer.gradient_on(trainer.replay(self.replay_size), parameters))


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
