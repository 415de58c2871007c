from typing import Any

import torch
from torch import nn

from colorfast.models.inference import with_tensors
from colorfast.settings import Share, setting
from colorfast.strategies.core.base import Strategy
from colorfast.strategies.core.trainer import Trainer


class EMA(Strategy):
    """Test a moving average of the weights. Training is unchanged, so it joins any strategy: er+ema.

    After step n, over the weights and BatchNorm's statistics:

        average <- d average + (1 - d) weights,    d = min(decay, (n - 1) / (n + 8))

    Early on that averages about the last tenth of the steps, so that a short stream is not dominated by its start.
    """

    ema_decay: Share = setting(0.99, "How much less each step counts than the next, once the stream is long.")

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.steps = 0
        self.live = trainer.model
        self.average: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def after_update(self, trainer: Trainer, **kwargs: Any) -> None:
        self.steps += 1
        decay = min(self.ema_decay, (self.steps - 1) / (self.steps + 8))
        state = {name: tensor for name, tensor in self.live.state_dict().items() if tensor.is_floating_point()}
        for name in self.averaged(state):
            if name in self.average:
                self.average[name].lerp_(state[name], 1 - decay)
            else:
                self.average[name] = state[name].clone()

    def averaged(self, state: dict[str, torch.Tensor]) -> list[str]:
        return list(state)

    def tested_model(self, model: nn.Module) -> nn.Module:
        live = self.live.state_dict(keep_vars=True)
        return with_tensors(model, {live[name]: average for name, average in self.average.items()})
