from typing import Annotated, Any, ClassVar

import torch
from msgspec import Meta
from torch import nn

from colorfast.models.inference import with_tensors
from colorfast.models.linear_sums import LinearSums
from colorfast.models.probe import Probe, Stage, check_stage
from colorfast.settings import setting
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer


class SLDA(Strategy):
    """Streaming linear discriminant analysis, over the frozen network (Hayes and Kanan, 2020).

    With m_c the mean features of label c, and S the covariance within labels:

        score_c(z) = z' P m_c - m_c' P m_c / 2 + log share_c,    P = inverse((1 - s) S + s mean(diag S) I)

    Both are exact, so the stream's order does not matter.
    """

    stage: Stage = setting("auto", "Where the features are pooled. `auto` is a ResNet's layer1, and otherwise `last`.")
    shrinkage: Annotated[float, Meta(gt=0, le=1)] = setting(0.1, "The share s of S that is made spherical.")

    search: ClassVar = {"lr": None, "shrinkage": (1e-3, 1.0)}
    defaults: ClassVar = {"epochs": 1}

    def refusal(self, request: Request) -> str | None:
        if request.partners:
            return "it trains no weights, so another strategy has nothing to act on. Run it alone"
        if request.settings.get("features", "none") != "none":
            return "it freezes the network itself, and takes no object label. Leave `features` unset"
        return None

    def check(self, model: nn.Module) -> None:
        check_stage(model, self.stage)

    def adapt(self, model: nn.Module) -> nn.Module:
        return Probe(model, self.stage)

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.sums = LinearSums(trainer.model.last.in_features, trainer.model.last.out_features, trainer.device)

    def after_forward(self, trainer: Trainer, **kwargs: Any) -> None:
        if trainer.examples_trained == 0:
            for _, (x, y, _) in trainer.batches(trainer.first_phase_rows):
                self.sums.add(trainer.model.trunk(x), y)
        if trainer.is_new_batch:
            self.sums.add(trainer.model.features, trainer.mb_y)

    def tested_model(self, model: Any) -> nn.Module:
        if not self.sums.counts.any():
            return model
        counts, s = self.sums.counts, self.shrinkage
        means = self.sums.by_label / counts.clamp(min=1)[:, None]
        within = (self.sums.squares - means.T @ self.sums.by_label) / counts.sum()
        # The floor is for the first examples, when no label has two and S is zero.
        level = within.diagonal().mean().clamp(min=1e-6 * means.square().mean() + 1e-12)
        weight = torch.linalg.solve((1 - s) * within + s * level * torch.eye(len(within)).to(within), means.T).T
        bias = (counts / counts.sum()).log().clamp(min=-1e30) - (weight * means).sum(dim=1) / 2
        last = model.last
        return with_tensors(model, {last.weight: weight.to(last.weight), last.bias: bias.to(last.bias)})
