"""Counting floating-point operations by torch's formulas: matrix products, convolutions and attention."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

_aten = torch.ops.aten
_FORMULAS = flop_registry | {_aten.addmm_: flop_registry[_aten.addmm], _aten.baddbmm_: flop_registry[_aten.baddbmm]}
_active: ContextVar[FlopCount | None] = ContextVar("FLOP count", default=None)


class FlopCount(TorchDispatchMode):
    """Unlike torch's FlopCounterMode, it runs each operation as it is, so counting changes no result."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0

    def __enter__(self) -> Self:
        self._token = _active.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        _active.reset(self._token)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **(kwargs or {}))
        if formula := _FORMULAS.get(getattr(function, "overloadpacket", None)):
            self.total += formula(*args, **(kwargs or {}), out_val=output)
        return output


def counted_as_direct(short_cut: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor) -> Tensor:
    """A convolution by a short cut, which any active count takes for the direct form.

    In either form, the gradient for x and that for the weight each take as many products as the forward pass.
    """
    if (count := _active.get()) is None:
        return short_cut(x, weight)
    x, weight, before = x.view_as(x), weight.view_as(weight), count.total  # views, so that the hooks end with this pass
    y = short_cut(x, weight)
    spared = 2 * y.numel() * weight[0].numel() - (count.total - before)

    def add_spared(*_: object) -> None:
        count.total += spared

    add_spared()
    for factor in (x, weight):
        if factor.requires_grad and torch.is_grad_enabled():
            factor.register_hook(add_spared)
    return y
