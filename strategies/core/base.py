"""What every strategy is: an Avalanche plugin whose fields are its settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn

from colorfast.settings import Configurable, NonNegative, setting

if TYPE_CHECKING:
    from colorfast.strategies.core.trainer import Trainer

HOOKS = [name for name in dir(SupervisedPlugin) if name.startswith(("before_", "after_"))]


class Request(NamedTuple):
    """A run as it was asked for."""

    scenario: str
    model: str
    settings: Mapping[str, Any]
    partners: Sequence[str]  # the other strategies in a+b
    has_first_phase: bool = False
    labels_are_colours: bool = False


class Strategy(Configurable, SupervisedPlugin, is_base=True):
    """Override Avalanche's `before_*` and `after_*` training hooks. Each receives the `Trainer`.

    Whatever the hooks keep is saved in the run's checkpoints.
    """

    # Other defaults for the run's settings.
    defaults: ClassVar[Mapping[str, object]] = {}
    # (low, high) for each setting that `tune` should search, besides lr. None for lr leaves that out.
    search: ClassVar[Mapping[str, tuple[float, float] | None]] = {}
    # What the strategy is allowed, beyond what the harness detects.
    privileges: Sequence[str] = ()
    # Whether each input should come with its object or condition, as a `Conditioned`.
    needs_conditions = False
    # Whether each step should set `trainer.mb_features`.
    needs_features = False
    # Whether some steps do more work than others on as many examples. The FLOPs of each are then counted.
    has_uneven_steps = False
    # The run that it is part of, from `check` on.
    request = Request(scenario="", model="", settings={}, partners=())
    if TYPE_CHECKING:
        # From `before_training` on: the strategy's own generator, seeded by the run, and its trainer.
        random: np.random.Generator = field(init=False)
        trainer: Trainer = field(init=False)

    def refusal(self, request: Request) -> str | None:
        """Why this run makes no sense, if it does not. It is asked before any work."""
        return None

    def check(self, model: nn.Module) -> None:
        """Raise `UserError` if the settings do not fit `model`. It is called before any training."""

    def adapt(self, model: nn.Module) -> nn.Module:
        """The network to train in place of `model`, which has been through any first phase."""
        return model

    def arrange(
        self, experiences: list[np.ndarray], earlier: np.ndarray, shuffle: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        """The stream to train on, as rows. A strategy that changes it, such as `offline`, is not ranked.

        `earlier` holds the rows of the first phase, if there was one.
        """
        return experiences

    def stream_loss(self, trainer: Trainer) -> Tensor:
        """The loss of the step's batch, before any penalty. In a+b, only one strategy may replace it."""
        return trainer._criterion(trainer.mb_output, trainer.mb_y)

    def tested_model(self, model: nn.Module) -> nn.Module:
        """The network to test and save in place of `model`. Nothing that it does reaches later training."""
        return model


class MemoryStrategy(Strategy):
    """A strategy that reads `trainer.memory`, the replay buffer."""

    memory: NonNegative = setting(100, "The most examples that the memory holds.", shared=True)

    def remember(self, trainer: Trainer, rows: np.ndarray) -> None:
        """Offer the memory rows that have just been trained on for the first time."""
        trainer.memory.add(rows)


def overrides(kind: type, method: str) -> bool:
    """Whether a plugin's class replaces one of the hooks or methods above."""
    return getattr(kind, method, None) not in (None, getattr(MemoryStrategy, method))
