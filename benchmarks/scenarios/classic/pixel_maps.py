"""Permutations and rotations as maps of pixels, so that every task is computed from one stored copy of the images.

A map holds, for each pixel of the result, the index of the pixel that it shows. One past the last index means black.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from colorfast.devices import to_device


def rotation_map(degrees: float, height: int, width: int) -> np.ndarray:
    """Counter-clockwise about the centre, taking the nearest pixel, as Pillow and torchvision do by default."""
    indices = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    return np.asarray(indices.rotate(degrees, Image.Resampling.NEAREST, fillcolor=height * width), np.int64).ravel()


def mapped_images(pixels: np.ndarray, maps: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    """Row `task * len(pixels) + image` is that image under `maps[task]`, in [0, 1]."""
    tasks, images = np.divmod(rows, len(pixels))
    size = maps.shape[1]
    padded = np.zeros((len(rows), size + 1), np.uint8)
    padded[:, :size] = pixels[images].reshape(len(rows), size)
    mapped = np.empty((len(rows), size), np.uint8)
    for task in set(tasks.tolist()):
        in_task = tasks == task
        mapped[in_task] = padded[in_task].take(maps[task], axis=1)
    return to_device(mapped.reshape(len(rows), *pixels.shape[1:]), device) / 255
