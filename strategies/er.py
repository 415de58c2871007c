from typing import Any

import torch

from colorfast.settings import Positive, setting
from colorfast.strategies.core.base import MemoryStrategy
from colorfast.strategies.core.trainer import Trainer


class ER(MemoryStrategy):
    """Experience replay: attach a batch from the reservoir to every stream batch.

    The loss is the mean over the joined batch.
    """

    replay_size: Positive | None = setting(None, "Examples replayed in a step; None means batch_size.", shared=True)

    def before_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        if len(trainer.memory):
            trainer.mbatch = [torch.cat(pair) for pair in zip(trainer.mbatch, self.replayed(trainer), strict=True)]

    def replayed(self, trainer: Trainer) -> list[Any]:
        return trainer.replay(self.replay_size)
