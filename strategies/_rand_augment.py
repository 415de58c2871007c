"""RandAugment (Cubuk et al., 2020) for whole batches, with torchvision's operations and strengths.

torchvision's own class takes one image at a time, waits for a GPU, and cannot leave out the operations on colours.
"""

from collections.abc import Callable, Mapping
from math import cos, radians, sin

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample
from torchvision.transforms.v2 import functional

from colorfast.devices import to_device

Operation = Callable[[Tensor, float], Tensor]  # the number is the strength, from -1 to 1
MOST_MAGNITUDE = 30
_MOST_SHIFT = 2 * 150 / 331  # where an image's side is 2


def _warp(images: Tensor, matrix: list[list[float]]) -> Tensor:
    """The border is a reflection, so that it adds no new colour."""
    theta = to_device(torch.tensor([matrix], dtype=images.dtype), images.device)
    grid = affine_grid(theta.expand(len(images), 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, mode="nearest", padding_mode="reflection", align_corners=False)


def _rotate(images: Tensor, strength: float) -> Tensor:
    angle, aspect = radians(30 * strength), images.shape[2] / images.shape[3]
    return _warp(images, [[cos(angle), -sin(angle) * aspect, 0], [sin(angle) / aspect, cos(angle), 0]])


def _sharpen(images: Tensor, strength: float) -> Tensor:
    """Move away from a blur that weighs a pixel 5 and each neighbour 1, or toward it."""
    blurred = (9 * avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False) + 4 * images) / 13
    return blurred.lerp(images, 1 + 0.9 * strength).clamp(0, 1)


KEEPING_COLOURS: dict[str, Operation] = {
    "identity": lambda images, strength: images,
    "shear x": lambda images, strength: _warp(images, [[1, 0.3 * strength, 0], [0, 1, 0]]),
    "shear y": lambda images, strength: _warp(images, [[1, 0, 0], [0.3 * strength, 1, 0]]),
    "translate x": lambda images, strength: _warp(images, [[1, 0, _MOST_SHIFT * strength], [0, 1, 0]]),
    "translate y": lambda images, strength: _warp(images, [[1, 0, 0], [0, 1, _MOST_SHIFT * strength]]),
    "rotate": _rotate,
    "sharpness": _sharpen,
}
CHANGING_COLOURS: dict[str, Operation] = {
    "brightness": lambda images, strength: functional.adjust_brightness(images, 1 + 0.9 * strength),
    "saturation": lambda images, strength: functional.adjust_saturation(images, 1 + 0.9 * strength),
    "contrast": lambda images, strength: functional.adjust_contrast(images, 1 + 0.9 * strength),
    "posterize": lambda images, strength: functional.posterize(images, 8 - round(4 * abs(strength))),
    "solarize": lambda images, strength: functional.solarize(images, 1 - abs(strength)),
    "autocontrast": lambda images, strength: functional.autocontrast(images),
    "equalize": lambda images, strength: functional.equalize(images),
}


def rand_augment(
    images: Tensor, operations: Mapping[str, Operation], magnitude: int, random: np.random.Generator
) -> Tensor:
    """Each image after one operation, drawn for it alone, in a random direction."""
    strength = magnitude / MOST_MAGNITUDE
    choices = [(operation, sign * strength) for operation in operations.values() for sign in (-1, 1)]
    drawn = random.integers(len(choices), size=len(images))
    result = torch.empty_like(images)
    for choice in np.unique(drawn):
        operation, signed_strength = choices[choice]
        chosen = to_device(np.flatnonzero(drawn == choice), images.device)
        result[chosen] = operation(images[chosen], signed_strength)
    return result
