"""Random features of each position of an image, pooled: a sketch of which values it holds, without their layout."""

from math import tau

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

WIDTH = 256
_SIDE = 16  # images are averaged down to this, so the cost does not depend on image_size
_FOCUS = 0.22  # the standard deviation of a position's weight around the centre, in sides
_FREQUENCY = 1.3  # the standard deviation of the frequencies, over whitened values
_FLOOR = 0.005  # of the total variance, added in every direction, as a sample may hardly vary in some


class PooledFeatures(nn.Module):
    """The mean of cos(v F + phase) over the positions' values v (Rahimi and Recht, 2007). `sample` sets F's scale."""

    frequencies: Tensor
    phases: Tensor
    weights: Tensor

    def __init__(self, sample: Tensor, random: np.random.Generator) -> None:
        super().__init__()
        values = _values(sample).flatten(0, 1).cpu().double()
        covariance = torch.atleast_2d(values.T.cov())
        variances, directions = torch.linalg.eigh(covariance)
        whitening = directions * (variances + _FLOOR * covariance.trace() + 1e-4).rsqrt() @ directions.T
        drawn = torch.from_numpy(random.normal(0, _FREQUENCY, (len(covariance), WIDTH)))
        offsets = (torch.arange(_SIDE) + 0.5) / _SIDE - 0.5
        along = (-0.5 * (offsets / _FOCUS).square()).softmax(dim=0)
        self.register_buffer("frequencies", (whitening @ drawn).to(sample))  # [channels, WIDTH]
        self.register_buffer("phases", torch.from_numpy(random.uniform(0, tau, WIDTH)).to(sample))
        self.register_buffer("weights", along.outer(along).flatten().to(sample))  # [positions]

    def forward(self, images: Tensor) -> Tensor:
        return self.weights @ (_values(images) @ self.frequencies).add_(self.phases).cos_()


def _values(images: Tensor) -> Tensor:
    """[N, positions, channels]."""
    return adaptive_avg_pool2d(images, _SIDE).flatten(2).mT


class Blend(nn.Module):
    """`share` times a network's logits, plus a linear function of pooled features."""

    weight: Tensor
    bias: Tensor

    def __init__(
        self, network: nn.Module, share: float, features: PooledFeatures, weight: Tensor, bias: Tensor
    ) -> None:
        super().__init__()
        self.network, self.share, self.features = network, share, features
        self.register_buffer("weight", weight)  # [WIDTH, classes]
        self.register_buffer("bias", bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.share * self.network(images) + self.features(images) @ self.weight + self.bias
