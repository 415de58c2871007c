"""What every strategy is: an Avalanche plugin whose fields are its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from avalanche.core import SupervisedPlugin
from torch import nn

from colorfast.settings import NonNegative, setting


@dataclass_transform(kw_only_default=True, eq_default=False)
class Strategy(SupervisedPlugin):
    """Override Avalanche's `before_*` and `after_*` hooks. Each receives the `Trainer`."""

    # What the strategy is allowed, beyond what the trainer can see for itself (passes and stored examples).
    privileges: ClassVar[tuple[str, ...]] = ()
    # Other defaults for the trainer's settings.
    defaults: ClassVar[Mapping[str, object]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclass(cls, kw_only=True, eq=False)

    def check(self, model: nn.Module) -> None:
        """Raise `UserError` if the settings do not fit `model`. It is called before any training."""

    def arrange(
        self, experiences: list[np.ndarray], earlier: np.ndarray, shuffle: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        """The stream to train on, as rows. Only a bound such as `offline` has reason to change it.

        `earlier` holds the rows of the first phase, if there was one.
        """
        return experiences


class MemoryStrategy(Strategy):
    """A strategy that reads `trainer.memory`, which the trainer keeps up to date."""

    memory: NonNegative = setting(100, "The most examples that the reservoir holds.")
