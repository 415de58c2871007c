"""The replay memory."""

from collections.abc import Iterable

import numpy as np

from colorfast.seeding import generator

_STORED_FOR_EACH_STALE = 128
_SLOTS_AT_ONCE = 512


class Reservoir:
    """At every moment, a uniform sample of at most `capacity` of the rows added so far (Algorithm R).

    It holds row numbers: the examples are in the scenario's store already.
    """

    def __init__(self, capacity: int, seed: int) -> None:
        self.capacity = capacity
        self.rows: list[int] = []
        self.arrived = 0
        self.largest_draw = 0
        self._slots: dict[int, int] = {}  # by the number of an arrival
        # Two generators, so that what is kept does not depend on how a strategy reads it.
        self._keeping = generator(seed, "reservoir")
        self._reading = generator(seed, "replay")

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, rows: Iterable[int]) -> None:
        if not self.capacity:
            return
        for row in rows.tolist() if isinstance(rows, np.ndarray) else map(int, rows):
            self.arrived += 1
            if len(self.rows) < self.capacity:
                self.rows.append(row)
            elif (slot := self._draw_slot()) < self.capacity:
                self.rows[slot] = row

    def _draw_slot(self) -> int:
        """Uniform below `arrived`. NumPy draws many as quickly as one, and they are the same numbers."""
        if self.arrived not in self._slots:
            arrivals = np.arange(self.arrived, self.arrived + _SLOTS_AT_ONCE)
            self._slots = dict(zip(arrivals.tolist(), self._keeping.integers(arrivals).tolist(), strict=True))
        return self._slots[self.arrived]

    def sample(self, count: int) -> np.ndarray:
        """`count` different rows, drawn afresh, or all of them if there are fewer."""
        self.largest_draw = max(self.largest_draw, count)
        slots = self._reading.choice(len(self), min(count, len(self)), replace=False)
        return np.array([self.rows[slot] for slot in slots.tolist()], dtype=int)


class ByRow[Value](dict[int, Value]):
    """What a strategy keeps beside each stored example."""

    def drop_unstored(self, memory: Reservoir) -> None:
        """Only once enough have gathered, so that a step's cost does not grow with the memory."""
        if len(self) > len(memory) + len(memory) // _STORED_FOR_EACH_STALE:
            for row in self.keys() - memory.rows:
                del self[row]
