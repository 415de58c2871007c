"""Torch's optimisers with less overhead, and keeping one in step with a model that changes."""

from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_GLOBAL_HOOKS = (_global_optimizer_pre_hooks, _global_optimizer_post_hooks)
# Torch's own step, inside exactly one call of the optimiser's hooks. It wraps a class's step when that is first used.
_step: Any = torch.optim.SGD.step
_FULL_SGD_STEP = _step if hasattr(_step, "hooked") else torch.optim.Optimizer.profile_hook_step(_step)


class _QuickToClear(torch.optim.Optimizer):
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Torch's own spends longer on its wrappers than a small network does on a layer."""
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


class SGD(_QuickToClear, torch.optim.SGD):
    def step(self, closure: Any = None) -> Any:
        """Without momentum, decay or hooks, a step is one call for each group."""
        hooks = (self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks, *_GLOBAL_HOOKS)
        options = ("momentum", "weight_decay", "maximize", "differentiable")
        if closure or any(hooks) or any(group[option] for group in self.param_groups for option in options):
            return _FULL_SGD_STEP(self, closure)
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    torch._foreach_add_(weights, [weight.grad for weight in weights], alpha=-float(group["lr"]))
        return None

    step.hooked = True  # type: ignore[attr-defined]


class Adam(_QuickToClear, torch.optim.Adam):
    """Hands the fused kernel each tensor in its parameter's memory order.

    On a CPU the kernel pairs elements by address, so a gradient that a plugin has assigned in another layout would be
    applied to the wrong weights. It also makes a needless copy of each gradient that is not contiguous.
    """

    def _init_group(self, group: Any, parameters: list[Tensor], gradients: list[Tensor], *others: Any) -> Any:
        has_complex = super()._init_group(group, parameters, gradients, *others)
        moments = [tensors for tensors in others[:3] if tensors]
        for index, parameter in enumerate(parameters):
            if not parameter.is_contiguous():
                order = memory_order(parameter)
                for tensors in (parameters, gradients, *moments):
                    tensors[index] = tensors[index].permute(order)
            gradients[index] = gradients[index].contiguous()
        return has_complex


class AdamW(Adam, torch.optim.AdamW):
    """The same, with weight decay decoupled from the gradient."""


def memory_order(tensor: Tensor) -> list[int]:
    """The permutation under which a dense tensor is contiguous."""
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def follow_model(optimizer: torch.optim.Optimizer, now: Mapping[str, Tensor], before: Mapping[str, Tensor]) -> None:
    """Give the optimiser the parameters that the model has gained, each in the group of its nearest relative.

    Avalanche matches by name alone. It fails when a layer is wrapped, and adds what a strategy left out on purpose.
    """
    group_of = {parameter: group for group in optimizer.param_groups for parameter in group["params"]}
    known, in_model = {*before.values(), *group_of}, set(now.values())
    relatives = {name: group_of[parameter] for name, parameter in before.items() if parameter in group_of}
    for name, parameter in now.items():
        if parameter in known:
            continue
        replaced = before.get(name)
        if replaced is not None and replaced in group_of and replaced not in in_model:
            group = group_of[replaced]
            group["params"] = [parameter if other is replaced else other for other in group["params"]]
            optimizer.state.pop(replaced, None)
        else:
            nearest = max(relatives, key=partial(_shared_depth, name), default="")
            relatives.get(nearest, optimizer.param_groups[0])["params"].append(parameter)


def _shared_depth(name: str, other: str) -> int:
    """How many of the enclosing modules two parameters have in common."""
    return sum(takewhile(bool, map(eq, name.split("."), other.split("."), strict=False)))
