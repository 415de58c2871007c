"""Which colours an image holds, and a network that is advised by a linear classifier of that."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from colorfast.errors import UserError

_SIDE = 32  # images are averaged down to this, so the cost does not depend on image_size
_BINS = 7  # along each of three axes
_FOCUS = 0.22  # the standard deviation of a pixel's weight around the centre, in sides
_SHARPNESS = 3  # how much the bins crowd toward grey, where most named colours lie close together
WIDTH = 2 * _BINS**3


def colour_histogram(images: Tensor) -> Tensor:
    """[N, WIDTH] for RGB images in [0, 1]: soft counts over lightness, red-green and yellow-blue, and their roots."""
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise UserError(f"A colour histogram needs images, and the inputs are {list(images.shape)}. Use another strategy.")
    red, green, blue = adaptive_avg_pool2d(images, _SIDE).expand(-1, 3, -1, -1).flatten(2).unbind(1)
    chroma = (_SHARPNESS * torch.stack([red - green, (red + green) / 2 - blue])).tanh()
    axes = torch.cat([(red + green + blue)[None] / 3, (1 + chroma) / 2])  # [3, N, pixels], in [0, 1]
    distance = (_BINS - 1) * axes[..., None] - torch.arange(_BINS, device=images.device)
    first, second, third = (-2 * distance.square()).softmax(dim=-1)  # a Gaussian, half a bin wide

    offsets = (torch.arange(_SIDE, dtype=images.dtype, device=images.device) + 0.5) / _SIDE - 0.5
    along = (-0.5 * (offsets / _FOCUS).square()).softmax(dim=0)
    weights = along.outer(along).view(-1, 1)
    counts = ((first[..., None] * second[..., None, :]).flatten(2).mT @ (third * weights)).flatten(1)
    # The roots show a colour that covers little. Scaled so, both parts vary about as much.
    return torch.cat([counts, counts.sqrt() / 3], dim=1)


class Advised(nn.Module):
    """The sum of a network's logits and a linear function of the image's colour histogram."""

    weight: Tensor
    bias: Tensor

    def __init__(self, network: nn.Module, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("weight", weight)  # [WIDTH, classes]
        self.register_buffer("bias", bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images) + colour_histogram(images) @ self.weight + self.bias
