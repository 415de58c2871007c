from typing import Any, ClassVar

from torch import nn

from colorfast.models.closed_form import ridge_regression
from colorfast.models.colour_histogram import WIDTH, Advised, colour_histogram
from colorfast.models.linear_sums import LinearSums
from colorfast.settings import Rate, Strength, setting
from colorfast.strategies.core.base import Request
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.ema import EMA
from colorfast.strategies.er import ER


class Palette(EMA, ER):
    """er+ema, advised by a classifier of colour histograms that cannot forget.

    With Z the centred histograms of the whole stream so far, and Y their one-hot labels:

        W = inverse(Z'Z + ridge mean |z|^2 I) Z'Y,    logits = averaged network(x) + advice (z W + mean Y)

    W follows from running sums, so the stream's order does not matter to it. A histogram shows no shape, so W
    learns little of an object's usual colours, which is what hurts the network on novel combinations.
    """

    advice: Strength = setting(16.0, "Weight of the histogram's scores against the network's logits.")
    ridge: Rate = setting(2.0, "Regularises the histogram's classifier.")

    search: ClassVar = {"advice": (2.0, 64.0), "ridge": (0.3, 10.0)}

    def refusal(self, request: Request) -> str | None:
        if request.settings.get("features") != "none":
            return "it needs an image's pixels, and this run has only features. Use er+ema"
        return None

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        super().before_training(trainer)
        self.sums = LinearSums(WIDTH, len(trainer.label_names), trainer.device)

    def after_forward(self, trainer: Trainer, **kwargs: Any) -> None:
        if trainer.is_new_batch:
            arrived = len(trainer.mb_rows)
            self.sums.add(colour_histogram(trainer.mb_x[:arrived]), trainer.mb_y[:arrived])

    def tested_model(self, model: nn.Module) -> nn.Module:
        if not self.steps:
            return model
        weight, bias = ridge_regression(self.sums, self.ridge)
        like = next(model.parameters())
        return Advised(super().tested_model(model), self.advice * weight.to(like), self.advice * bias.to(like))
