"""3x3 convolutions with fewer multiplications: Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of 4x4 outputs of a filter g, over 6x6 inputs d, is  A [(G g) * (B d)],  which takes 36 products instead of 144.
It is an identity, so only the rounding differs. A CPU already runs the direct form near its arithmetic limit, so fewer
products is the only way to gain.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import conv2d

from colorfast.models.cpu_fast.row_sums import RowSums
from colorfast.models.cpu_fast.small_maps import SmallMapConv2d, use_small_maps
from colorfast.models.flops import counted_as_direct

# For each side of a tile, where its polynomials are evaluated, besides infinity. These nodes keep the rounding lowest.
_NODES = {4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 5: (0, 1, -1, 1 / 2, -1 / 2, 3)}
_TILES_AT_ONCE = 512  # more would leave the cache
_FEWEST_PIXELS = 256  # in a batch, to repay the filters' transform
_SMALLEST_SIDE = 4


class WinogradConv2d(SmallMapConv2d):
    """A 3x3 convolution of stride 1 that takes the short cut where it is faster."""

    final_filters: dict[int, Tensor] | None = None  # a copy made for inference keeps its transforms, by side of tile

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        pays = x.ndim == 4 and min(height, width) >= _SMALLEST_SIDE and len(x) * height * width >= _FEWEST_PIXELS
        if not (pays and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        return counted_as_direct(self._convolve, x, self.weight)

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.final_filters is None:
            return convolve(x, weight, self.bias)
        tiling = _tiling(*x.shape[2:])
        if tiling.side not in self.final_filters:
            self.final_filters[tiling.side] = tiling.transform_filters(weight)
        return tiling.convolve(x, self.final_filters[tiling.side], self.bias)


def use_winograd(network: nn.Module) -> None:
    """Switch over the convolutions that can gain, in place. Their parameters and names stay as they are."""
    use_small_maps(network)
    for conv in network.modules():
        if type(conv) is SmallMapConv2d and conv.stride == (1, 1):
            conv.__class__ = WinogradConv2d


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """conv2d(x, weight, bias, padding=1), in float32."""
    return _Convolve.apply(x, weight, bias)


class _Convolve(torch.autograd.Function):
    """Autograd would keep B d and G g for the backward pass, which are several times the size of d and g."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        tiling = _tiling(*x.shape[2:])
        # Detached, as the result is a view, which a following in-place ReLU may not otherwise change.
        return tiling.convolve(x, tiling.transform_filters(weight), bias).detach()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        context.save_for_backward(*inputs[:2])
        context.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (dy,), needed = context.saved_tensors, gradients, context.needs_input_grad
        return *_tiling(*x.shape[2:]).gradients(x, weight, dy, *needed[:2]), dy.sum((0, 2, 3)) if needed[2] else None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensor:
        (x, weight), (dx, dweight, dbias) = context.saved_tensors, tangents
        return convolve(dx, weight, dbias) + convolve(x, dweight, None)


