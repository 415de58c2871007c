"""3x3 convolutions with fewer multiplications: Winograd's minimal filtering F(7, 3), along rows.

Seven outputs of a 3-tap filter g over nine inputs d are  A [(G g) * (B d)],  which takes 9 products instead
of 21. It is an identity, so only the rounding differs, and autograd goes through it. A CPU already runs
the direct form near its arithmetic limit, so fewer products is the only way to gain.
"""

from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from colorfast.models.small_maps import SmallMapConv2d, use_small_maps

_OUTPUTS, _POINTS = 7, 9
# Where the polynomials are evaluated, besides infinity. Small powers of two keep the rounding low.
_NODES = (1, -1, 0, 2, -2, 0.5, -0.5, 4)

# Where it was measured to pay: for each width of map, the fewest images that repay the filters' transform.
# Wider maps, and fewer channels, spend on B and A what they save in products.
_FEWEST_IMAGES = {7: 24, 14: 6, 28: 2}


class WinogradConv2d(SmallMapConv2d):
    """A 3x3 convolution of stride 1 that takes the short cut where it is faster."""

    weights_are_final = False  # set on copies made for inference, which then transform their filters once

    def forward(self, x: Tensor) -> Tensor:
        pays = len(x) >= _FEWEST_IMAGES.get(x.shape[-1], np.inf) and x.is_cpu
        if not pays or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        filters = self._final_filters if self.weights_are_final else transform_filters(self.weight)
        return convolve(x, filters, self.bias)

    @cached_property
    def _final_filters(self) -> Tensor:
        return transform_filters(self.weight)


def use_winograd(network: nn.Module) -> None:
    """Switch over the convolutions that can gain, in place. Their parameters and names stay as they are."""
    use_small_maps(network)
    for conv in network.modules():
        if type(conv) is SmallMapConv2d and conv.stride == (1, 1):
            conv.__class__ = WinogradConv2d


def transform_filters(weight: Tensor) -> Tensor:
    """G g: [O, C, 3 rows, 3 columns] -> [9 * O, C, 1, 3 rows]."""
    at_points = weight.new_tensor(_evaluation(3)) @ weight.permute(3, 0, 2, 1).reshape(3, -1)
    # Exactly the strides of channels-last: torch's convolution misreads others on a dimension of size 1.
    return at_points.view(-1, 1, 3, weight.shape[1]).permute(0, 3, 1, 2)


def convolve(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """conv2d(x, weight, bias, padding=1), given the weight's transform, for a width that is a multiple of 7."""
    images, channels, height, width = x.shape
    tiles, rows = width // _OUTPUTS, images * height

    # B d: [rows, width, C] -> [rows, tiles * 9, C]
    b = x.new_tensor(_row_transform(width)).expand(rows, -1, -1)
    d = b.bmm(x.permute(0, 2, 3, 1).reshape(rows, width, channels))

    # At each point the products are a convolution down the image, so all nine are one grouped convolution.
    # An image's tiles lie in one line, where the row below is `tiles` places on. Lines as short as
    # a single tile's run faster as the rows of one picture than as a batch.
    lines = (1, images) if tiles == 1 else (images, 1)
    products = conv2d(
        d.view(*lines, height * tiles, _POINTS * channels).permute(0, 3, 1, 2),
        filters,
        # A's first column is all ones, so what is added at the first point reaches every output.
        None if bias is None else pad(bias, (0, len(filters) - len(bias))),
        padding=(0, tiles),
        dilation=(1, tiles),
        groups=_POINTS,
    )

    # A: [rows * tiles, 9, O] -> [rows * tiles, 7, O]
    a = x.new_tensor(_evaluation(_OUTPUTS).T.copy()).expand(rows * tiles, -1, -1)
    y = a.bmm(products.permute(0, 2, 3, 1).reshape(rows * tiles, _POINTS, -1))
    return y.view(images, height, width, -1).permute(0, 3, 1, 2)


@cache
def _evaluation(terms: int) -> np.ndarray:
    """[9, terms]: from a polynomial's coefficients to its values at the nodes."""
    return np.vstack([np.vander(_NODES, terms, increasing=True), np.eye(terms)[-1]])


@cache
def _row_transform(width: int) -> np.ndarray:
    """B for a whole row, [tiles * 9, width], which also does the padding and cuts the overlapping tiles."""
    b = np.zeros((width // _OUTPUTS, _POINTS, width + 2))
    for tile, start in enumerate(range(0, width, _OUTPUTS)):
        b[tile, :, start : start + _POINTS] = np.linalg.inv(_evaluation(_POINTS)).T
    return b[:, :, 1:-1].reshape(-1, width)
