"""Torch's fused Adam, made safe and quick for channels-last weights."""

from typing import Any

import torch
from torch import Tensor


class Adam(torch.optim.Adam):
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
