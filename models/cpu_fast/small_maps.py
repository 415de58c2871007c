"""3x3 convolutions of very small maps, as one matrix product for each of the filter's nine taps.

Small images leave a ResNet's last stages with maps of 1 to 4 pixels a side. There most of a convolution's products
are with padding, and torch's CPU kernels spend longer reordering the weights than using them.
"""

from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from colorfast.models.flops import counted_as_direct

_MOST_PIXELS = 16
_FEWEST_CHANNELS = 64


class SmallMapConv2d(nn.Conv2d):
    """A 3x3 convolution with a padding of 1 that takes the short cut where it is faster."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.shape[-2] * x.shape[-1] <= _MOST_PIXELS:
            return counted_as_direct(partial(convolve_by_taps, bias=self.bias, stride=self.stride[0]), x, self.weight)
        return super().forward(x)


def use_small_maps(network: nn.Module) -> None:
    """Switch over the convolutions that can gain, in place. Their parameters and names stay as they are."""
    for conv in network.modules():
        if type(conv) is nn.Conv2d and min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS:
            geometry = (conv.kernel_size, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
            if geometry == ((3, 3), (1, 1), (1, 1), 1, "zeros") and conv.stride[0] == conv.stride[1]:
                conv.__class__ = SmallMapConv2d


def convolve_by_taps(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """conv2d(x, weight, bias, stride, padding=1). With channels-last weights, each tap is a view."""
    x = x.permute(0, 2, 3, 1)
    by_tap = weight.permute(0, 2, 3, 1).flatten(1, 2)  # [outputs, 9, inputs]
    # A map of one pixel needs only the centre, and joining eight gradients of zero to that one is slow.
    taps = {4: by_tap[:, 4]} if x.shape[1:3] == (1, 1) else by_tap.unbind(1)
    y = _times(x[:, ::stride, ::stride], taps[4]).clone(memory_format=torch.contiguous_format)  # it meets no padding
    for index, (down, across) in enumerate(product((-1, 0, 1), repeat=2)):
        (rows, from_rows), (columns, from_columns) = (
            _overlap(x.shape[1], down, stride),
            _overlap(x.shape[2], across, stride),
        )
        if index != 4 and (inputs := x[:, from_rows, from_columns]).numel():
            y[:, rows, columns] += _times(inputs, taps[index])
    return (y if bias is None else y + bias).permute(0, 3, 1, 2)


def _times(x: Tensor, tap: Tensor) -> Tensor:
    # With the tap on the left, its gradient comes out in the tap's own layout.
    return (tap @ x.flatten(0, 2).T).T.unflatten(0, x.shape[:3])


def _overlap(size: int, offset: int, stride: int) -> tuple[slice, slice]:
    """The outputs i whose input i * stride + offset is not padding, and those inputs."""
    first, end = int(offset < 0), (size - 1 - max(offset, 0)) // stride + 1
    return slice(first, end), slice(first * stride + offset, max(0, (end - 1) * stride + offset + 1), stride)
