"""Classifiers of features that follow from running sums, and the sums behind them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from colorfast.devices import to_device
from colorfast.models.linear_sums import LinearSums


class LabelMeans:
    """The mean features of each label. It needs no more memory than those."""

    def __init__(self, width: int, classes: int, device: torch.device) -> None:
        self.counts = np.zeros(classes, int)
        place = "cpu" if device.type == "mps" else device  # which has no float64
        self.sums = torch.zeros(classes, width, dtype=torch.float64, device=place)

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        is_label = labels == np.arange(len(self.counts))[:, None]
        self.counts += is_label.sum(axis=1)
        self.sums.addmm_(to_device(is_label, self.sums.device).double(), features.to(self.sums.device).double())

    def means(self) -> Tensor:
        """[classes, width], and zero for a label that has not come."""
        return self.sums / to_device(self.counts.clip(min=1), self.sums.device)[:, None]


def ridge_regression(sums: LinearSums, ridge: float) -> tuple[Tensor, Tensor]:
    """W [width, classes] and b that minimise |Z W + b - Y|^2 + ridge mean |z - mean z|^2 |W|^2, for one-hot Y."""
    total = sums.counts.sum()
    mean = sums.by_label.sum(dim=0) / total
    gram = sums.squares - total * mean.outer(mean)
    penalty = ridge * gram.trace() / total + 1e-9  # the first example alone has no spread
    gram.diagonal().add_(penalty)
    weight = torch.linalg.solve(gram, sums.by_label.T - mean.outer(sums.counts))
    return weight, sums.counts / total - mean @ weight


def signed_power(features: Tensor, power: float) -> Tensor:
    """Tukey's transform, extended to the negative features that a transformer has."""
    return features.sign() * features.abs().pow(power)


class LinearHead(nn.Module):
    """z W + b. A label that has not come is never the answer."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, has_come: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        bias = weight.new_zeros(weight.shape[1]) if bias is None else bias
        self.register_buffer("weight", weight)  # [width, classes]
        self.register_buffer("bias", bias.where(has_come, -torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


class UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return normalize(features)


class RandomFeatures(nn.Module):
    """ReLU(z P), for a fixed P."""

    projection: Tensor

    def __init__(self, projection: Tensor) -> None:
        super().__init__()
        self.register_buffer("projection", projection)  # [width, random features]

    def forward(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu()


class MahalanobisHead(nn.Module):
    """Minus the squared distance from each label's centre, between transformed features of unit length."""

    centres: Tensor
    precisions: Tensor

    def __init__(self, labels: list[int], classes: int, means: Tensor, precisions: Tensor, power: float) -> None:
        super().__init__()
        self.labels = labels  # those that have come
        self.classes = classes
        self.power = power
        self.register_buffer("centres", self._transformed(means))  # [labels, width]
        self.register_buffer("precisions", precisions)  # [labels, width, width]

    def forward(self, features: Tensor) -> Tensor:
        points = self._transformed(features)
        logits = points.new_full((len(points), self.classes), -torch.inf)
        for label, centre, precision in zip(self.labels, self.centres, self.precisions, strict=True):
            offsets = points - centre
            logits[:, label] = -(offsets @ precision * offsets).sum(dim=1)
        return logits

    def _transformed(self, features: Tensor) -> Tensor:
        return normalize(signed_power(features, self.power))
