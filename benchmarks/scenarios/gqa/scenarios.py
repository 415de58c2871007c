"""The GQA colour streams: name a box's colour, with objects arriving one at a time or all mixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar

from msgspec import Meta

from colorfast.benchmarks.data.gqa.crop_store import GqaStore, open_store
from colorfast.benchmarks.data.gqa.reader import COLOURS, FULL_BOXES
from colorfast.benchmarks.scenarios.base import LoadRequest
from colorfast.benchmarks.scenarios.gqa.description import NOUNS, describe_gqa
from colorfast.benchmarks.scenarios.gqa.plurals import singular_names
from colorfast.benchmarks.scenarios.gqa.split import SplitSettings, split_boxes
from colorfast.benchmarks.scenarios.labelled.stream import LabelledStream
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.orders import OrderSettings
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.reports.description import Description
from colorfast.settings import declared, setting


class GqaNonstationary(SplitSettings, LabelledStream):
    """Name each box's colour, one object after another."""

    image_size: Annotated[int, Meta(ge=8, le=1024)] = setting(224, "Side of the square that a crop becomes.")

    labels_are_colours = True
    condition_privilege = "object identity"
    default_model = "resnet34"
    data_sets = ("gqa",)
    builtin_defaults: ClassVar[Mapping[str, object]] = {"image_size": 32, "batch_size": 10}

    def describe(self, data: ScenarioData) -> Description:
        return describe_gqa(list(data.test_sets), COLOURS)

    @classmethod
    def split_settings(cls) -> list[str]:
        return [*declared(SplitSettings), *declared(OrderSettings)]

    def load(self, request: LoadRequest) -> ScenarioData:
        store = self._open_store(request)
        split = split_boxes(store.boxes, self)
        is_full = len(store.boxes) + sum(store.dropped.values()) == FULL_BOXES
        return self.stream_of(
            store.labelled_images(),
            split,
            nouns=NOUNS,
            image_size=self.image_size,
            experiences=split.trained_objects,
            seed=request.seed,
            about=request.data.describe(store.fingerprint, is_full),
        )

    def load_for_test(self, request: LoadRequest, learned: Learned) -> ScenarioData:
        store = self._open_store(request)
        images = store.labelled_images()
        rows = images.rows[images.sizes().min(axis=1) >= self.min_box_size]
        if self.merge_plurals:
            known = {*rows["object"], *learned.group_names}
            rows = rows.assign(object=rows["object"].map(singular_names(known)))
        return self.tests_of(replace(images, rows=rows), learned, request.data.describe(store.fingerprint))

    def _open_store(self, request: LoadRequest) -> GqaStore:
        with request.data.source(progress=request.progress) as source:
            return open_store(source, self.image_size, progress=request.progress)


class GqaStationary(GqaNonstationary):
    """The same examples, shuffled."""

    defaults: ClassVar[Mapping[str, object]] = {"order": "shuffled"}
