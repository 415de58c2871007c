from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn

from colorfast.devices import to_device
from colorfast.models.closed_form import LabelMeans, MahalanobisHead, signed_power
from colorfast.models.linear_sums import LinearSums
from colorfast.settings import Rate, setting
from colorfast.strategies._closed_form import OverFrozenNetwork
from colorfast.strategies.core.trainer import Trainer


class FeCAM(OverFrozenNetwork):
    """The nearest class by a Mahalanobis distance of each class's own, over the frozen network (Goswami et al., 2023).

    With t(z) = z^power, m_c the mean features of label c, and S_c the covariance of its t(z):

        C_c = the correlation matrix of  S_c + gamma1 (mean variance) I + gamma2 (mean covariance) (1 - I)
        score_c(z) = -d' inverse(C_c) d,    d = t(z) / |t(z)| - t(m_c) / |t(m_c)|

    The authors' ResNet code shrinks twice with gamma1 = gamma2 = 1, which equals once with 3.
    """

    tukey_power: Annotated[float, Meta(gt=0, le=1)] = setting(0.5, "The power of the features; 1 leaves them.")
    gamma: Rate = setting(3.0, "gamma1: how much of the mean variance is added to each variance.")
    off_diagonal: Annotated[float, Meta(ge=0, le=1)] = setting(1.0, "gamma2 / gamma1. The paper has 0 for a ViT.")

    search: ClassVar = {"lr": None, "gamma": (0.01, 30.0), "tukey_power": (0.25, 1.0)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        last = trainer.model.last
        self.by_label = LabelMeans(last.in_features, last.out_features, trainer.device)
        self.moments: dict[int, LinearSums] = {}  # of t(z), for each label that has come

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        self.by_label.add(features, labels)
        transformed = signed_power(features, self.tukey_power)
        for label in np.unique(labels).tolist():
            if label not in self.moments:
                self.moments[label] = LinearSums(features.shape[1], 1, features.device)
            chosen = to_device(np.flatnonzero(labels == label), features.device)
            self.moments[label].add(transformed[chosen], torch.zeros_like(chosen))

    def head(self) -> nn.Module:
        labels, means = sorted(self.moments), self.by_label.means()
        classes, width = means.shape
        precisions = self.trainer.model.last.weight.new_empty(len(labels), width, width)
        for index, label in enumerate(labels):
            precisions[index] = torch.linalg.inv(self._correlation(self.moments[label]))
        return MahalanobisHead(labels, classes, means[labels], precisions, self.tukey_power)

    def _correlation(self, moments: LinearSums) -> Tensor:
        count, width = moments.counts[0], len(moments.squares)
        mean = moments.by_label[0] / count
        covariance = moments.squares / count - mean.outer(mean)
        mean_variance = covariance.trace() / width
        mean_covariance = (covariance.sum() - covariance.trace()) / max(width * (width - 1), 1)
        shrunk = covariance + self.gamma * self.off_diagonal * mean_covariance
        # One example has no spread. The floor then makes C the identity.
        floor = 1e-10 * mean.square().mean() + 1e-30
        variances = covariance.diagonal() + self.gamma * mean_variance + floor
        shrunk.diagonal().copy_(variances)
        return shrunk / variances.outer(variances).sqrt()
