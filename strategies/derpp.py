from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from colorfast.settings import Positive, Strength, setting
from colorfast.strategies.core.base import MemoryStrategy
from colorfast.strategies.core.memory import ByRow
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
        self.logits: ByRow[Tensor] = ByRow()
        self._lacks_logits = len(trainer.first_phase_rows) > 0
        self._was_updated = False  # a skipped step has no logits

    def before_backward(self, trainer: Trainer, **kwargs: Any) -> None:
        if not len(trainer.memory):
            return
        if self._lacks_logits or len(self.logits) < len(trainer.memory):
            self._add_missing_logits(trainer)
        first, second = (trainer.memory.sample(self.replay_size or trainer.train_mb_size) for _ in range(2))
        x, y, _ = trainer.fetch(np.concatenate([first, second]))
        on_first, on_second = trainer.model(x).chunk(2)
        trainer.loss += self.der_alpha * mse_loss(on_first, torch.stack([self.logits[row] for row in first.tolist()]))
        trainer.loss += self.der_beta * cross_entropy(on_second, y[len(first) :])

    def after_update(self, trainer: Trainer, **kwargs: Any) -> None:
        self._was_updated = True

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if not self._was_updated:
            self._lacks_logits = True
        elif trainer.position.epoch == 0:  # when the memory is offered these rows
            for row, logits in zip(trainer.mb_rows.tolist(), trainer.mb_output.detach(), strict=False):
                self.logits[row] = logits.clone()
        self.logits.drop_unstored(trainer.memory)
        self._was_updated = False

    @torch.no_grad()
    def _add_missing_logits(self, trainer: Trainer) -> None:
        """Examples of a first phase, or of a skipped step, get the logits that they have now."""
        self._lacks_logits = False
        with trainer.as_tested():
            for rows, (x, _, _) in trainer.batches([row for row in trainer.memory.rows if row not in self.logits]):
                self.logits.update(zip(rows.tolist(), trainer.model(x), strict=True))
