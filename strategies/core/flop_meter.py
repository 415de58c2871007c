"""The FLOPs of a whole training. Counting slows a step, so one that is like a counted step is billed the same."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch

from colorfast.models.flops import FlopCount
from colorfast.seeding import generator

type Counting = Literal["sampled", "exact", "none"]

# Step n is counted again with the chance pace / n. What a user's code does in a step is not known in advance.
_PACE_FOR_OURS, _PACE_FOR_USERS = 2, 100


class FlopMeter:
    def __init__(self, counting: Counting, plugins: Sequence[Any]) -> None:
        self.is_on = counting != "none"
        self.total = 0
        self._is_ours = all(type(plugin).__module__.startswith("colorfast.") for plugin in plugins)
        self._is_exact = counting == "exact" or any(getattr(plugin, "has_uneven_steps", False) for plugin in plugins)
        self._latest: dict[Hashable, int] = {}  # by kind of step
        self._steps = 0
        self._random = generator(0, "counted steps")

    @contextmanager
    def counting(self) -> Iterator[None]:
        if not self.is_on:
            yield
            return
        with torch.compiler.set_stance("force_eager"), FlopCount() as count:
            yield
        self.total += count.total

    def passes_over(self, kind: Hashable) -> bool:
        """Whether the coming step need not be counted. If so, it is billed now."""
        if not self.is_on:
            return True
        self._steps += 1
        pace = _PACE_FOR_OURS if self._is_ours else _PACE_FOR_USERS
        if self._is_exact or kind not in self._latest or self._random.random() * self._steps < pace:
            return False
        self.total += self._latest[kind]
        return True

    @contextmanager
    def counting_step(self, kind: Hashable) -> Iterator[None]:
        before = self.total
        with self.counting():
            yield
        flops = self.total - before
        self._is_exact |= not self._is_ours and self._latest.get(kind, flops) != flops
        self._latest[kind] = flops
