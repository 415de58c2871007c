"""A closed-form classifier beside a network, and how far to trust each. `lore` uses it."""

from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast.models.closed_form import ridge_regression
from colorfast.models.linear_sums import LinearSums
from colorfast.models.pooled_features import WIDTH, Blend, PooledFeatures

_RIDGE = 0.3
_EXAMPLES_BETWEEN_SOLVES = 128
# Each is a weight for the network's logits, and one for the regression's scores.
_BLENDS = list(product((1.0, 0.8, 0.6, 0.4, 0.2), (0.0, 1.0, 2.0, 4.0, 6.0, 9.0)))


class Adviser:
    """Ridge regression on `PooledFeatures`. Every blend with the network predicts each batch before it is learned."""

    def __init__(self, sample: Tensor, classes: int, random: np.random.Generator) -> None:
        self.features = PooledFeatures(sample, random)
        self.sums = LinearSums(WIDTH, classes, sample.device)
        self.weight, self.bias = sample.new_zeros(WIDTH, classes), sample.new_zeros(classes)
        self.blends = sample.new_tensor(_BLENDS)
        self.losses = sample.new_zeros(len(_BLENDS))
        self.examples = self.solved_at = 0

    @staticmethod
    def bytes_for(classes: int) -> int:
        """Those of the sums and the solution, which are nearly all."""
        return 8 * WIDTH * (WIDTH + classes) + 4 * WIDTH * classes

    @torch.no_grad()
    def learn(self, images: Tensor, logits: Tensor, offsets: Tensor, labels: Tensor) -> None:
        """`logits` are the network's, and `offsets` are added to them in its loss."""
        features = self.features(images)
        both = torch.stack([logits, features @ self.weight + self.bias])
        blended = torch.tensordot(self.blends, both, dims=1) + offsets  # [blends, examples, classes]
        losses = cross_entropy(blended.mT, labels.expand(len(_BLENDS), -1), reduction="none").sum(dim=1)
        self.losses += self.examples * losses  # later batches count more, as both predictors improve
        self.sums.add(features, labels)
        self.examples += len(labels)
        if self.examples >= min(2 * self.solved_at, self.solved_at + _EXAMPLES_BETWEEN_SOLVES):
            self.weight, self.bias = (part.to(features) for part in ridge_regression(self.sums, _RIDGE))
            self.solved_at = self.examples

    def blended_with(self, network: nn.Module) -> nn.Module:
        share, advice = _BLENDS[int(self.losses.argmin())]
        weight, bias = (advice * part.to(self.weight) for part in ridge_regression(self.sums, _RIDGE))
        return Blend(network, share, self.features, weight, bias)