class _Tiling:
    """The three transforms for maps of one size."""

    def __init__(self, height: int, width: int) -> None:
        self.height, self.width = height, width
        tiles = {side: (-(-height // side), -(-width // side)) for side in _NODES}
        self.side = min(_NODES, key=lambda side: np.prod(tiles[side]) * (side + 2) ** 2)
        (down, across), span = tiles[self.side], self.side + 2
        self.tiles, self.points = down * across, span**2
        self.images_at_once = -(-_TILES_AT_ONCE // self.tiles)

        # Down the map and then across it. The order that this leaves is regrouped, to put a tile's points together.
        (b_down, a_down), (b_across, a_across) = self._along(height), self._along(width)
        by_tile = np.arange(self.tiles * self.points).reshape(down, span, across, span).swapaxes(1, 2).ravel()
        rows, columns = sparse.eye_array(down * span), sparse.eye_array(width)
        b = [sparse.kron(b_down, columns, "csr"), sparse.kron(rows, b_across, "csr")[by_tile]]
        a = [sparse.kron(rows, a_across, "csr")[:, by_tile], sparse.kron(a_down, columns, "csr")]
        self.b, self.a, self.b_transposed, self.a_transposed = (
            [RowSums(matrix, self.images_at_once) for matrix in steps]
            for steps in (b, a, [step.T for step in b[::-1]], [step.T for step in a[::-1]])
        )
        self.g = np.kron(self._evaluation(3), self._evaluation(3))
        # What A turns into a tile of ones, so that a bias can be added with the products.
        self.ones = np.linalg.pinv(np.kron(*[self._evaluation(self.side).T] * 2)).sum(axis=1)

    def transform_filters(self, weight: Tensor) -> Tensor:
        """G g: [O, C, 3, 3] -> [points, O, C]."""
        outputs, channels = weight.shape[:2]
        g, _ = _filter_transforms(self, outputs)
        return g(weight.permute(0, 2, 3, 1).reshape(1, -1, channels)).view(self.points, outputs, channels)

    def convolve(self, x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        if bias is not None:
            bias = torch.outer(bias.new_tensor(self.ones), bias).flatten()
        parts = (self._to_points(part, self.b) for part in x.split(self.images_at_once))
        return self._join([self._from_points(_multiply(part, filters, bias), self.a) for part in parts])

    def gradients(
        self, x: Tensor, weight: Tensor, dy: Tensor, for_x: bool, for_weight: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """`convolve` backwards, with each matrix transposed."""
        filters = self.transform_filters(weight).mT if for_x else None
        dx, dfilters = [], None
        for part, dpart in zip(x.split(self.images_at_once), dy.split(self.images_at_once), strict=True):
            dproducts = self._to_points(dpart, self.a_transposed)
            if filters is not None:
                dx.append(self._from_points(_multiply(dproducts, filters, None), self.b_transposed))
            if for_weight:
                left, right = dproducts.permute(1, 2, 0), self._to_points(part, self.b).transpose(0, 1)
                dfilters = left @ right if dfilters is None else dfilters.baddbmm_(left, right)
        dweight = None
        if dfilters is not None:
            outputs, channels = weight.shape[:2]
            _, g_transposed = _filter_transforms(self, outputs)
            dweight = g_transposed(dfilters.view(1, -1, channels)).view(outputs, 3, 3, channels).permute(0, 3, 1, 2)
        return self._join(dx) if for_x else None, dweight

    def _to_points(self, maps: Tensor, steps: list[RowSums]) -> Tensor:
        """[N, C, height, width] -> [N * tiles, points, C]."""
        return steps[1](steps[0](maps.permute(0, 2, 3, 1).flatten(1, 2))).view(-1, self.points, maps.shape[1])

    def _from_points(self, values: Tensor, steps: list[RowSums]) -> Tensor:
        """[N * tiles, points, C] -> [N, height * width, C]."""
        return steps[1](steps[0](values.reshape(-1, self.tiles * self.points, values.shape[2])))

    def _join(self, parts: list[Tensor]) -> Tensor:
        whole = torch.cat(parts) if len(parts) > 1 else parts[0]
        return whole.unflatten(1, (self.height, self.width)).permute(0, 3, 1, 2)

    def _evaluation(self, terms: int) -> np.ndarray:
        """[side + 2, terms]: from a polynomial's coefficients to its values at the nodes."""
        return np.vstack([np.vander(_NODES[self.side], terms, increasing=True), np.eye(terms)[-1]])

    def _along(self, size: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        """B and A for a whole row or column. They also do the padding, and cut and join the tiles."""
        tiles, span = -(-size // self.side), self.side + 2
        one = np.linalg.inv(self._evaluation(span)).T
        b = np.zeros((tiles, span, tiles * self.side + 2))
        for tile in range(tiles):
            b[tile, :, tile * self.side :][:, :span] = np.where(np.isclose(one, 0), 0, one)
        a = np.kron(np.eye(tiles), self._evaluation(self.side).T)
        return sparse.csr_array(b[:, :, 1 : size + 1].reshape(-1, size)), sparse.csr_array(a[:size])


def _multiply(values: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """One matrix product at each point: [tiles, points, C] by [points, O, C] -> [tiles, points, O]."""
    (tiles, points, channels), outputs = values.shape, filters.shape[1]
    # A convolution would spend longer reordering the filters than using them, and on one thread torch has a slow one.
    if tiles < channels or torch.get_num_threads() == 1:
        products = (values.transpose(0, 1) @ filters.mT).transpose(0, 1)
        return products if bias is None else products + bias.view(points, outputs)
    # Otherwise it is the faster, as its kernels suit every maker's processors. Both factors are channels-last.
    line, grouped = values.view(1, 1, tiles, -1), filters.reshape(-1, 1, 1, channels)
    products = conv2d(line.permute(0, 3, 1, 2), grouped.permute(0, 3, 1, 2), bias, groups=points)
    return products.permute(0, 2, 3, 1).reshape(tiles, points, outputs)


_tiling = lru_cache(16)(_Tiling)


@lru_cache(32)
def _filter_transforms(tiling: _Tiling, outputs: int) -> tuple[RowSums, RowSums]:
    """G for every output channel, from rows [O, 9] to rows [points, O], and its transpose."""
    by_point = np.arange(outputs * tiling.points).reshape(outputs, -1).T.ravel()
    g = sparse.kron(sparse.eye_array(outputs), sparse.csr_array(tiling.g), "csr")[by_point]
    return RowSums(g), RowSums(g.T)
