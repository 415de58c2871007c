"""The one training loop: Avalanche's supervised template, in a form that can go on from between any two steps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from math import isfinite
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from avalanche.core import BasePlugin
from avalanche.logging import BaseLogger
from avalanche.models import avalanche_forward
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn
from torch.utils.data import DataLoader

from colorfast.errors import Diverged
from colorfast.models.last_layer import with_features
from colorfast.models.lone_examples import tolerating_lone_examples
from colorfast.runtime import RandomState
from colorfast.seeding import Shuffle, generator, permute
from colorfast.strategies.core.augmentation import augmented, transform_names
from colorfast.strategies.core.base import MemoryStrategy, Strategy, overrides
from colorfast.strategies.core.effects import EffectWatch
from colorfast.strategies.core.flop_meter import Counting, FlopMeter
from colorfast.strategies.core.memory import Reservoir
from colorfast.strategies.core.optimizer import follow_model
from colorfast.strategies.core.recipe import TrainerSettings

_STEPS_BETWEEN_CHECKS = 200
_BOUNDARY_HOOKS = ("before_training_exp", "after_training_exp")


class Table(Protocol):
    """A scenario's examples, by row."""

    @property
    def labels(self) -> np.ndarray: ...
    @property
    def groups(self) -> np.ndarray: ...
    @property
    def label_names(self) -> Sequence[str]: ...
    def batch(self, rows: np.ndarray, device: torch.device) -> list[Any]: ...


class Position(NamedTuple):
    experience: int = 0
    epoch: int = 0
    step: int = 0  # batches finished in this epoch


class Observer:
    """Is told how training advances, after all the plugins. It is no part of the trainer's state."""

    def training_began(self) -> None: ...
    def step_ended(self) -> None: ...
    def experience_ended(self) -> None: ...


