from copy import deepcopy
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn

from colorfast.devices import to_device
from colorfast.models.linear_sums import LinearSums
from colorfast.models.probe import Stage
from colorfast.settings import setting
from colorfast.strategies._closed_form import STAGE_MEANING, OverFrozenNetwork
from colorfast.strategies.core.trainer import Trainer


class SLDA(OverFrozenNetwork):
    """Streaming linear discriminant analysis, over the frozen network (Hayes and Kanan, 2020).

    With m_c the mean features of label c, and S the covariance within labels:

        score_c(z) = z' P m_c - m_c' P m_c / 2 + log share_c,    P = inverse((1 - s) S + s mean(diag S) I)

    Both are exact, so the stream's order does not matter.
    """

    stage: Stage = setting("auto", STAGE_MEANING)
    shrinkage: Annotated[float, Meta(gt=0, le=1)] = setting(0.1, "The share s of S that is made spherical.")

    search: ClassVar = {"lr": None, "shrinkage": (1e-3, 1.0)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.sums = LinearSums(trainer.model.last.in_features, trainer.model.last.out_features, trainer.device)

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        self.sums.add(features, to_device(labels, features.device))

    def head(self) -> nn.Module:
        counts, s = self.sums.counts, self.shrinkage
        means = self.sums.by_label / counts.clamp(min=1)[:, None]
        within = (self.sums.squares - means.T @ self.sums.by_label) / counts.sum()
        # The floor is for the first examples, when no label has two and S is zero.
        level = within.diagonal().mean().clamp(min=1e-6 * means.square().mean() + 1e-12)
        weight = torch.linalg.solve((1 - s) * within + s * level * torch.eye(len(within)).to(within), means.T).T
        bias = (counts / counts.sum()).log().clamp(min=-1e30) - (weight * means).sum(dim=1) / 2
        head = deepcopy(self.trainer.model.last)
        head.load_state_dict({"weight": weight, "bias": bias})
        return head
