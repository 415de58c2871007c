"""The one training loop: Avalanche's supervised template, fed a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.core import SupervisedPlugin
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.seeding import Shuffle, generator, permute
from colorfast.settings import Positive, Rate, setting
from colorfast.strategies.base import MemoryStrategy
from colorfast.strategies.memory import Reservoir

Fetch = Callable[[np.ndarray, torch.device], list[Any]]  # rows -> [x, y, t]


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Adam on the cross-entropy loss."""

    lr: Rate = setting(5e-5, "Adam's learning rate.")
    batch_size: Positive = setting(32, "Stream examples in a step. A batch never spans two experiences.")
    epochs: Positive = setting(1, "Passes over each experience; in a scenario with a first phase, over that.")
    clip: Rate | None = setting(None, "Limit each element of the gradient to this size, just before the step.")


class Position(NamedTuple):
    experience: int = 0
    epoch: int = 0
    step: int = 0  # steps finished in this epoch


class Trainer(SupervisedTemplate):
    """Trains on a scenario's `train_stream`, in the scenario's order.

    Beyond Avalanche's attributes, a strategy may use `memory`, `replay`, `gradient_on` and `mb_rows`.
    """

    def __init__(
        self,
        *,
        model: nn.Module,
        fetch: Fetch,
        settings: TrainerSettings,
        plugins: Sequence[SupervisedPlugin],
        seed: int,
        device: torch.device,
        shuffle: Shuffle = permute,
    ) -> None:
        model.to(device)
        super().__init__(
            model=model,
            optimizer=torch.optim.Adam(model.parameters(), settings.lr, fused=True),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=settings.batch_size,
            train_epochs=settings.epochs,
            device=device,
            plugins=list(plugins),
            evaluator=EvaluationPlugin(loggers=BaseLogger()),  # silent: the harness does the measuring
        )
        self.make_optimizer()  # now, or Avalanche would do it at the first experience and wipe any loaded state
        self.fetch = fetch
        self.shuffle = shuffle
        self.clip = settings.clip
        self.seed = seed
        capacities = [plugin.memory for plugin in plugins if isinstance(plugin, MemoryStrategy)]
        self.memory = Reservoir(max(capacities, default=0), seed)
        self.mb_rows = np.empty(0, int)  # the stream's rows in this step, without any replayed
        self.examples_trained = 0  # stream examples, counted again in each pass
        self.position = Position()
        self.start = Position()  # a resumed run skips what comes before this

    def replay(self, count: int | None = None) -> list[Any]:
        """A batch [x, y, t] from the memory: `count` examples, by default `batch_size`, or all it holds."""
        return self.fetch(self.memory.sample(count or self.train_mb_size), self.device)

    def gradient_on(self, batch: list[Any], parameters: Sequence[Tensor]) -> Sequence[Tensor]:
        """The loss's gradient on another batch. It leaves `.grad` and BatchNorm's statistics as they were."""
        buffers = dict(self.model.named_buffers())
        kept = {name: buffer.clone() for name, buffer in buffers.items()}
        loss = self._criterion(self.model(batch[0]), batch[1])
        gradient = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for name, buffer in buffers.items():
            buffer.copy_(kept[name])
        return gradient

    def make_train_dataloader(self, **kwargs: Any) -> None:
        rows = np.array(list(self.adapted_dataset.rows))
        self.dataloader = _Batches(self, rows)

    def _before_training_exp(self, **kwargs: Any) -> None:
        self.position = Position(self.experience.current_experience, epoch=-1)
        super()._before_training_exp(**kwargs)
        if not isinstance(self.dataloader, _Batches):
            raise UserError(
                "A plugin replaced the trainer's loader, which would break the stream's order and counts. "
                "Have it extend `trainer.mbatch` in `before_training_iteration` instead."
            )

    def _before_training_epoch(self, **kwargs: Any) -> None:
        self.position = self.position._replace(epoch=self.position.epoch + 1, step=0)
        super()._before_training_epoch(**kwargs)

    def _before_update(self, **kwargs: Any) -> None:
        if not self.loss.isfinite():
            raise UserError(
                f"The loss became {self.loss.item()} after {self.examples_trained:,} examples, "
                "so the run has no result. Lower the learning rate."
            )
        super()._before_update(**kwargs)
        if self.clip:
            nn.utils.clip_grad_value_(self.model.parameters(), self.clip)

    def _after_update(self, **kwargs: Any) -> None:
        if self.position.epoch == 0:  # an example arrives once, however many passes follow
            self.memory.add(self.mb_rows)
        self.examples_trained += len(self.mb_rows)
        self.position = self.position._replace(step=self.position.step + 1)
        super()._after_update(**kwargs)


@dataclass
class _Batches:
    """An experience's batches: in the stream's order on the first pass, reshuffled on later ones."""

    trainer: Trainer
    rows: np.ndarray

    def __len__(self) -> int:
        return -(-len(self.rows) // self.trainer.train_mb_size)

    def __iter__(self) -> Iterator[list[Any]]:
        trainer, size = self.trainer, self.trainer.train_mb_size
        experience, epoch, _ = trainer.position
        rows = self.rows
        if epoch > 0:
            rows = trainer.shuffle(rows, generator(trainer.seed, f"experience {experience}, pass {epoch}"))
        for step in range(len(self)):
            if Position(experience, epoch, step) >= trainer.start:
                trainer.position = Position(experience, epoch, step)
                trainer.mb_rows = rows[step * size : (step + 1) * size]
                yield trainer.fetch(trainer.mb_rows, trainer.device)
