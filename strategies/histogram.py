from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from colorfast.devices import to_device
from colorfast.models.closed_form import LinearHead, ridge_regression
from colorfast.models.colour_histogram import WIDTH
from colorfast.models.histogram_probe import HistogramProbe
from colorfast.models.last_layer import last_linear_layer
from colorfast.models.linear_sums import LinearSums
from colorfast.settings import Rate, setting
from colorfast.strategies._closed_form import ClosedForm
from colorfast.strategies.core.base import Request
from colorfast.strategies.core.trainer import Trainer


class Histogram(ClosedForm):
    """Ridge regression on colour histograms, with no network: what the pixels' colours alone can do.

    With Z the centred histograms of the whole stream so far, and Y their one-hot labels:

        W = inverse(Z'Z + ridge mean |z|^2 I) Z'Y,    score(z) = z W + mean Y

    It is the classifier that advises `palette`.
    """

    ridge: Rate = setting(2.0, "The penalty on W, as a multiple of the centred histograms' mean squared length.")

    search: ClassVar = {"lr": None, "ridge": (0.01, 30.0)}

    def refusal(self, request: Request) -> str | None:
        if request.settings.get("features") != "none":
            return "it needs an image's pixels, and this run has only features"
        return super().refusal(request)

    def adapt(self, model: nn.Module) -> nn.Module:
        return HistogramProbe(last_linear_layer(model).out_features)

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.sums = LinearSums(WIDTH, len(trainer.label_names), trainer.device)

    def add(self, features: Tensor, labels: np.ndarray) -> None:
        self.sums.add(features, to_device(labels, features.device))

    def head(self) -> nn.Module:
        weight, bias = ridge_regression(self.sums, self.ridge)
        return LinearHead(weight, self.sums.counts > 0, bias)
