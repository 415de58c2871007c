"""What every strategy is: an Avalanche plugin whose fields are its settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np
from avalanche.core import SupervisedPlugin
from torch import nn

from colorfast.settings import NonNegative, setting

if TYPE_CHECKING:
    from colorfast.strategies.core.trainer import Trainer


class Request(NamedTuple):
    """A run as it was asked for."""

    scenario: str
    model: str
    settings: Mapping[str, Any]
    partners: Sequence[str]  # the other strategies in a+b


@dataclass_transform(kw_only_default=True, eq_default=False)
class Strategy(SupervisedPlugin):
    """Override Avalanche's `before_*` and `after_*` training hooks. Each receives the `Trainer`.

    Whatever the hooks keep in attributes is saved with the run.
    """

    # Other defaults for the run's settings.
    defaults: ClassVar[Mapping[str, object]] = {}
    # (low, high) for each setting that `tune` should search, besides lr. None for lr leaves that out.
    search: ClassVar[Mapping[str, tuple[float, float] | None]] = {}
    # What the strategy is allowed, beyond what the harness can see: boundaries, passes and stored examples.
    privileges: Sequence[str] = ()
    # Whether each input should come with its object or condition, as a `Conditioned`.
    needs_conditions = False
    # The strategy's own generator, seeded by the run. It is there from `before_training` on.
    random: np.random.Generator
    has_own_constructor: ClassVar = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A constructor that someone wrote is kept, and inherited, in place of one made from the fields.
        written = (base for base in cls.__mro__ if "__init__" in vars(base) and base not in Strategy.__mro__)
        cls.has_own_constructor = any(vars(base).get("has_own_constructor", True) for base in written)
        dataclass(cls, init=not cls.has_own_constructor, kw_only=True, eq=False)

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
        """The stream to train on, as rows. Only a bound such as `offline` has reason to change it.

        `earlier` holds the rows of the first phase, if there was one.
        """
        return experiences

    def tested_model(self, model: nn.Module) -> nn.Module:
        """The network to test and save in place of `model`. Neither `model` nor the strategy may change."""
        return model


class MemoryStrategy(Strategy):
    """A strategy that reads `trainer.memory`."""

    memory: NonNegative = setting(100, "The most examples that the memory holds.", shared=True)

    def remember(self, trainer: Trainer, rows: np.ndarray) -> None:
        """Offer the memory rows that have just been trained on for the first time."""
        trainer.memory.add(rows)
