from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import normalize

from colorfast.devices import to_device
from colorfast.models.closed_form import LabelMeans, LinearHead, UnitLength
from colorfast.strategies._closed_form import OverFrozenNetwork
from colorfast.strategies.core.trainer import Trainer


class NCM(OverFrozenNetwork):
    """Nearest class mean, over the frozen network: SimpleCIL (Zhou et al., 2023).

    With m_c the mean features of label c:

        score_c(z) = cos(z, m_c)
    """

    search: ClassVar = {"lr": None}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        last = trainer.model.last
        self.by_label = LabelMeans(last.in_features, last.out_features, trainer.device)

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        self.by_label.add(features, labels)

    def head(self) -> nn.Module:
        directions = normalize(self.by_label.means())
        has_come = to_device(self.by_label.counts > 0, directions.device)
        return nn.Sequential(UnitLength(), LinearHead(directions.T, has_come))
