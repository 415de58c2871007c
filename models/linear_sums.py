"""What a linear classifier needs to know of a stream."""

import torch
from torch import Tensor


class LinearSums:
    """Sums from which least squares and discriminant analysis follow exactly, in whatever order the data came.

    They are float64, since a covariance is a small difference of large sums.
    """

    def __init__(self, width: int, classes: int, device: torch.device) -> None:
        place = "cpu" if device.type == "mps" else device  # which has no float64
        self.counts = torch.zeros(classes, dtype=torch.float64, device=place)
        self.by_label = self.counts.new_zeros(classes, width)
        self.squares = self.counts.new_zeros(width, width)

    def add(self, features: Tensor, labels: Tensor) -> None:
        features, labels = features.detach().to(self.counts.device).double(), labels.to(self.counts.device)
        # A product, where adding by index would be in no fixed order on a GPU.
        is_label = (labels == torch.arange(len(self.counts), device=labels.device)[:, None]).double()
        self.counts += is_label.sum(dim=1)
        self.by_label.addmm_(is_label, features)
        self.squares.addmm_(features.T, features)
