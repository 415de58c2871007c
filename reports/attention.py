"""How strongly to mark what a model attended to."""

from io import BytesIO

import numpy as np
from PIL import Image

_FULL = 4  # times an even share


def emphasis(attention: list[float] | list[list[float]]) -> np.ndarray:
    """From 0 at an even share or less, to 1. So attention that is spread evenly marks nothing."""
    weights = np.array(attention)
    times_even = weights * weights.size / max(weights.sum(), 1e-9)
    full = min(_FULL, max(weights.size, 2))
    return np.clip((times_even - 1) / (full - 1), 0, 1)


def veil(attention: list[list[float]]) -> bytes:
    """A PNG that darkens a picture except where the attention is."""
    darkness = (160 * (1 - emphasis(attention))).astype(np.uint8)
    Image.fromarray(np.dstack([np.zeros_like(darkness), darkness])).save(png := BytesIO(), "PNG")
    return png.getvalue()
