"""One independent random stream per purpose, so that no draw shifts another."""

from collections.abc import Callable
from zlib import crc32

import numpy as np

Shuffle = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([crc32(purpose.encode()), seed])


def torch_seed(seed: int, purpose: str) -> int:
    return int(generator(seed, purpose).integers(2**63))


def permute(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.permutation(rows)
