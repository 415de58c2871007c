"""From a table of labelled images and its split to a stream, its test sets and its blind baselines."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from colorfast.benchmarks.data.labelled import TEST, LabelledImages
from colorfast.benchmarks.data.tables.spelling import label_key
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.labelled.description import baseline_names
from colorfast.benchmarks.scenarios.labelled.split import Split
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.orders import OrderSettings, arrange_stream
from colorfast.benchmarks.scenarios.readers import PictureReader
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.reports.description import Nouns

type _Named = tuple[np.ndarray, Sequence[str]]  # each row's index into a list of names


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
        labels = (
            (images.rows["label"].to_numpy(), images.label_names)
            if has_objects
            else (split.object_of, split.object_names)
        )
        examples = self._examples(images, image_size, labels, (split.object_of, split.object_names))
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

    def tests_of(self, images: LabelledImages, learned: Learned, about: dict[str, Any]) -> ScenarioData:
        """The data's test side, or all of it if it has none. What is seen or novel depends on the run's training."""
        assert isinstance(learned.reader, PictureReader)
        rows = images.rows
        labels = (rows["label"].to_numpy(), images.label_names)
        is_tested = (rows["side"] == TEST).to_numpy()
        is_tested = is_tested if is_tested.any() else np.ones(len(rows), bool)
        groups, sets = labels, {"test": is_tested}
        if self.condition_privilege is not None:
            object_of, object_names = pd.factorize(rows["object"], sort=True)
            groups = (object_of, list(object_names))
            objects = [label_key(name) for name in rows["object"]]
            pairs = zip(objects, (label_key(images.label_names[label]) for label in rows["label"]), strict=True)
            is_seen = np.array([pair in learned.pairs for pair in pairs])
            is_trained_object = np.isin(objects, [name for name, _ in learned.pairs])
            sets = {
                "seen": is_seen,
                "novel_combination": is_trained_object & ~is_seen,
                "novel_object": ~is_trained_object,
            }
        return ScenarioData(
            examples=self._examples(images, learned.reader.shape[-1], labels, groups),
            experiences=[],
            test_sets={name: np.flatnonzero(is_member & is_tested) for name, is_member in sets.items()},
            data=about,
        )

    def _examples(self, images: LabelledImages, size: int, labels: _Named, groups: _Named) -> Examples:
        return Examples(
            inputs=partial(_inputs, images, size),
            bytes_each=3 * size**2 + 1,
            ids=images.rows["id"].to_numpy().__getitem__,
            keys=images.keys,
            photographs=images.rows["unit"].to_numpy(),
            pictures=partial(_pictures, images),
            labels=labels[0],
            label_names=labels[1],
            groups=groups[0],
            group_names=groups[1],
            conditions=None if self.condition_privilege is None else groups[0],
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
