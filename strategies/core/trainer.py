"""The one training loop: Avalanche's supervised template, fed a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from avalanche.core import BasePlugin
from avalanche.logging import BaseLogger
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.seeding import Shuffle, generator, permute
from colorfast.settings import Positive, Rate, setting
from colorfast.strategies.core.base import MemoryStrategy, Strategy
from colorfast.strategies.core.memory import Reservoir
from colorfast.strategies.core.optimizer import Adam

_STEPS_BETWEEN_CHECKS = 200


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Adam on the cross-entropy loss."""

    lr: Rate = setting(5e-5, "Adam's learning rate.")
    batch_size: Positive = setting(32, "Stream examples in a step. A batch never spans two experiences.")
    epochs: Positive = setting(1, "Passes over each experience; in a scenario with a first phase, over that.")
    clip: Rate | None = setting(None, "Limit each element of the gradient to this size, just before the step.")


class Table(Protocol):
    """A scenario's examples, by row."""

    @property
    def labels(self) -> np.ndarray: ...
    @property
    def groups(self) -> np.ndarray: ...
    def batch(self, rows: np.ndarray, device: torch.device) -> list[Any]: ...


class Position(NamedTuple):
    experience: int = 0
    epoch: int = 0
    step: int = 0  # steps finished in this epoch


