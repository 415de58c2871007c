from collections import Counter
from typing import Any, Literal

import numpy as np

from colorfast.settings import setting
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class Balanced(ER):
    """Replay from a reservoir that gives every class an equal share, as far as it has examples.

    When the memory is full, an example of a class that has never held the most slots takes one from a class that
    does. Otherwise it replaces one of its own class with probability stored / arrived (Chrysakis and Moens, 2020).
    """

    balance: Literal["label", "group"] = setting("label", "By colour or answer, or by object or type of question.")

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.privileges = ["object identity in training"] if self.balance == "group" else []
        self.arrived: Counter[int] = Counter()
        self.slots: dict[int, list[int]] = {}  # each class's places in the memory
        self.full: set[int] = set()

    def remember(self, trainer: Trainer, rows: np.ndarray) -> None:
        memory = trainer.memory
        if not memory.capacity:
            return
        classes = trainer.examples.labels if self.balance == "label" else trainer.examples.groups
        for row, row_class in zip(rows.tolist(), classes[rows].tolist(), strict=True):
            self.arrived[row_class] += 1
            slots = self.slots.setdefault(row_class, [])
            if len(memory) < memory.capacity:
                slots.append(len(memory))
                memory.rows.append(row)
                continue
            if row_class not in self.full:
                most = max(map(len, self.slots.values()))
                largest = [other for other, other_slots in self.slots.items() if len(other_slots) == most]
                self.full.update(largest)
            if row_class not in self.full:
                donor_slots = self.slots[int(self.random.choice(largest))]
                slots.append(donor_slots.pop(self.random.integers(len(donor_slots))))
                memory.rows[slots[-1]] = row
            elif (draw := self.random.integers(self.arrived[row_class])) < len(slots):
                memory.rows[slots[draw]] = row
