"""What every kind of scenario provides. Its fields are its settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, ClassVar, Literal

import torch
from msgspec import Meta

from colorfast.benchmarks.data.catalog import Data, DataChoice, find_data
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.settings import setting


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    evaluate_on: Literal["test", "validation"] = setting("test", "Use `validation` to choose settings.")
    stream_share: Annotated[float, Meta(gt=0, le=1)] = setting(
        1.0, "With validation, stop after this much of the stream."
    )

    version: ClassVar[int]  # raise it with any change that moves an example or its place in the stream
    split: ClassVar[type]  # the base class that holds the settings of its splits
    default_model: ClassVar[str]
    data_sets: ClassVar[tuple[str, ...]]
    optional_data_sets: ClassVar[tuple[str, ...]] = ()
    # Defaults for any of a run's settings: always, and on the built-in world, where a run should take minutes.
    defaults: ClassVar[Mapping[str, object]] = {}
    builtin_defaults: ClassVar[Mapping[str, object]] = {}
    # Where a first phase has the trainer's own settings, the ones that take their place in the strategy's phase.
    stream_settings: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def find_data(cls, choice: DataChoice) -> Data:
        return find_data(choice, cls.data_sets, cls.optional_data_sets)

    @classmethod
    def split_settings(cls) -> list[str]:
        """The settings that decide which examples are trained on and tested."""
        return [item.name for owner in (Recipe, cls.split) for item in fields(owner)]

    @classmethod
    def defaults_on(cls, data: Data) -> dict[str, object]:
        return {**cls.defaults, **(cls.builtin_defaults if data.is_builtin else {})}

    @abstractmethod
    def load(self, data: Data, seed: int, device: torch.device, progress: bool) -> Scenario:
        """The scenario, after preparing whatever stores it lacks on `device`."""
