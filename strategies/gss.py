from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from colorfast.settings import Positive, setting
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.er import ER


class GSS(ER):
    """Greedy gradient-based sample selection: replay from a memory whose gradients point different ways.

    An example's score is c = 1 + the largest cosine between its gradient and those of a few stored batches
    (Aljundi et al., 2019). Once the memory is full, only a batch that scores under 1 is considered. Each of its
    examples draws a stored one with odds in proportion to the scores C, and replaces it with odds C to c.
    """

    comparisons: Positive = setting(5, "Stored batches whose gradients an example's is compared with.")

    has_uneven_steps = True

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.scores: list[float] = []  # one for each of the memory's rows

    def remember(self, trainer: Trainer, rows: np.ndarray) -> None:
        memory = trainer.memory
        if not memory.capacity:
            return
        if trainer.in_first_phase:  # too long to select from
            memory.add(rows)
            references = self._references(trainer)
            self.scores = [self._score(trainer, [row], references) for row in memory.rows]
            return
        references, free = self._references(trainer), memory.capacity - len(memory)
        for row in rows[:free].tolist():
            self.scores.append(self._score(trainer, [row], references))
            memory.rows.append(row)
        if len(rows := rows[free:]) and self._score(trainer, rows, references) < 1:
            for row in rows.tolist():
                score, odds = self._score(trainer, [row], references), np.array(self.scores) + 1e-12
                slot = self.random.choice(len(odds), p=odds / odds.sum())
                if self.random.random() < odds[slot] / (odds[slot] + score):
                    memory.rows[slot], self.scores[slot] = row, score

    def _references(self, trainer: Trainer) -> list[Tensor]:
        size = trainer.train_mb_size
        stored = self.random.permutation(trainer.memory.rows)[: self.comparisons * size]
        return [_direction(trainer, stored[start : start + size]) for start in range(0, len(stored), size)]

    def _score(self, trainer: Trainer, rows: Sequence[int] | np.ndarray, references: list[Tensor]) -> float:
        direction = _direction(trainer, rows)
        return max(0.0, 1 + max((float(direction @ other) for other in references), default=0.0))


def _direction(trainer: Trainer, rows: Sequence[int] | np.ndarray) -> Tensor:
    with trainer.as_tested():
        gradient = trainer.gradient_on(trainer.fetch(rows, augment=False), list(trainer.trainable().values()))
    return normalize(torch.cat([part.flatten() for part in gradient]), dim=0)
