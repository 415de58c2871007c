"""What the strategies share that replace the step's cross-entropy."""

from typing import Any

import torch
from torch import Tensor

from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer

_NAMES = ("erace", "l2p", "las")


class OwnLoss(Strategy):
    """`mb_output` stays as the model gave it, for partners such as `lwf` that read it."""

    def loss(self, trainer: Trainer) -> Tensor:
        """What takes the place of the cross-entropy of `mb_output` and `mb_y`."""
        raise NotImplementedError

    def refusal(self, request: Request) -> str | None:
        for partner in request.partners:
            if partner in _NAMES:
                return f"it replaces the loss, and so does {partner}. Use one of them"
        return None

    def before_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        trainer.loss += self.loss(trainer) - trainer.criterion()  # the trainer has added the latter already


def label_counts(labels: Tensor, classes: int) -> Tensor:
    """As `bincount`, which would wait for a GPU."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).sum(dim=0)