class Loop(SupervisedTemplate):
    """Trains on a scenario's `train_stream`, in the scenario's order.

    With `first_phase_rows`, experience 0 has been trained already: plugins see it begin and end, with no steps.
    """

    dataloader: Any
    mbatch: Any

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
        count_flops: Counting = "none",
    ) -> None:
        model.to(device)
        super().__init__(
            model=model,
            optimizer=settings.make_optimizer(model.parameters()),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=settings.batch_size,
            train_epochs=settings.epochs,
            device=device,
            plugins=list(plugins),
            evaluator=EvaluationPlugin(loggers=BaseLogger()),
        )
        self.plugins = [*plugins, self.clock]  # without Avalanche's evaluation: the harness does the testing
        self.optimized_param_id = dict(model.named_parameters())
        self.strategies = list(plugins)
        self.observers: list[Observer] = []
        self.effects = EffectWatch(plugins)
        self.flops = FlopMeter(count_flops, plugins)
        self.examples = examples
        self.settings = settings
        self.shuffle = shuffle
        self.clip = settings.clip
        self.seed = seed
        self.first_phase_rows = np.empty(0, int) if first_phase_rows is None else first_phase_rows

        readers = [plugin for plugin in plugins if isinstance(plugin, MemoryStrategy)]
        self.reservoir = Reservoir(max((plugin.memory for plugin in readers), default=0), seed)
        self._memory_keeper = max(readers, key=lambda plugin: overrides(type(plugin), "remember"), default=None)
        self._loss_keeper = next((plugin for plugin in plugins if overrides(type(plugin), "stream_loss")), None)
        self._needs_features = any(getattr(plugin, "needs_features", False) for plugin in plugins)
        self._sees_boundaries = any(overrides(type(plugin), hook) for plugin in plugins for hook in _BOUNDARY_HOOKS)
        self._transforms = transform_names(settings.augment)
        self._stream_augmentation = generator(seed, "stream augmentation")

        self.stream_rows: list[np.ndarray] = []  # for each experience
        self.position = Position()
        self.mb_rows = np.empty(0, int)  # the stream's rows in this step, without any replayed
        self.mb_features: Tensor | None = None
        self.update = 0  # steps already taken on this batch
        self.examples_trained = 0  # stream examples, counted again in each pass
        self.examples_in_epoch = 0  # those before this step's
        self.is_in_epoch = False
        self.has_replaced_loader = False
        self.has_repeated_steps = False
        self._epoch_rows = self.mb_rows
        self._experience_sizes = np.empty(0, int)
        self._stream_loader: _StreamLoader | None = None
        self._loader_random_state: RandomState | None = None
        self._is_skipped = False
        self._repeats = 0
        self._all_finite: Tensor | bool = True

    @property
    def in_first_phase(self) -> bool:
        return len(self.first_phase_rows) > 0 and self.position.experience == 0

    @property
    def experience_rows(self) -> np.ndarray:
        """The rows of the current experience. Until it has ended, some have not arrived."""
        return self.stream_rows[self.position.experience].copy()

    @property
    def total_steps(self) -> int:
        """The steps that the whole stream will take, unless a strategy skips or repeats some."""
        return self._steps_before(len(self.stream_rows))

    def skip_step(self) -> None:
        """Leave out what is left of this step, up to `after_training_iteration`. The weights are not updated."""
        self._is_skipped = True

    def repeat_step(self) -> None:
        """After this step, take one more on the same stream examples."""
        self._repeats += 1

    def train(self, experiences: Iterable[Any], **kwargs: Any) -> None:
        """Train on the whole stream. A trainer whose state was restored goes on after its last step."""
        stream = list(experiences)
        if not self.is_in_epoch:
            self.stream_rows = [np.array(list(experience.dataset.rows)) for experience in stream]
            self._experience_sizes = np.array([len(rows) for rows in self.stream_rows])
            self.is_training = True
            self.model.train()
            self._call_hooks_between_steps("before_training")
            for observer in self.observers:
                observer.training_began()
        for index in range(self.position.experience, len(stream)):
            if not self.is_in_epoch:
                self._begin_experience(stream[index], index)
            if not self.in_first_phase:
                self._train_epochs()
            elif self._memory_keeper:
                with self.flops.counting():
                    self._memory_keeper.remember(self, self.experience_rows)
            self._stop_training = False  # it ends one experience. Avalanche would carry it into the next
            self._call_hooks_between_steps("after_training_exp")
            for observer in self.observers:
                observer.experience_ended()
        self._call_hooks_between_steps("after_training")

    def make_optimizer(self, reset_optimizer_state: bool = False, **kwargs: Any) -> None:
        """Train the parameters that the model has gained. It is called at the start of each experience."""
        parameters = dict(self.model.named_parameters())
        follow_model(self.optimizer, parameters, self.optimized_param_id)
        self.optimized_param_id = parameters
        if reset_optimizer_state:
            self.optimizer.state.clear()

    def forward(self) -> Tensor:
        def logits() -> Tensor:
            with tolerating_lone_examples(self.model) if len(self.mb_y) == 1 else nullcontext():
                return avalanche_forward(self.model, self.mb_x, self.mb_task_id)

        if not self._needs_features:
            return logits()
        output, self.mb_features = with_features(self.model, logits)
        return output

    def criterion(self) -> Tensor:
        return self._loss_keeper.stream_loss(self) if self._loss_keeper else super().criterion()

    def backward(self) -> None:
        if self.loss.requires_grad:  # it does not for a strategy that only gathers statistics
            super().backward()

    def check_losses(self) -> None:
        """It waits for the device, so a GPU is asked only now and then, and before anything is saved."""
        if not self._all_finite:
            raise Diverged(
                f"The loss became NaN or infinite within {self.examples_trained + len(self.mb_rows):,} examples, "
                "so the run has no result. Lower the learning rate, or the strength of any penalty."
            )

    def _call_hooks(self, name: str) -> None:
        for plugin in self.plugins:
            if hook := getattr(plugin, name, None):
                if self.effects.without_effect:
                    self.effects.call(plugin, name, hook, self)
                else:
                    hook(self)

    def _call_hooks_between_steps(self, name: str) -> None:
        with self.flops.counting():
            self._call_hooks(name)

    def _begin_experience(self, experience: Any, index: int) -> None:
        self.experience = experience
        self.position = Position(index)
        self.examples_in_epoch = 0
        if not all(isinstance(plugin, Strategy) for plugin in self.strategies):
            self.model.train()  # Avalanche's plugins leave eval mode on, and count on a `train` call per experience
        self._call_hooks_between_steps("before_train_dataset_adaptation")
        self.train_dataset_adaptation()
        stream_dataset = self.adapted_dataset
        self._call_hooks_between_steps("after_train_dataset_adaptation")
        self._stream_loader = _StreamLoader(self)
        if self.adapted_dataset is stream_dataset:
            self.dataloader = self._stream_loader
        else:
            self.dataloader = DataLoader(self.adapted_dataset, self.train_mb_size, shuffle=True)
        self.check_model_and_optimizer()
        self._call_hooks_between_steps("before_training_exp")

    def _train_epochs(self) -> None:
        epoch = self.position.epoch
        while self.is_in_epoch or (epoch < self.train_epochs and not self._stop_training):
            if not self.is_in_epoch:
                self.position = Position(self.position.experience, epoch)
                self.examples_in_epoch = 0
                self._call_hooks_between_steps("before_training_epoch")
                if self._stop_training:
                    return
                self._epoch_rows = self._rows_in_order(epoch)
                self.is_in_epoch = True
            if self.dataloader is self._stream_loader:
                self._train_on_stream()
            else:
                self._train_on_replaced_loader()
            self.is_in_epoch = False
            self._call_hooks_between_steps("after_training_epoch")
            epoch += 1

    def _rows_in_order(self, epoch: int) -> np.ndarray:
        """The stream's order on the first pass, and reshuffled on later ones."""
        if epoch == 0:
            return self.experience_rows
        random = generator(self.seed, f"experience {self.position.experience}, pass {epoch}")
        return self.shuffle(self.experience_rows, random)

    def _train_on_stream(self) -> None:
        while self.examples_in_epoch < len(self._epoch_rows) and not self._stop_training:
            self.mb_rows = self._epoch_rows[self.examples_in_epoch : self.examples_in_epoch + self.train_mb_size]
            self._train_on_batch(None)

    def _train_on_replaced_loader(self) -> None:
        """Such a loader does not say which rows it yields, so each batch counts for an equal share of the stream."""
        self.has_replaced_loader = True
        if self.position.step == 0:
            self._loader_random_state = RandomState.now(self.device)
            batches = iter(self.dataloader)
        else:  # resuming: the loader draws its order again, and passes over the batches that are done
            assert self._loader_random_state
            random_state = RandomState.now(self.device)
            self._loader_random_state.restore(self.device)
            batches = iter(self.dataloader)
            for _ in islice(batches, self.position.step):
                pass
            random_state.restore(self.device)
        count = len(self.dataloader) if hasattr(self.dataloader, "__len__") else len(_StreamLoader(self))
        while not self._stop_training and (batch := next(batches, None)) is not None:
            end = len(self._epoch_rows) * (self.position.step + 1) // max(count, 1)
            self.mb_rows = self._epoch_rows[self.examples_in_epoch : end]
            self._train_on_batch([part.to(self.device) for part in batch])

    def _train_on_batch(self, loaded: list[Any] | None) -> None:
        kind = self._kind_of_step(len(loaded[1]) if loaded else 0)
        with nullcontext() if self.flops.passes_over(kind) else self.flops.counting_step(kind):
            self._take_steps(loaded)
        self.examples_in_epoch += len(self.mb_rows)
        for observer in self.observers:
            observer.step_ended()

    def _kind_of_step(self, loaded_examples: int) -> tuple[int, ...]:
        """Equal for steps that should take the same work."""
        stored, largest_draw = len(self.reservoir), self.reservoir.largest_draw
        replayed = -1 if stored > largest_draw > 0 else stored
        experience = self.position.experience if self._sees_boundaries else 0
        is_first_pass, is_first_step = self.position.epoch == 0, self.examples_trained == 0
        return len(self.mb_rows), loaded_examples, replayed, experience, is_first_pass, is_first_step

    def _take_steps(self, loaded: list[Any] | None) -> None:
        self.update, self._repeats = 0, self.settings.updates_per_batch - 1
        # An example is offered to the memory once, however many passes follow, and after the last step on it.
        keeper = self._memory_keeper if self.position.epoch == 0 else None
        while True:
            # Read afresh for each step, because a hook may change the batch in place.
            if loaded is None:
                x, *others = self.examples.batch(self.mb_rows, self.device)
            else:
                x, *others = (part.clone() for part in loaded)
            self.mbatch = [augmented(x, self._transforms, self._stream_augmentation), *others]
            self._is_skipped = False
            is_scheduled = self.settings.schedule != "constant" or self.settings.warmup
            with self._scheduled_lr() if is_scheduled else nullcontext():
                self._take_step()
            if keeper and (not self._repeats or self._stop_training):
                keeper.remember(self, self.mb_rows)
                keeper = None
            if self.update == 0:
                self.examples_trained += len(self.mb_rows)
                self.position = self.position._replace(step=self.position.step + 1)
            if not self._is_skipped:
                self._call_hooks("after_update")
            self._call_hooks("after_training_iteration")
            if not self._repeats or self._stop_training:
                break
            self._repeats -= 1
            self.update += 1
            self.has_repeated_steps = True

    def _take_step(self) -> None:
        self._call_hooks("before_training_iteration")
        if self._is_skipped:
            return
        self.optimizer.zero_grad()
        self.loss = self._make_empty_loss()
        self._call_hooks("before_forward")
        if self._is_skipped:
            return
        self.mb_output = self.forward()
        self._call_hooks("after_forward")
        if self._is_skipped:
            return
        self.loss += self.criterion()
        self._call_hooks("before_backward")
        if self._is_skipped:
            return
        self.backward()
        self._call_hooks("after_backward")
        if self._is_skipped:
            return
        self._all_finite &= isfinite(self.loss.item()) if self.loss.is_cpu else self.loss.isfinite().all()
        if self.loss.is_cpu or (self.clock.train_iterations + 1) % _STEPS_BETWEEN_CHECKS == 0:
            self.check_losses()
        self._call_hooks("before_update")
        if self._is_skipped:
            return
        if self.clip and self.loss.requires_grad:
            nn.utils.clip_grad_value_(self.model.parameters(), self.clip)
        self.optimizer_step()

    @contextmanager
    def _scheduled_lr(self) -> Iterator[None]:
        """Scales the rates for one step only, so that a strategy may still set them or add a scheduler."""
        updates = self.settings.updates_per_batch
        experience, epoch, _ = self.position
        batch = epoch * self._batches_in(self._epoch_rows) + self.examples_in_epoch // self.train_mb_size
        step = self._steps_before(experience) + batch * updates + min(self.update, updates - 1)
        factor = self.settings.lr_factor(step, max(self.total_steps, step + 1))
        rates = [(group, group["lr"]) for group in self.optimizer.param_groups]
        for group, rate in rates:
            group["lr"] = rate * factor
        yield
        for group, rate in rates:
            if group["lr"] == rate * factor:
                group["lr"] = rate

    def _steps_before(self, experience: int) -> int:
        first = 1 if len(self.first_phase_rows) else 0
        batches = int(np.sum(-(-self._experience_sizes[first:experience] // self.train_mb_size)))
        return batches * self.train_epochs * self.settings.updates_per_batch

    def _batches_in(self, rows: np.ndarray) -> int:
        return -(-len(rows) // self.train_mb_size)


class _StreamLoader:
    """What plugins find as `dataloader`: the current experience's batches, in the stream's order."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop

    def __len__(self) -> int:
        return self.loop._batches_in(self.loop.stream_rows[self.loop.position.experience])

    def __iter__(self) -> Iterator[list[Any]]:
        rows, size = self.loop.experience_rows, self.loop.train_mb_size
        for start in range(0, len(rows), size):
            yield self.loop.examples.batch(rows[start : start + size], self.loop.device)
