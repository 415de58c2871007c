"""MNIST or CIFAR in memory, whichever files it came from."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Self

import numpy as np


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassicImages:
    """The training images, then the test images."""

    pixels: np.ndarray  # uint8 [images, channels, height, width]
    labels: np.ndarray
    label_names: list[str]
    train_count: int
    is_official: bool  # whether the official checksums vouch for every file
    fingerprint: str

    @classmethod
    def from_parts(
        cls, pixels: list[np.ndarray], labels: list[np.ndarray], label_names: list[str], *, is_official: bool
    ) -> Self:
        """`pixels` and `labels` each hold the training part and the test part."""
        all_pixels = np.ascontiguousarray(np.concatenate(pixels))
        all_labels = np.concatenate(labels).astype("<i8")
        digest = sha256(repr((all_pixels.shape, len(labels[0]), label_names)).encode())
        digest.update(all_pixels.data)
        digest.update(all_labels.data)
        return cls(
            pixels=all_pixels,
            labels=all_labels,
            label_names=label_names,
            train_count=len(labels[0]),
            is_official=is_official,
            fingerprint=digest.hexdigest()[:16],
        )

    def ids(self, images: np.ndarray) -> list[str]:
        """Each image's part, and its place in that part from 0."""
        count = self.train_count
        return [f"train/{image}" if image < count else f"test/{image - count}" for image in images.tolist()]
