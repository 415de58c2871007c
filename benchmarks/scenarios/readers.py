"""From a picture that a user brings to the input that a trained model expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from colorfast.benchmarks.data.store import STANDARD_SIDE, Crop
from colorfast.benchmarks.scenarios.examples import is_picture
from colorfast.devices import to_device


class Reader(Protocol):
    """It is saved with a run, so it must hold none of the data."""

    takes_question: ClassVar[bool]

    def __call__(self, pictures: Sequence[Image.Image], question: str, device: torch.device) -> Any: ...


@dataclass(frozen=True)
class PictureReader:
    """Resizes as a prepared store does, and scales to [0, 1]."""

    shape: tuple[int, ...]  # of one input
    takes_question: ClassVar[bool] = False

    @classmethod
    def like(cls, sample: Any) -> PictureReader | None:
        """None unless these inputs are pictures that have not been normalised."""
        is_plain = (
            isinstance(sample, Tensor) and is_picture(sample.shape[1:]) and 0 <= sample.min() <= sample.max() <= 1
        )
        return cls(tuple(sample.shape[1:])) if is_plain else None

    def __call__(self, pictures: Sequence[Image.Image], question: str, device: torch.device) -> Tensor:
        channels, height, width = (1, *self.shape)[-3:]
        pixels = []
        for picture in pictures:
            stored = Crop.capped((), picture, max(STANDARD_SIDE, height, width)).image
            resized = stored.resize((width, height), Image.Resampling.BILINEAR)
            pixels.append(np.atleast_3d(np.asarray(resized.convert("RGB" if channels == 3 else "L"))))
        images = to_device(np.stack(pixels), device).permute(0, 3, 1, 2) / 255
        return images.reshape(len(pictures), *self.shape).contiguous()
