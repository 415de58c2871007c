"""The GQA colour streams: name a box's colour, with objects arriving one at a time or all mixed."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import torch
from msgspec import Meta
from PIL import Image
from torch import Tensor

from colorfast.benchmarks.data.gqa.crop_store import CropStore, open_store
from colorfast.benchmarks.data.gqa.reader import COLOURS, FULL_BOXES
from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.gqa.description import describe_gqa
from colorfast.benchmarks.scenarios.gqa.split import Split, SplitSettings, split_boxes
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.reports.description import Description
from colorfast.seeding import generator
from colorfast.settings import declared, setting


class GqaNonstationary(SplitSettings, Scenario):
    """Name each box's colour, one object after another."""

    image_size: Annotated[int, Meta(ge=8, le=1024)] = setting(224, "Side of the square that a crop becomes.")

    labels_are_colours = True
    condition_privilege = "object identity"
    has_fixed_split = True
    default_model = "resnet34"
    data_sets = ("gqa",)
    builtin_defaults: ClassVar[Mapping[str, object]] = {"image_size": 32, "batch_size": 10}

    def arrange(self, split: Split, seed: int) -> list[np.ndarray]:
        random = generator(seed, "stream")
        objects = split.object_of[split.train]
        order = random.permutation(split.trained_objects)
        return [random.permutation(split.train[objects == item]) for item in order]

    def describe(self, data: ScenarioData) -> Description:
        return describe_gqa(list(data.test_sets), COLOURS)

    @classmethod
    def split_settings(cls) -> list[str]:
        return list(declared(SplitSettings))

    def load(self, request: LoadRequest) -> ScenarioData:
        data, seed, _, progress = request
        with data.source(progress=progress) as source:
            store = open_store(source, self.image_size, progress=progress)
        split = split_boxes(store.boxes, self)
        test_sets = split.test if self.evaluate_on == "test" else split.validation
        if not any(len(rows) for rows in test_sets.values()):
            raise UserError(
                f"All three {self.evaluate_on} sets are empty, so nothing could be measured. "
                "Use more data, or raise `objects` or `validation`; `data info` shows the sizes."
            )
        colours = store.boxes["colour"].to_numpy()
        examples = Examples(
            inputs=partial(_images, store, self.image_size),
            bytes_each=3 * self.image_size**2 + 1,
            ids=(store.boxes["image"] + "/" + store.boxes["object_id"]).to_numpy().__getitem__,
            pictures=partial(_pictures, store),
            labels=colours,
            label_names=COLOURS,
            groups=split.object_of,
            group_names=split.object_names,
            conditions=split.object_of,
        )
        return ScenarioData(
            examples=examples,
            experiences=self.arrange(split, seed),
            test_sets=test_sets,
            validation_sets=split.validation,
            blind_baselines={name: labels.__getitem__ for name, labels in _blind_predictions(split, colours).items()},
            data=data.describe(store.fingerprint, len(store.boxes) + sum(store.dropped.values()) == FULL_BOXES),
        )


class GqaStationary(GqaNonstationary):
    """The same examples, shuffled."""

    def arrange(self, split: Split, seed: int) -> list[np.ndarray]:
        # Cut at the same places, so that both streams take the same steps and differ only in order.
        by_object = super().arrange(split, seed)
        shuffled = generator(seed, "stationary stream").permutation(split.train)
        return np.split(shuffled, np.cumsum([len(rows) for rows in by_object[:-1]], dtype=int))


def _images(store: CropStore, size: int, rows: np.ndarray, device: torch.device) -> Tensor:
    """RGB in [0, 1], [len(rows), 3, size, size], channels last. It reaches the device as uint8."""
    # A GPU would otherwise wait for the resizing.
    threads = 1 if torch.device(device).type == "cpu" else min(torch.get_num_threads(), 4)
    return to_device(store.read(rows, size, threads), device).permute(0, 3, 1, 2) / 255


def _pictures(store: CropStore, rows: np.ndarray) -> list[Image.Image]:
    return [Image.fromarray(crop) for crop in store.read(rows, 64)]


def _blind_predictions(split: Split, colours: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.zeros((len(split.object_names), len(COLOURS)), int)  # [object, colour], in training
    np.add.at(counts, (split.object_of[split.train], colours[split.train]), 1)
    commonest = counts.sum(axis=0).argmax()
    of_object = np.where(counts.any(axis=1), counts.argmax(axis=1), commonest)
    return {
        "commonest colour": np.full(len(colours), commonest),
        "commonest colour per object": of_object[split.object_of],
    }
