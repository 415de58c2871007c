from typing import Annotated, Any, ClassVar

import torch
from msgspec import Meta
from torch import Tensor
from torch.nn.functional import cross_entropy

from colorfast.settings import Positive, Strength, setting
from colorfast.strategies.core.base import Strategy
from colorfast.strategies.core.trainer import Trainer


class EWC(Strategy):
    """Online elastic weight consolidation: hold the weights that mattered to earlier experiences.

    With w* the weights that ended the last experience (Kirkpatrick et al., 2017; Schwarz et al., 2018):

        loss += lambda / 2 sum F (w - w*)^2,    and as an experience ends  F <- decay F + its Fisher diagonal
    """

    ewc_lambda: Strength = setting(100.0, "Strength of the penalty.")
    ewc_decay: Annotated[float, Meta(ge=0, le=1)] = setting(1.0, "What is kept of F at each boundary.")
    fisher_examples: Positive = setting(2000, "The most examples of an experience that F is measured on.")

    search: ClassVar = {"ewc_lambda": (1.0, 1e4)}
    privileges = ("second look at each experience",)

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.fisher = {name: torch.zeros_like(parameter) for name, parameter in trainer.trainable().items()}
        self.anchor: dict[str, Tensor] = {}

    @torch.no_grad()
    def after_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        for name, parameter in trainer.trainable().items():
            if name in self.anchor and parameter.grad is not None:
                parameter.grad.addcmul_(self.fisher[name], parameter - self.anchor[name], value=self.ewc_lambda)

    def after_training_exp(self, trainer: Trainer, **kwargs: Any) -> None:
        parameters = trainer.trainable()
        self.anchor = {name: parameter.detach().clone() for name, parameter in parameters.items()}
        for fisher in self.fisher.values():
            fisher.mul_(self.ewc_decay)
        rows = self.random.permutation(trainer.experience_rows)[: self.fisher_examples]
        with trainer.as_tested():
            for _, (x, _, _) in trainer.batches(rows):
                # With labels drawn from the model's own predictions, the examples' gradients are independent and
                # have mean zero. So the square of their sum is, in expectation, the sum of their squares.
                logits = trainer.model(x)
                drawn = (logits.detach() + logits.new_tensor(self.random.gumbel(size=logits.shape))).argmax(dim=1)
                loss = cross_entropy(logits, drawn, reduction="sum")
                gradient = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
                for name, part in zip(parameters, gradient, strict=True):
                    self.fisher[name].addcmul_(part, part, value=1 / len(rows))
