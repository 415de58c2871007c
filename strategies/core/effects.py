"""Which plugins have hooks that never change the training. A run must not be reported under such a name in silence."""

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from colorfast.strategies.core.base import HOOKS, overrides

if TYPE_CHECKING:
    from colorfast.strategies.core.loop import Loop

_METHODS_WITH_EFFECT = ("adapt", "arrange", "tested_model", "remember", "stream_loss")
_SCALARS = (type(None), bool, int, float, str)


class EffectWatch:
    """Compares the training's state before and after each hook of a plugin, until it sees a first change."""

    def __init__(self, plugins: Sequence[Any]) -> None:
        self.without_effect = [plugin for plugin in plugins if _acts_only_through_hooks(type(plugin))]
        self.seconds = 0.0  # spent comparing, which is not the strategy's cost

    def call(self, plugin: Any, hook_name: str, hook: Callable[..., Any], trainer: Loop) -> None:
        if not any(plugin is other for other in self.without_effect) or not overrides(type(plugin), hook_name):
            hook(trainer)
            return
        before = self._state(trainer)
        hook(trainer)
        if self._state(trainer) != before:
            self.without_effect = [other for other in self.without_effect if other is not plugin]

    @torch.no_grad()
    def _state(self, trainer: Loop) -> list[Any]:
        started = perf_counter()
        model, optimizer = trainer.model, trainer.optimizer
        parameters = list(model.parameters())
        batch = [*(trainer.mbatch or ()), trainer.mb_output]
        tensors = [trainer.loss, *batch, *parameters, *(parameter.grad for parameter in parameters), *model.buffers()]
        sums = [tensor.sum() for tensor in tensors if isinstance(tensor, Tensor) and not tensor.is_sparse]
        state = [
            torch.stack([total.to(trainer.device) for total in sums]).tolist(),  # a GPU is waited for only once
            [(id(item), getattr(item, "_version", 0)) for item in batch],
            [(item.requires_grad, len(item._backward_hooks or ()), id(item.grad)) for item in parameters],
            [_outline(vars(module).values()) for module in model.modules()],
            [_outline(group.values()) for group in optimizer.param_groups],
            _outline(vars(optimizer).values()),
            _outline(value for name, value in vars(trainer).items() if name not in ("loss", "logged")),
            _outline(getattr(trainer._criterion, "__dict__", {}).values()),
            list(trainer.reservoir.rows),
        ]
        self.seconds += perf_counter() - started
        return state


def _acts_only_through_hooks(kind: type) -> bool:
    has_hooks = any(overrides(kind, hook) for hook in HOOKS)
    return has_hooks and not any(overrides(kind, method) for method in _METHODS_WITH_EFFECT)


def _outline(values: Iterable[Any]) -> list[Any]:
    """Enough to see a value changed, an object replaced, or something added to a container."""
    return [
        value if type(value) in _SCALARS else (id(value), len(value) if isinstance(value, dict | list) else 0)
        for value in values
    ]
