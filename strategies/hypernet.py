from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import mse_loss

from colorfast.models.hypernetwork import hypernetwork_over
from colorfast.settings import Strength, Width, setting
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer


class Hypernet(Strategy):
    """Generate the classifier's last layers from the object, and keep earlier objects' layers in place.

    With f the generator, e_t the embedding of object t, W*_t its weights as object T began, and delta the step
    that the optimiser would take on the classification loss alone (von Oswald et al., 2020):

        loss += beta / (T - 1) sum_{t < T} || f(e_t, theta + delta) - W*_t ||^2
    """

    beta: Strength = setting(0.01, "Strength of the regulariser; 0 is none.")
    generator_width: Width = setting(64, "Width of the generator's two hidden layers.")

    search: ClassVar = {"beta": (1e-3, 10.0)}
    needs_conditions = True
    defaults: ClassVar = {"features": "imagenet"}

    def refusal(self, request: Request) -> str | None:
        if request.scenario in ("gqa-stationary", "clevr") or "offline" in request.partners:
            return "it protects earlier objects or conditions, and here none comes after another"
        if request.settings.get("features") == "none":
            return "it works over frozen features. Set features=imagenet or features=offline"
        return None

    def adapt(self, model: nn.Module) -> nn.Module:
        return hypernetwork_over(model, self.generator_width)

    @torch.no_grad()
    def before_training_exp(self, trainer: Trainer, **kwargs: Any) -> None:
        embeddings = trainer.model.embeddings
        self.earlier = embeddings.vectors[embeddings.trained]
        self.snapshot = trainer.model.generator(self.earlier)  # [T - 1, generated weights]
        trainer.optimizer.state.pop(embeddings.vectors, None)  # or momentum would go on moving the last embedding

    def after_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if not self.beta or not len(self.earlier):
            return
        theta = dict(trainer.model.generator.named_parameters())
        stepped = trainer.look_ahead({f"generator.{name}": parameter.grad for name, parameter in theta.items()})
        ahead = dict(zip(theta, stepped.values(), strict=True))
        drift = self.beta * penalty(trainer.model.generator, ahead, self.earlier, self.snapshot)
        # Delta is a constant, so the gradient for theta is that for theta + delta.
        for parameter, gradient in zip(theta.values(), torch.autograd.grad(drift, list(ahead.values())), strict=True):
            parameter.grad += gradient
        trainer.loss = trainer.loss + drift.detach()


def penalty(generator: nn.Module, weights: dict[str, Tensor], embeddings: Tensor, snapshot: Tensor) -> Tensor:
    """The mean over objects of the squared distance from the snapshot, all objects in one pass."""
    return mse_loss(functional_call(generator, weights, (embeddings,)), snapshot, reduction="sum") / len(embeddings)
