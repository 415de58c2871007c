"""What a linear classifier needs to know of a stream."""

import torch
from torch import Tensor


class LinearSums:
    """Sums from which least squares and discriminant analysis follow exactly, in whatever order the data came.

    They are float64, on the host, since a covariance is a small difference of large sums.
    """

    def __init__(self, width: int, classes: int) -> None:
        self.counts = torch.zeros(classes, dtype=torch.float64)
        self.by_label = self.counts.new_zeros(classes, width)
        self.squares = self.counts.new_zeros(width, width)

    def add(self, features: Tensor, labels: Tensor) -> None:
        features, labels = features.detach().cpu().double(), labels.cpu()
        self.counts += labels.bincount(minlength=len(self.counts))
        self.by_label.index_add_(0, labels, features)
        self.squares.addmm_(features.T, features)
