"""From a table of labelled images and its split to a stream, its test sets and its blind baselines."""

from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from colorfast.benchmarks.data.labelled import LabelledImages
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.labelled.description import baseline_names
from colorfast.benchmarks.scenarios.labelled.split import Split
from colorfast.benchmarks.scenarios.orders import OrderSettings, arrange_stream
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.reports.description import Nouns


class LabelledStream(OrderSettings, Scenario):
    """A scenario whose objects, or classes, arrive in turn."""

    has_fixed_split = True

    def stream_of(
        self,
        images: LabelledImages,
        split: Split,
        *,
        nouns: Nouns,
        image_size: int,
        experiences: int,
        seed: int,
        about: dict[str, Any],
    ) -> ScenarioData:
        tested = split.test if self.evaluate_on == "test" else split.validation
        if not any(len(rows) for rows in tested.values()):
            raise UserError(
                f"The {self.evaluate_on} sets are empty, so nothing could be measured. "
                "Use more data, or change the split's settings; `data info` shows the sizes."
            )
        has_objects = self.condition_privilege is not None
        examples = Examples(
            inputs=partial(_inputs, images, image_size),
            bytes_each=3 * image_size**2 + 1,
            ids=images.rows["id"].to_numpy().__getitem__,
            pictures=partial(_pictures, images),
            labels=images.rows["label"].to_numpy() if has_objects else split.object_of,
            label_names=images.label_names if has_objects else split.object_names,
            groups=split.object_of,
            group_names=split.object_names,
            conditions=split.object_of if has_objects else None,
        )
        overall, per_object = baseline_names(nouns)
        commonest = np.bincount(examples.labels[split.train]).argmax()
        blind_answers = {overall: np.full(len(examples), commonest)}
        if has_objects:
            blind_answers[per_object] = _commonest_per_object(examples, split.train, commonest)
        objects = split.object_of[split.train]
        return ScenarioData(
            examples=examples,
            experiences=arrange_stream(split.train, objects, experiences=experiences, seed=seed, settings=self),
            test_sets=tested,
            validation_sets=split.validation,
            blind_baselines={name: answers.take for name, answers in blind_answers.items()},
            data=about,
        )


def _inputs(images: LabelledImages, size: int, rows: np.ndarray, device: torch.device) -> Tensor:
    """RGB in [0, 1], [len(rows), 3, size, size], channels last. It reaches the device as uint8."""
    # A GPU would otherwise wait for the resizing.
    threads = 1 if torch.device(device).type == "cpu" else min(torch.get_num_threads(), 4)
    return to_device(images.read(rows, size, threads), device).permute(0, 3, 1, 2) / 255


def _pictures(images: LabelledImages, rows: np.ndarray) -> list[Image.Image]:
    return [Image.fromarray(pixels) for pixels in images.read(rows, 64)]


def _commonest_per_object(examples: Examples, train: np.ndarray, otherwise: np.integer) -> np.ndarray:
    counts = np.zeros((len(examples.group_names), len(examples.label_names)), int)
    np.add.at(counts, (examples.groups[train], examples.labels[train]), 1)
    return np.where(counts.any(axis=1), counts.argmax(axis=1), otherwise)[examples.groups]
