"""From a picture and a question to what a trained MAC takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from PIL import Image

from colorfast.benchmarks.data.clevr.reader import tokenise
from colorfast.benchmarks.scenarios.clevr.inputs import as_features
from colorfast.benchmarks.scenarios.clevr.table import word_numbers
from colorfast.errors import UserError
from colorfast.models.backbone import compared_weights
from colorfast.models.features import FeatureExtractor
from colorfast.models.questions import Questions


@dataclass(frozen=True, kw_only=True, eq=False)
class QuestionReader:
    backbone: str
    weights: str
    compared_weights: object
    image_size: int
    vocabulary: Sequence[str]
    statistics: np.ndarray | None
    takes_question: ClassVar[bool] = True

    def __call__(self, pictures: Sequence[Image.Image], question: str, device: torch.device) -> Questions:
        self.check_weights(self.weights)
        words = word_numbers(tokenise(question), self.vocabulary)
        if not words:
            raise UserError(f"The question {question!r} has no words. Ask one such as 'What color is the cube?'.")
        size = (self.image_size, self.image_size)
        pixels = np.stack([np.asarray(picture.resize(size, Image.Resampling.BILINEAR)) for picture in pictures])
        maps = _extractor(self.backbone, self.weights, self.compared_weights, device)(pixels)
        return Questions(
            features=as_features(maps, self.statistics, device),
            words=torch.tensor([words] * len(pictures), device=device),
            image_of=torch.arange(len(pictures)),
            lengths=torch.full((len(pictures),), len(words)),
        )

    def check_weights(self, weights: str) -> None:
        if compared_weights(weights) != self.compared_weights:
            raise UserError(f"The backbone's weights, {weights}, are not those of the run. Restore that file.")


@cache
def _extractor(backbone: str, weights: str, content: object, device: torch.device) -> FeatureExtractor:
    return FeatureExtractor(backbone, weights, device)
