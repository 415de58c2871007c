from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from colorfast.strategies.base import Strategy


class Offline(Strategy):
    """Several passes over the whole stream, shuffled: the upper bound."""

    privileges = ("whole stream",)
    defaults: ClassVar[Mapping[str, object]] = {"epochs": 5}

    def arrange(self, experiences: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
        # Sorted first, so that the bound is the same however the stream was ordered.
        return [random.permutation(np.sort(np.concatenate(experiences)))]
