from collections.abc import Callable
from typing import ClassVar

import numpy as np

from colorfast.strategies.core.base import Strategy


class Offline(Strategy):
    """Several passes over everything, a first phase included, shuffled: the upper bound."""

    privileges = ("whole stream",)
    defaults: ClassVar = {"epochs": 5}

    def arrange(
        self, experiences: list[np.ndarray], earlier: np.ndarray, shuffle: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        # Sorted first, so that the bound is the same however the stream was ordered.
        return [shuffle(np.sort(np.concatenate([earlier, *experiences])))]
