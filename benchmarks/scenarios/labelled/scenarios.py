"""The scenarios on a user's own labelled images."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar

from tqdm import tqdm

from colorfast.benchmarks.data.catalog import Data
from colorfast.benchmarks.data.tables.labels import cells_of
from colorfast.benchmarks.data.tables.reader import read_columns
from colorfast.benchmarks.scenarios.base import LoadRequest
from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.benchmarks.scenarios.labelled.description import baseline_names, describe_pairs
from colorfast.benchmarks.scenarios.labelled.nouns import are_colours, noun_of
from colorfast.benchmarks.scenarios.labelled.protocols import (
    AttributeProtocol,
    ClassProtocol,
    ImageProtocol,
    describe_data,
)
from colorfast.benchmarks.scenarios.labelled.split import Split
from colorfast.benchmarks.scenarios.labelled.stream import LabelledStream
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.orders import OrderSettings
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.reports.description import Description, Nouns, plural
from colorfast.settings import Positive, build, declared, setting

_MOST_USUAL_EXPERIENCES = 10


class UserImagesScenario(ImageProtocol, LabelledStream):
    colour_labels: bool | None = setting(
        None, "Whether the labels are colours, which augmentation may not change. None goes by their names."
    )

    defaults: ClassVar[Mapping[str, object]] = {"batch_size": 10}

    def nouns(self) -> Nouns:
        raise NotImplementedError

    def count_experiences(self, split: Split) -> int:
        raise NotImplementedError

    def load(self, request: LoadRequest) -> ScenarioData:
        images = self.read_images(request.data.paths, request.progress)
        if request.progress:
            for note in images.notes:
                tqdm.write(note, file=sys.stderr)
        split = self.split(images)
        image_size = self.size_for(images)
        about = describe_data(request.data.paths or [], images)
        return self.stream_of(
            images,
            split,
            nouns=self.nouns(),
            image_size=image_size,
            experiences=self.count_experiences(split),
            seed=request.seed,
            about=about | {"image_size": image_size, "dropped": images.dropped},
        )

    def load_for_test(self, request: LoadRequest, learned: Learned) -> ScenarioData:
        images = self.read_images(request.data.paths, request.progress)
        return self.tests_of(images, learned, describe_data(request.data.paths or [], images))

    @classmethod
    def has_colour_labels(cls, settings: Mapping[str, Any], data: Data) -> bool:
        scenario = build(cls, settings)
        if scenario.colour_labels is not None:
            return scenario.colour_labels
        columns = scenario.label_columns()
        label_column = next(iter(columns.values()))
        labels = cells_of(read_columns(data.paths, scenario, columns), label_column) if data.paths else []
        return cls.labels_are_colours or are_colours(label_column, labels)


class Attributes(AttributeProtocol, UserImagesScenario):
    """Name an attribute in your own images, one object after another."""

    condition_privilege = "object identity"

    def nouns(self) -> Nouns:
        label, group = noun_of(self.attribute_column), noun_of(self.object_column)
        return Nouns(example="image", label=label, group=group, input="image")

    def count_experiences(self, split: Split) -> int:
        return split.trained_objects

    def describe(self, data: ScenarioData) -> Description:
        nouns = self.nouns()
        task = f"Name the {nouns.label} in an image, and generalise across {plural(nouns.group)}."
        return describe_pairs(task, nouns, list(data.test_sets), data.examples.label_names)

    @classmethod
    def split_settings(cls) -> list[str]:
        return [name for name in (*declared(AttributeProtocol), *declared(OrderSettings)) if name != "image_size"]


class Classes(ClassProtocol, UserImagesScenario):
    """Classify your own images with one head, as their classes arrive in groups."""

    experiences: Positive | None = setting(None, "Groups of classes. None: one for every two classes, from 2 to 10.")

    def nouns(self) -> Nouns:
        label = "class" if self.label_column == ClassProtocol.label_column else noun_of(self.label_column)
        return Nouns(example="image", label=label, group=label, input="image")

    def count_experiences(self, split: Split) -> int:
        usual = min(max(split.trained_objects // 2, 2), _MOST_USUAL_EXPERIENCES, split.trained_objects)
        return self.experiences or usual

    def describe(self, data: ScenarioData) -> Description:
        nouns = self.nouns()
        labels = plural(nouns.label)
        return describe_stream(
            task=f"Name the {nouns.label} of an image, among {len(data.examples.label_names):,} {labels}.",
            test_sets={"test": f"Images that are never trained on, of all the {labels}."},
            label_names=data.examples.label_names,
            example_noun=nouns.example,
            label_noun=nouns.label,
            group_noun=nouns.group,
            baselines={baseline_names(nouns)[0]: f"Always answers the commonest {nouns.label} in training."},
        )

    @classmethod
    def split_settings(cls) -> list[str]:
        names = [*declared(ClassProtocol), *declared(OrderSettings), "experiences"]
        return [name for name in names if name != "image_size"]