class Trainer(SupervisedTemplate):
    """Trains on a scenario's `train_stream`, in the scenario's order. docs/strategy-api.md lists what it offers.

    With `first_phase_rows`, experience 0 has been trained already: plugins see it begin and end, with no steps.
    """

    def __init__(
        self,
        *,
        model: nn.Module,
        examples: Table,
        settings: TrainerSettings,
        plugins: Sequence[BasePlugin],
        seed: int,
        device: torch.device,
        shuffle: Shuffle = permute,
        first_phase_rows: np.ndarray | None = None,
    ) -> None:
        model.to(device)
        super().__init__(
            model=model,
            optimizer=Adam(model.parameters(), settings.lr, fused=True),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=settings.batch_size,
            train_epochs=settings.epochs,
            device=device,
            plugins=list(plugins),
            evaluator=EvaluationPlugin(loggers=BaseLogger()),  # silent: the harness does the measuring
        )
        self.make_optimizer()  # now, or Avalanche would do it at the first experience and wipe any loaded state
        self.examples = examples
        self.shuffle = shuffle
        self.clip = settings.clip
        self.seed = seed
        self.first_phase_rows = np.empty(0, int) if first_phase_rows is None else first_phase_rows
        self.strategies = list(plugins)  # without the plugins that Avalanche and the harness add
        for plugin in plugins:
            if isinstance(plugin, Strategy):
                plugin.random = generator(seed, f"strategy {type(plugin).__name__}")
        readers = [plugin for plugin in plugins if isinstance(plugin, MemoryStrategy)]
        self.reservoir = Reservoir(max((plugin.memory for plugin in readers), default=0), seed)
        self._keeper = max(readers, key=lambda plugin: has_own_memory_policy(type(plugin)), default=None)
        self.mb_rows = np.empty(0, int)  # the stream's rows in this step, without any replayed
        self.examples_trained = 0  # stream examples, counted again in each pass
        self.position = Position()
        self._all_finite = torch.ones((), dtype=torch.bool, device=device)
        self.start = Position()  # a resumed run skips what comes before this

    @property
    def memory(self) -> Reservoir:
        if self._keeper is None:
            raise UserError("The strategy reads a memory that it has not asked for. Derive it from MemoryStrategy.")
        return self.reservoir

    @property
    def experience_rows(self) -> np.ndarray:
        """The rows of the current experience. Until it has ended, some have not arrived."""
        return self.first_phase_rows if self.in_first_phase else self.dataloader.rows

    @property
    def in_first_phase(self) -> bool:
        return len(self.first_phase_rows) > 0 and self.position.experience == 0

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def fetch(self, rows: Sequence[int] | np.ndarray) -> list[Any]:
        """The batch [x, y, t] of these rows, on the device."""
        return self.examples.batch(np.asarray(rows), self.device)

    def batches(self, rows: Sequence[int] | np.ndarray) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Many rows, `batch_size` at a time: each part and its batch."""
        for start in range(0, len(rows), self.train_mb_size):
            part = np.asarray(rows[start : start + self.train_mb_size])
            yield part, self.fetch(part)

    def replay(self, count: int | None = None) -> list[Any]:
        """A batch from the memory: `count` examples, by default `batch_size`, or all it holds."""
        return self.fetch(self.memory.sample(count or self.train_mb_size))

    def gradient_on(self, batch: list[Any], parameters: Sequence[Tensor]) -> Sequence[Tensor]:
        """The loss's gradient on another batch. It leaves `.grad` and BatchNorm's statistics as they were."""
        buffers = dict(self.model.named_buffers())
        kept = {name: buffer.clone() for name, buffer in buffers.items()}
        loss = self._criterion(self.model(batch[0]), batch[1])
        gradient = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for name, buffer in buffers.items():
            buffer.data.copy_(kept[name])  # through .data, or autograd would disown the step's own graph
        return gradient

    def look_ahead(self, gradient: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Copies of the named parameters after the step that the optimiser would take on this gradient."""
        parameters = dict(self.model.named_parameters())
        ahead: dict[str, Tensor] = {name: deepcopy(parameters[name]) for name in gradient}
        for name, copy in ahead.items():
            copy.grad = gradient[name].clamp(-self.clip, self.clip) if self.clip else gradient[name]
        groups = [group | {"params": []} for group in self.optimizer.param_groups]
        originals = {parameters[name]: copy for name, copy in ahead.items()}
        for own, group in zip(groups, self.optimizer.param_groups, strict=True):
            own["params"] += [originals[parameter] for parameter in group["params"] if parameter in originals]
        optimizer = type(self.optimizer)(groups)
        for parameter, copy in originals.items():
            optimizer.state[copy] = deepcopy(self.optimizer.state.get(parameter, {}))
        optimizer.step()
        return ahead

    @contextmanager
    def as_tested(self) -> Iterator[None]:
        """For a while, no dropout and no batch statistics. Gradients still work."""
        # cuDNN differentiates a recurrent layer only in training mode.
        training = [module for module in self.model.modules() if module.training and not isinstance(module, nn.RNNBase)]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def tested_model(self) -> nn.Module:
        model = self.model
        for plugin in self.strategies:
            if isinstance(plugin, Strategy):
                model = plugin.tested_model(model)
        return model

    def check_losses(self) -> None:
        """It waits for the device, so a GPU is asked only now and then, and before anything is saved."""
        if not self._all_finite:
            raise UserError(
                f"The loss became NaN or infinite within {self.examples_trained + len(self.mb_rows):,} examples, "
                "so the run has no result. Lower the learning rate."
            )

    def make_train_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = _Batches(self, self.adapted_dataset)

    def train_dataset_adaptation(self, **kwargs: Any) -> None:
        super().train_dataset_adaptation(**kwargs)
        self._stream_dataset = self.adapted_dataset

    def backward(self) -> None:
        if self.loss.requires_grad:  # it does not for a strategy that only gathers statistics
            super().backward()

    def _train_exp(self, *args: Any, **kwargs: Any) -> None:
        if not self.in_first_phase:
            super()._train_exp(*args, **kwargs)
        elif self._keeper:
            self._keeper.remember(self, self.experience_rows)

    def _before_training_exp(self, **kwargs: Any) -> None:
        self.position = Position(self.experience.current_experience, epoch=-1)
        super()._before_training_exp(**kwargs)
        if not isinstance(self.dataloader, _Batches) or self.adapted_dataset is not self._stream_dataset:
            raise UserError(
                "A plugin replaced the trainer's loader or data set, which would break the stream's order and counts. "
                "Have it change `trainer.mbatch` in `before_training_iteration` instead."
            )

    def _before_training_epoch(self, **kwargs: Any) -> None:
        self.position = self.position._replace(epoch=self.position.epoch + 1, step=0)
        super()._before_training_epoch(**kwargs)

    def _before_update(self, **kwargs: Any) -> None:
        self._all_finite &= self.loss.isfinite().all()
        if self._all_finite.is_cpu or self.clock.train_iterations % _STEPS_BETWEEN_CHECKS == _STEPS_BETWEEN_CHECKS - 1:
            self.check_losses()
        super()._before_update(**kwargs)
        if self.clip and self.loss.requires_grad:
            nn.utils.clip_grad_value_(self.model.parameters(), self.clip)

    def _after_update(self, **kwargs: Any) -> None:
        if self._keeper and self.position.epoch == 0:  # an example arrives once, however many passes follow
            self._keeper.remember(self, self.mb_rows)
        self.examples_trained += len(self.mb_rows)
        self.position = self.position._replace(step=self.position.step + 1)
        super()._after_update(**kwargs)


def has_own_memory_policy(kind: type) -> bool:
    return issubclass(kind, MemoryStrategy) and kind.remember is not MemoryStrategy.remember


@dataclass
class _Batches:
    """An experience's batches: in the stream's order on the first pass, reshuffled on later ones."""

    trainer: Trainer
    dataset: Any

    @cached_property
    def rows(self) -> np.ndarray:
        return np.array(list(self.dataset.rows))

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.trainer.train_mb_size)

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
                yield trainer.fetch(trainer.mb_rows)
