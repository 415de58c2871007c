"""What every scenario is: a class whose fields are its settings, and which loads a stream and its test sets."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from avalanche.benchmarks import CLScenario
from msgspec import Meta

from colorfast.benchmarks.data.catalog import BUILTIN, Data, DataChoice, as_list, find_data
from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.metrics import final_accuracies, stream_metrics
from colorfast.benchmarks.scenarios.readers import PictureReader, Reader
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.errors import UserError
from colorfast.reports.description import Description
from colorfast.settings import Configurable, declared, setting
from colorfast.storage import exists

_SAMPLE_ROWS = 16


class LoadRequest(NamedTuple):
    data: Data
    seed: int  # the global generators of torch, NumPy and Python are seeded from it already
    device: torch.device  # for preparing stores
    progress: bool

    @property
    def path(self) -> Path:
        """The one file or folder that `--data` names."""
        if len(self.data.paths or ()) != 1:
            raise UserError("This scenario reads one file or folder. Name it with --data PATH.")
        assert self.data.paths
        return self.data.paths[0]


class Scenario(Configurable):
    evaluate_on: Literal["test", "validation"] = setting("test", "Use `validation` to choose settings.")
    stream_share: Annotated[float, Meta(gt=0, le=1)] = setting(
        1.0, "With validation, stop after this much of the stream."
    )

    inputs: ClassVar[str] = "images"  # or `questions`. A model must take this kind
    default_model: ClassVar[str] = "resnet18"
    example_noun: ClassVar[str] = "example"
    label_noun: ClassVar[str] = "label"
    group_noun: ClassVar[str] = "group"
    # Defaults for any of a run's settings: always, and on a built-in world, where a run should take minutes.
    defaults: ClassVar[Mapping[str, object]] = {}
    builtin_defaults: ClassVar[Mapping[str, object]] = {}
    # Whether the label is a colour. Augmentation that changes colours is then refused.
    labels_are_colours: ClassVar[bool] = False
    # The privilege of a model that is told `Examples.conditions`. None if the scenario has no conditions.
    condition_privilege: ClassVar[str | None] = None
    # The official data sets that it reads. With none, `--data` is any path.
    data_sets: ClassVar[tuple[str, ...]] = ()
    optional_data_sets: ClassVar[tuple[str, ...]] = ()
    # Whether every seed trains and tests on the same examples.
    has_fixed_split: ClassVar[bool] = False

    has_stream: ClassVar[bool] = True  # False if the first phase is all the training there is
    # Where a first phase has the trainer's settings, the ones that take their place in the strategy's phase.
    stream_settings: ClassVar[Mapping[str, str]] = {}

    def load(self, request: LoadRequest) -> ScenarioData | CLScenario:
        """The stream and its test sets, or an Avalanche benchmark."""
        raise NotImplementedError(f"{type(self).__name__} needs a method load(self, request).")

    def describe(self, data: ScenarioData) -> Description:
        """How reports speak of this scenario."""
        return describe_stream(
            task=self.summary(),
            test_sets=dict.fromkeys(data.test_sets, "Examples that are never trained on."),
            label_names=data.examples.label_names,
            example_noun=self.example_noun,
            label_noun=self.label_noun,
            group_noun=self.group_noun,
            baselines=dict.fromkeys(data.blind_baselines, "An answer that the scenario gives without the input."),
        )

    def metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        """The run's metrics, from its raw counts."""
        return stream_metrics(counts, list(data.test_sets))

    def final_metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        """Those of the metrics that need only the last test."""
        return final_accuracies(counts, list(data.test_sets))

    def reader(self, data: ScenarioData) -> Reader | None:
        """How `predict` turns a picture into an input. None if it cannot."""
        rows = np.sort(data.train_stream[0][:_SAMPLE_ROWS])
        return PictureReader.like(data.examples.inputs(rows, torch.device("cpu")))

    def condition_names(self, data: ScenarioData) -> Sequence[str]:
        """What each number in `Examples.conditions` is called."""
        conditions = data.examples.conditions
        if conditions is None or np.array_equal(conditions, data.examples.groups):
            return data.examples.group_names
        return [str(number) for number in range(conditions.max() + 1)]

    def load_for_test(self, request: LoadRequest, learned: Learned) -> ScenarioData | CLScenario:
        """What `evaluate` tests a model on, when the data is not that of its run."""
        return self.load(request)

    def sizes(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, int]:
        """The number of examples behind each accuracy."""
        return {name: len(rows) for name, rows in data.test_sets.items()}

    def summary(self) -> str:
        first_paragraph = inspect.cleandoc(self.__doc__ or "").partition("\n\n")[0]
        is_written = first_paragraph and not first_paragraph.startswith(f"{type(self).__name__}(")
        return " ".join(first_paragraph.split()) if is_written else "Classify examples that arrive in experiences."

    @classmethod
    def find_data(cls, choice: DataChoice) -> Data:
        if cls.data_sets:
            return find_data(choice, cls.data_sets, cls.optional_data_sets)
        paths = []
        for path in as_list(choice):
            if path == BUILTIN or not path or not exists(Path(path).expanduser()):
                raise UserError(f"The data path {str(path)!r} does not exist. Name what the scenario should read.")
            paths.append(Path(path).expanduser().resolve())
        return Data((), is_builtin=False, paths=paths)

    @classmethod
    def defaults_on(cls, data: Data) -> dict[str, Any]:
        return {**cls.defaults, **(cls.builtin_defaults if data.is_builtin else {})}

    @classmethod
    def has_colour_labels(cls, settings: Mapping[str, Any], data: Data) -> bool:
        """For a scenario whose settings or data decide it."""
        return cls.labels_are_colours

    @classmethod
    def split_settings(cls) -> list[str] | None:
        """The settings that decide which examples are trained on and tested. None means all of the scenario's."""
        return None

    @classmethod
    def settings_after_first_phase(cls) -> list[str]:
        """The scenario's settings that cannot change its first phase."""
        return [*declared(Scenario), *cls.stream_settings.values()]
