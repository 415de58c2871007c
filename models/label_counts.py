"""Counting a batch's labels on its device."""

import torch
from torch import Tensor


def label_counts(labels: Tensor, classes: int) -> Tensor:
    """As `bincount`, which would wait for a GPU."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).sum(dim=0)
