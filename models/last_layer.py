"""The features that enter the last layer of any network."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from colorfast.errors import UserError


def with_features(model: nn.Module, forward: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
    """The logits that `forward` returns, and the input of the last linear layer of `model` that ran."""
    latest: list[Tensor] = []

    def keep_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        latest[:] = inputs[:1]

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(keep_input))
        logits = forward()
    if not latest or latest[0].shape[:-1] != logits.shape[:1]:
        raise _no_last_layer(model)
    return logits, latest[0].to(logits.dtype)


def last_linear_layer(model: nn.Module) -> nn.Linear:
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise _no_last_layer(model)
    return layers[-1]


class BeforeLastLayer(nn.Module):
    """Features [examples, width] in place of a network's logits."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Tensor:
        return with_features(self.network, lambda: self.network(x))[1]


def _no_last_layer(model: nn.Module) -> UserError:
    return UserError(
        f"This run needs the features before the last layer, and {type(model).__name__} does not end in an "
        "nn.Linear. Choose a model that does."
    )
