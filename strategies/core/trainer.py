"""What a strategy's hooks can ask of the trainer. docs/strategy-api.md lists it all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, Self, SupportsFloat

import numpy as np
import torch
from avalanche.models import avalanche_forward
from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.models.last_layer import last_linear_layer, with_features
from colorfast.models.lone_examples import tolerating_lone_examples
from colorfast.seeding import generator
from colorfast.strategies.core.augmentation import augmented
from colorfast.strategies.core.base import Strategy
from colorfast.strategies.core.loop import Loop
from colorfast.strategies.core.memory import Reservoir

Rows = Sequence[int] | np.ndarray


class Trainer(Loop):
    def __init__(self, *, folder: Path = Path(), **options: Any) -> None:
        super().__init__(**options)
        self.folder = folder  # the run's, where a strategy may write files
        self.logged: list[tuple[int, str, float]] = []
        self._replay_augmentation = generator(self.seed, "replay augmentation")
        for plugin in self.strategies:
            if isinstance(plugin, Strategy):
                plugin.random = generator(self.seed, f"strategy {type(plugin).__name__}")
                plugin.trainer = self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy of a strategy, or of a model with a strategy's hook on it, keeps the one trainer."""
        return self

    @property
    def memory(self) -> Reservoir:
        if self._memory_keeper is None:
            raise UserError("The strategy reads a memory that it has not asked for. Derive it from MemoryStrategy.")
        return self.reservoir

    @property
    def label_names(self) -> Sequence[str]:
        return self.examples.label_names

    @property
    def is_new_batch(self) -> bool:
        """Whether this is the first step on `mb_rows`, and not a later pass or a repeat."""
        return self.position.epoch == 0 and self.update == 0

    @property
    def last_layer(self) -> nn.Linear:
        return last_linear_layer(self.model)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def fetch(self, rows: Rows, *, augment: bool = True) -> list[Any]:
        """The batch [x, y, t] of these rows, on the device, with the run's augmentation."""
        x, y, t = self.examples.batch(np.asarray(rows), self.device)
        return [self.augment(x) if augment else x, y, t]

    def augment(self, x: Any, random: np.random.Generator | None = None) -> Any:
        """`x` after a new draw of the run's augmentation, from `random` if it is given."""
        return augmented(x, self._transforms, random or self._replay_augmentation)

    def batches(self, rows: Rows, *, augment: bool = False) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Many rows, `batch_size` at a time: each part and its batch."""
        for start in range(0, len(rows), self.train_mb_size):
            part = np.asarray(rows[start : start + self.train_mb_size])
            yield part, self.fetch(part, augment=augment)

    def replay(self, count: int | None = None) -> list[Any]:
        """A batch from the memory: `count` examples, by default `batch_size`, or all it holds."""
        return self.fetch(self.memory.sample(count or self.train_mb_size))

    def features(self, x: Any, model: nn.Module | None = None) -> Tensor:
        """The input of the last layer, [examples, width], in the trained model or in another such as a teacher."""
        network = self.model if model is None else model
        return with_features(network, lambda: network(x))[1]

    def log(self, name: str, value: SupportsFloat) -> None:
        """Record a number at this place in the stream. The finished run has it in `logged`."""
        try:
            number = float(value.detach() if isinstance(value, Tensor) else value)
        except TypeError, ValueError, RuntimeError:
            raise UserError(f"trainer.log takes one number, and {name!r} is not one. Log its mean.") from None
        self.logged.append((self.examples_trained, str(name), number))

    def gradient_on(self, batch: list[Any], parameters: Sequence[Tensor]) -> Sequence[Tensor]:
        """The loss's gradient on another batch. It leaves `.grad` and BatchNorm's statistics as they were."""
        buffers = dict(self.model.named_buffers())
        kept = {name: buffer.clone() for name, buffer in buffers.items()}
        with tolerating_lone_examples(self.model) if len(batch[1]) == 1 else nullcontext():
            loss = self._criterion(avalanche_forward(self.model, batch[0], batch[-1]), batch[1])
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
        copy_of = {parameters[name]: copy for name, copy in ahead.items()}
        groups = [
            group | {"params": [copy_of[parameter] for parameter in group["params"] if parameter in copy_of]}
            for group in self.optimizer.param_groups
        ]
        optimizer = type(self.optimizer)(groups)
        for parameter, copy in copy_of.items():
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
                if not isinstance(model, nn.Module):
                    raise UserError(f"{type(plugin).__name__}.tested_model must return the nn.Module to test.")
        return model
