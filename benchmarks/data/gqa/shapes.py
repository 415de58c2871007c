"""The outlines and surface patterns of the built-in world's objects, on the square [-1, 1] x [-1, 1]."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw


def _radial(corners: int, *radii: float) -> np.ndarray:
    """A polygon whose corners, as complex numbers, cycle through `radii`."""
    return np.resize(radii or 1, corners) * np.exp(2j * np.pi * (np.arange(corners) / corners - 0.25))


def _mirrored(*right_half: complex) -> np.ndarray:
    half = np.array(right_half)
    return np.concatenate([half, -half[::-1].conj()])


SHAPES = {
    "ball": _radial(32),
    "diamond": _radial(4),
    "pentagon": _radial(5),
    "hexagon": _radial(6),
    "star": _radial(10, 1, 0.6),
    "sun": _radial(24, 1, 0.7),
    "gear": _radial(32, 1, 1, 0.75, 0.75),
    "flower": _radial(30, 1, 0.9, 0.55, 0.55, 0.9),
    "block": _mirrored(0.9 - 0.9j, 0.9 + 0.9j),
    "tent": _mirrored(0.1 - 1j, 1 + 1j),
    "bucket": _mirrored(1 - 1j, 0.55 + 1j),
    "house": _mirrored(-1j, 1 - 0.1j, 0.75 - 0.1j, 0.75 + 1j),
    "arrow": _mirrored(0.45 - 1j, 0.45, 1, 1j),
    "shield": _mirrored(-0.8j, 0.9 - 1j, 0.9 + 0.2j, 1j),
    "bottle": _mirrored(0.3 - 1j, 0.3 - 0.45j, 0.8 - 0.15j, 0.8 + 1j),
    "shirt": _mirrored(0.35 - 1j, 1 - 0.6j, 1 - 0.1j, 0.6 - 0.25j, 0.6 + 1j),
    "table": _mirrored(1 - 0.9j, 1 + 1j, 0.5 + 1j, 0.5 + 0.1j),
    "spool": _mirrored(1 - 1j, 0.35, 1 + 1j),
    "crown": _mirrored(-1j, 0.45 - 0.2j, 1 - 1j, 0.85 + 0.9j),
    "heart": _mirrored(-0.55j, 0.45 - 1j, 1 - 0.6j, 0.9 + 0.05j, 1j),
}

# Each covers at most a third of the square, so that the labelled colour stays the main one.
PATTERNS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "plain": lambda x, y: np.zeros_like(x, bool),
    "striped": lambda x, y: y * 2.5 % 1 < 0.28,
    "barred": lambda x, y: x * 2.5 % 1 < 0.28,
    "slashed": lambda x, y: (x + y) * 1.5 % 1 < 0.28,
    "dotted": lambda x, y: np.hypot(x * 2 % 1 - 0.5, y * 2 % 1 - 0.5) < 0.28,
    "gridded": lambda x, y: (x * 1.5 % 1 < 0.14) | (y * 1.5 % 1 < 0.14),
    "ringed": lambda x, y: np.hypot(x, y) * 2.5 % 1 > 0.72,
    "belted": lambda x, y: abs(y) < 0.18,
    "crossed": lambda x, y: abs(abs(x) - abs(y)) < 0.12,
    "buttoned": lambda x, y: np.hypot(x, y) < 0.36,
}


def shape_mask(shape: str, width: int, height: int, tilt: float) -> Image.Image:
    corners = (SHAPES[shape] * np.exp(1j * tilt) + 1 + 1j) / 2
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).polygon([(corner.real * width, corner.imag * height) for corner in corners], fill=255)
    return mask


def pattern_mask(pattern: str, width: int, height: int) -> np.ndarray:
    return PATTERNS[pattern](*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
