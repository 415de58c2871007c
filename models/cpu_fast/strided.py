"""A way around a fault in oneDNN (its issue 6035), which torch uses for convolutions on x86.

A strided 1x1 convolution of a channels-last input with few channels writes outside its buffer. That corrupts the heap,
or the gradients. Taking every n-th pixel first, and then convolving with a stride of 1, is the same function.
A transposed convolution uses the same kernels, and is safe in the plain layout.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv_transpose2d

_FEWEST_SAFE_CHANNELS = 16  # with AVX-512; AVX2 needs 8


class SubsampledConv2d(nn.Conv2d):
    """A strided 1x1 convolution that never shows its stride to the CPU's kernel."""

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not input.is_cpu:
            return super().forward(input, *args, **kwargs)
        # Subclasses pass `self.stride` to the kernel themselves, and other code may read it between passes.
        stride = self.stride
        self.stride = (1, 1)
        try:
            return super().forward(input[..., :: stride[0], :: stride[1]], *args, **kwargs)
        finally:
            self.stride = stride


class PlainLayoutConvTranspose2d(nn.ConvTranspose2d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        stride, kernel_size = list(self.stride), list(self.kernel_size)
        output_padding = self._output_padding(input, output_size, stride, [0, 0], kernel_size, 2, list(self.dilation))
        weight = self.weight.clone(memory_format=torch.contiguous_format)  # `contiguous` leaves a 1x1 filter as it is
        return conv_transpose2d(input.contiguous(), weight, self.bias, stride, 0, output_padding, self.groups)


def guard_strided_convolutions(model: nn.Module) -> None:
    """Make any model safe for channels-last inputs, in place. Its function, parameters and names stay as they are."""
    for conv in model.modules():
        if isinstance(conv, nn.Conv2d) and not isinstance(conv, SubsampledConv2d):
            if _is_at_risk(conv, conv.in_channels):
                conv_class: type = type(conv)
                conv.__class__ = _subsampled(conv_class)
        elif type(conv) is nn.ConvTranspose2d and _is_at_risk(conv, conv.out_channels):
            conv.__class__ = PlainLayoutConvTranspose2d


def _is_at_risk(conv: nn.Conv2d | nn.ConvTranspose2d, channels: int) -> bool:
    """`channels` are those of the larger map."""
    is_strided_1x1 = conv.kernel_size == (1, 1) and max(conv.stride) > 1 and conv.padding in ((0, 0), "valid")
    return is_strided_1x1 and channels // conv.groups < _FEWEST_SAFE_CHANNELS


@cache
def _subsampled(conv_class: type) -> type:
    if conv_class is nn.Conv2d:
        return SubsampledConv2d
    return type(f"Subsampled{conv_class.__name__}", (SubsampledConv2d, conv_class), {})
