from typing import Any

from torch import nn

from colorfast.errors import UserError, unknown_name
from colorfast.settings import Positive, Rate, setting
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.trainer import Trainer


class Finetune(Strategy):
    """Start each experience with a fresh optimiser, and pass over it several times."""

    finetune_epochs: Positive = setting(3, "Passes over each experience.", shared=True)
    finetune_lr: Rate | None = setting(None, "The learning rate; None means lr.", shared=True)
    frozen: str = setting("", "Layers that are not trained, by name, joined by +: conv1+bn1+layer1.")

    def refusal(self, request: Request) -> str | None:
        if not request.has_first_phase and request.settings["epochs"] not in (1, self.finetune_epochs):
            return "it does not use `epochs`. Set `finetune_epochs` instead"
        return None

    def check(self, model: nn.Module) -> None:
        self._frozen_layers(model)

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        trainer.train_epochs = self.finetune_epochs
        for group in trainer.optimizer.param_groups:
            group["lr"] = self.finetune_lr or group["lr"]
        # Avalanche hands every parameter to the optimiser, so freezing has to switch off the gradient.
        self._frozen_layers(trainer.model).requires_grad_(False)

    def before_training_exp(self, trainer: Trainer, **kwargs: Any) -> None:
        trainer.optimizer.state.clear()  # such as Adam's moments and step count

    def _frozen_layers(self, model: nn.Module) -> nn.Module:
        layers = {name.removeprefix("network."): layer for name, layer in model.named_modules()}
        frozen = nn.ModuleList()
        for name in filter(None, self.frozen.split("+")):
            if name not in layers:
                outermost = ", ".join(layer for layer in layers if layer and "." not in layer)
                raise unknown_name("layer", name, layers, f"The outermost layers are: {outermost}.")
            frozen.append(layers[name])
        if set(frozen.parameters()) == set(model.parameters()):
            raise UserError(f"frozen={self.frozen} leaves nothing to train. Freeze fewer layers.")
        return frozen
