from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.models.closed_form import LinearHead, RandomFeatures
from colorfast.models.linear_sums import LinearSums
from colorfast.models.probe import Stage
from colorfast.settings import Positive, Rate, setting
from colorfast.strategies._closed_form import STAGE_MEANING, OverFrozenNetwork
from colorfast.strategies.core.trainer import Trainer

_USUAL_WIDTH, _PAPERS_WIDTH = 5000, 10_000
_CHUNK = 256  # examples added to the sums at once. A pass over H'H for each small batch would be slower than the sums


class RanPAC(OverFrozenNetwork):
    """Ridge regression on random features of the frozen network: RanPAC and ACIL.

    With P a fixed Gaussian matrix, H = ReLU(Z P) for the features Z of the whole stream so far, and Y their one-hot
    labels (McDonnell et al., 2023):

        W = inverse(H'H + lambda I) H'Y,    score(z) = ReLU(z P) W,    lambda = ridge mean |h|^2

    H'H and H'Y are running sums, so the stream's order does not matter. ACIL (Zhuang et al., 2022) reaches the same W
    by recursive least squares.
    """

    stage: Stage = setting("auto", STAGE_MEANING)
    random_features: Positive | None = setting(
        None, "Columns of P; H'H takes 8 bytes times their square. None: 5,000, or what fits in budget_mb, to 10,000."
    )
    ridge: Rate = setting(0.01, "The penalty lambda, as a multiple of the random features' mean squared length.")

    search: ClassVar = {"lr": None, "ridge": (1e-5, 10.0)}
    has_uneven_steps = True

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        last = trainer.model.last
        width = self.random_features or self._usual_width(last, trainer.train_mb_size)
        projection = self.random.standard_normal((last.in_features, width), np.float32)
        self.expand = RandomFeatures(torch.from_numpy(projection)).to(last.weight)
        self.sums = LinearSums(width, last.out_features, trainer.device)
        self.waiting: list[tuple[Tensor, np.ndarray]] = []  # batches that are not in the sums yet

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        self.waiting.append((features, labels))
        if sum(len(labels) for _, labels in self.waiting) >= _CHUNK:
            self._add_waiting(self.sums)
            self.waiting = []

    def after_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self._add_waiting(self.sums)
        self.waiting = []

    def head(self) -> nn.Module:
        sums = deepcopy(self.sums)
        self._add_waiting(sums)
        gram = sums.squares
        penalty = self.ridge * gram.trace() / sums.counts.sum() + 1e-30  # the features might all be zero
        gram.diagonal().add_(penalty)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed and gram.isfinite().all():
            raise UserError(f"ridge={self.ridge} is lost in rounding, so the regression has no solution. Raise it.")
        weight = torch.cholesky_solve(sums.by_label.T, factor)
        return nn.Sequential(self.expand, LinearHead(weight, sums.counts > 0))

    def _usual_width(self, last: nn.Linear, batch_size: int) -> int:
        if not (budget_mb := self.request.settings.get("budget_mb")):
            return _USUAL_WIDTH
        widths = np.arange(1, _PAPERS_WIDTH + 1)
        for_sums, for_projection = 8 * (widths + 1) * (widths + last.out_features), 4 * widths * last.in_features
        for_waiting = (_CHUNK + 2 * batch_size) * (4 * last.in_features + 8)
        return max(int(np.sum(for_sums + for_projection + for_waiting <= 1e6 * budget_mb)), 1)

    def _add_waiting(self, sums: LinearSums) -> None:
        if self.waiting:
            features, labels = zip(*self.waiting, strict=True)
            sums.add(self.expand(torch.cat(features)), to_device(np.concatenate(labels), sums.counts.device))
