from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from colorfast.settings import Positive, Strength, setting
from colorfast.strategies.core.base import MemoryStrategy
from colorfast.strategies.core.trainer import Trainer


class DERpp(MemoryStrategy):
    """Dark experience replay: replay labels, and the logits that each example had when it was stored.

    With two independent draws from the memory (Buzzega et al., 2020):

        loss = CE(stream) + alpha mean (logits - stored logits)^2 + beta CE(replayed)
    """

    der_alpha: Strength = setting(0.1, "Weight of the stored logits.")
    der_beta: Strength = setting(0.5, "Weight of the stored labels.")
    replay_size: Positive | None = setting(None, "Examples in each draw; None means batch_size.", shared=True)

    search: ClassVar = {"der_alpha": (0.01, 1.0), "der_beta": (0.1, 2.0)}

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        self.logits: dict[int, Tensor] = {}
        self._was_updated = False  # a skipped step has no logits

    def before_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if not len(trainer.memory):
            return
        if len(self.logits) < len(trainer.memory):
            self._add_missing_logits(trainer)
        first, second = (trainer.memory.sample(self.replay_size or trainer.train_mb_size) for _ in range(2))
        x, y, _ = trainer.fetch(np.concatenate([first, second]))
        on_first, on_second = trainer.model(x).chunk(2)
        trainer.loss += self.der_alpha * mse_loss(on_first, torch.stack([self.logits[row] for row in first.tolist()]))
        trainer.loss += self.der_beta * cross_entropy(on_second, y[len(first) :])

    def after_update(self, trainer: Trainer, **kwargs: Any) -> None:
        self._was_updated = True

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        # As arrays: a Python loop over a large memory would take longer than a small network's step.
        stored = np.fromiter(trainer.memory.rows, int, len(trainer.memory))
        with_logits = np.fromiter(self.logits, int, len(self.logits))
        for row in with_logits[np.isin(with_logits, stored, invert=True, kind="table")].tolist():
            del self.logits[row]
        if self._was_updated:
            rows = trainer.mb_rows[: len(trainer.mb_output)]
            for index in np.flatnonzero(np.isin(rows, stored, kind="table")):
                self.logits.setdefault(int(rows[index]), trainer.mb_output[index].detach().clone())
        self._was_updated = False

    @torch.no_grad()
    def _add_missing_logits(self, trainer: Trainer) -> None:
        """Examples of a first phase, or of a skipped step, get the logits that they have now."""
        with trainer.as_tested():
            for rows, (x, _, _) in trainer.batches([row for row in trainer.memory.rows if row not in self.logits]):
                self.logits.update(zip(rows.tolist(), trainer.model(x), strict=True))
