"""From rows of the question table to what MAC takes."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

import numpy as np
import torch
from msgspec import Meta

from colorfast.benchmarks.data.clevr.feature_store import FeatureStore, open_features
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.scenarios.clevr.table import QuestionTable
from colorfast.devices import to_device
from colorfast.models import Questions
from colorfast.models.backbone import compared_weights
from colorfast.models.features import FeatureExtractor
from colorfast.settings import setting

_IMAGES_FOR_STATISTICS = 256


@dataclass(kw_only=True, eq=False)
class FeatureSettings:
    backbone: str = setting("resnet101", "The frozen ResNet whose `layer3` gives the image features.")
    weights: str = setting(
        "pretrained", "The backbone's: `pretrained`, `random`, or the path of a file.", compared_as=compared_weights
    )
    image_size: Annotated[int, Meta(ge=16, le=1024)] = setting(224, "Side of the square that an image becomes.")

    def features(
        self, source: Source, table: QuestionTable, device: torch.device, progress: bool
    ) -> list[FeatureStore]:
        extract = FeatureExtractor(self.backbone, self.weights, device)
        return [
            open_features(source, images, digest, extract, self.image_size, progress=progress)
            for images, digest in zip(table.image_sets, table.image_digests, strict=True)
        ]


class QuestionInputs:
    """Gathers a batch, with each image in it once."""

    def __init__(self, table: QuestionTable, features: list[FeatureStore]) -> None:
        self.table, self.features = table, features
        height, width, channels = features[0].maps.shape[1:]
        self.feature_shape = (channels, height, width)
        self.statistics: np.ndarray | None = None

    def standardise_by(self, rows: np.ndarray) -> None:
        """From now on, give each channel mean 0 and variance about 1 over a sample of these rows' images."""
        images = np.unique(self.table.image[rows])
        stride = ceil(len(images) / _IMAGES_FOR_STATISTICS)
        sample = self._maps(images[::stride])
        mean, variance = sample.mean(axis=(0, 1, 2), dtype=float), sample.var(axis=(0, 1, 2), dtype=float)
        # The floor keeps a channel that is silent in the sample from blowing up elsewhere.
        deviation = np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
        self.statistics = np.stack([mean, deviation]).astype(np.float32)

    def __call__(self, rows: np.ndarray, device: torch.device) -> Questions:
        images, image_of = np.unique(self.table.image[rows], return_inverse=True)
        words = self.table.words[rows]
        lengths = np.count_nonzero(words, axis=1)
        return Questions(
            features=as_features(self._maps(images), self.statistics, device),
            words=to_device(words[:, : lengths.max()].astype(np.int64), device),
            image_of=torch.from_numpy(image_of),
            lengths=torch.from_numpy(lengths),
        )

    def _maps(self, images: np.ndarray) -> np.ndarray:
        """`images` must be sorted."""
        firsts = self.table.first_images
        by_split = np.split(images, np.searchsorted(images, firsts[1:-1]))
        parts = zip(self.features, by_split, firsts, strict=False)
        return np.concatenate([store.maps[indices - first] for store, indices, first in parts])


def as_features(maps: np.ndarray, statistics: np.ndarray | None, device: torch.device) -> torch.Tensor:
    """From stored maps [images, height, width, channels] to [images, channels, height, width]."""
    features = to_device(maps, device).float()
    if statistics is not None:
        mean, deviation = to_device(statistics, device)
        features = features.sub_(mean).div_(deviation)
    return features.permute(0, 3, 1, 2)


def shuffle_in_groups(images: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """A random order of questions, given each one's image, in which up to `size` about an image come together."""
    order = random.permutation(len(images))
    order = order[np.argsort(images[order], kind="stable")]  # by image, and at random within each
    rank_in_image = np.arange(len(order)) - np.searchsorted(images[order], images[order])
    group = np.cumsum(rank_in_image % size == 0) - 1
    return order[np.argsort(random.permutation(group[-1] + 1)[group], kind="stable")]
