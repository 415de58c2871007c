"""The CLEVR scenarios: a long first phase of plain training and, in two of them, a little of CoGenT's condition B."""

from collections.abc import Mapping
from functools import partial
from inspect import unwrap
from typing import ClassVar

import numpy as np
import pandas as pd
from PIL import Image

from colorfast.benchmarks.data.catalog import Data
from colorfast.benchmarks.data.clevr.feature_store import read_image
from colorfast.benchmarks.data.clevr.programs import ANSWERS
from colorfast.benchmarks.data.clevr.question_store import QuestionStore
from colorfast.benchmarks.data.clevr.reader import FULL_IMAGES, QUESTION_TYPES, SPLITS
from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.clevr.description import describe_clevr
from colorfast.benchmarks.scenarios.clevr.inputs import FeatureSettings, QuestionInputs, shuffle_in_groups
from colorfast.benchmarks.scenarios.clevr.metrics import phase_metrics, phase_sizes
from colorfast.benchmarks.scenarios.clevr.question_only import question_only
from colorfast.benchmarks.scenarios.clevr.reader import QuestionReader
from colorfast.benchmarks.scenarios.clevr.table import (
    PAIR_NOVELTY,
    FirstPhaseSplit,
    QuestionTable,
    TransferSplit,
)
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.scenario_data import FirstPhase, ScenarioData
from colorfast.errors import UserError
from colorfast.models.backbone import compared_weights
from colorfast.reports.description import Description
from colorfast.seeding import generator
from colorfast.settings import Positive, Rate, declared, setting

_TEST_SET_OF = {"valA": "a", "valB": "b", "val": "clevr"}


class Clevr(FeatureSettings, FirstPhaseSplit, Scenario):
    """Answer questions about CLEVR's scenes. One phase, also tested on A and B if CoGenT is at hand."""

    image_group: Positive = setting(10, "Questions about one image that come together in the first phase.")
    standardise: bool = setting(False, "Scale each feature channel by its statistics in the first phase.")

    inputs = "questions"
    condition_privilege = "condition identity"
    has_fixed_split = True
    has_stream: ClassVar[bool] = False
    split: ClassVar[type] = FirstPhaseSplit
    default_model = "smac"
    data_sets: ClassVar[tuple[str, ...]] = ("clevr",)
    optional_data_sets: ClassVar[tuple[str, ...]] = ("cogent",)
    defaults: ClassVar[Mapping[str, object]] = {
        "lr": 1e-4, "batch_size": 64, "epochs": 20, "clip": 10, "eval_batch_size": 256,
    }  # fmt: skip
    builtin_defaults: ClassVar[Mapping[str, object]] = {
        "backbone": "resnet18", "image_size": 112, "standardise": True,
        "dim": 64, "steps": 3, "word_dim": 128, "dropout": 0.05, "train_words": True,
        "position_embedding": True, "lr": 6e-4, "epochs": 8, "eval_points": 5, "eval_batch_size": 1024,
    }  # fmt: skip
    stream_settings: ClassVar[Mapping[str, str]] = {"epochs": "finetune_epochs", "lr": "finetune_lr"}

    def load(self, request: LoadRequest) -> ScenarioData:
        return self._load(request, None)

    def load_for_test(self, request: LoadRequest, learned: Learned) -> ScenarioData:
        assert isinstance(learned.reader, QuestionReader)
        learned.reader.check_weights(self.weights)
        return self._load(request, learned.reader)

    def _load(self, request: LoadRequest, reader: QuestionReader | None) -> ScenarioData:
        """With a trained model's `reader`, words are numbered and features are scaled as that model knows them."""
        data, seed, device, progress = request
        train_split = SPLITS[data.sets[0]][0]
        test_splits = [split for split in _TEST_SET_OF if any(split in SPLITS[name] for name in data.sets)]
        with data.source(progress=progress) as source:
            splits = [train_split, *test_splits]
            table = QuestionTable(
                source,
                splits,
                extra_test_sets=data.extra_test_sets,
                vocabulary=reader.vocabulary if reader else None,
                progress=progress,
            )
            trained, validation = self.first_phase(table)
            test_sets = {_TEST_SET_OF[split]: table.rows[split] for split in test_splits} | table.extra_rows
            if self.evaluate_on == "validation":
                validated = _TEST_SET_OF[SPLITS[data.sets[0]][1]]
                test_sets = {name: validation if name == validated else validation[:0] for name in test_sets}
            later = self._later_experiences(table, test_sets)
            for rows in later:
                table.refuse_extra_questions_about(rows, "that the second phase trains on")
            if not any(map(len, test_sets.values())):
                raise UserError("The validation sets are empty, so nothing could be measured. Raise `validation`.")
            inputs = QuestionInputs(table, self.features(source, table, device, progress))
        if reader:
            inputs.statistics = reader.statistics
        elif self.standardise:
            inputs.standardise_by(trained)

        examples = Examples(
            inputs=inputs,
            bytes_each=2 * int(np.prod(inputs.feature_shape)) + table.most_words * table.words.itemsize + 1,
            ids=table.ids,
            keys=table.keys,
            pictures=partial(_pictures, data, table),
            vocabulary=table.vocabulary,
            labels=table.answer,
            label_names=ANSWERS,
            groups=table.kind,
            group_names=QUESTION_TYPES,
            facets={"pairs": (table.pair_novelty(trained), PAIR_NOVELTY)},
            images=table.image,
            conditions=np.isin(table.image, table.image[table.rows.get("valB", [])]),
        )
        shuffle = partial(self._shuffle, table)
        first_rows = shuffle(trained, generator(seed, "first phase"))
        return ScenarioData(
            examples=examples,
            first_phase=FirstPhase(first_rows, validation, table.fingerprint(splits=1)),
            experiences=[shuffle(rows, generator(seed, "stream")) for rows in later],
            test_sets=test_sets,
            validation_sets=test_sets if self.evaluate_on == "validation" else None,
            blind_baselines={"question only": partial(question_only, table, trained)},
            data=data.describe(table.fingerprint(), all(map(_is_full, table.stores))),
            shuffle=shuffle,
            input_sizes={"vocabulary_size": len(table.vocabulary), "feature_shape": inputs.feature_shape},
        )

    def describe(self, data: ScenarioData) -> Description:
        return describe_clevr(list(data.test_sets), _official_sets(data), self.has_stream, ANSWERS)

    def metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        return phase_metrics(counts, list(data.test_sets), _official_sets(data))

    def final_metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        other_moment = "_before" if self.has_stream else "_after"
        metrics = self.metrics(counts, data)
        is_final = {name: other_moment not in name and name.startswith((*data.test_sets, "mean_")) for name in metrics}
        return {name: value for name, value in metrics.items() if is_final[name] and value is not None}

    def reader(self, data: ScenarioData) -> QuestionReader:
        inputs = unwrap(data.examples.inputs)
        assert isinstance(inputs, QuestionInputs)
        return QuestionReader(
            backbone=self.backbone,
            weights=self.weights,
            compared_weights=compared_weights(self.weights),
            image_size=self.image_size,
            vocabulary=data.examples.vocabulary,
            statistics=inputs.statistics,
        )

    def condition_names(self, data: ScenarioData) -> list[str]:
        return ["A", "B"]

    def sizes(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, int]:
        return super().sizes(counts, data) | phase_sizes(counts, list(data.test_sets))

    @classmethod
    def split_settings(cls) -> list[str]:
        return list(declared(cls.split))

    @classmethod
    def settings_after_first_phase(cls) -> list[str]:
        return [*declared(Scenario), *(name for name in declared(cls) if name.startswith("finetune_"))]

    def _later_experiences(self, table: QuestionTable, test_sets: dict[str, np.ndarray]) -> list[np.ndarray]:
        """What is trained on after the first phase, which this takes out of `test_sets`."""
        return []

    def _shuffle(self, table: QuestionTable, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return rows[shuffle_in_groups(table.image[rows], self._group_size(table, rows), random)]

    def _group_size(self, table: QuestionTable, rows: np.ndarray) -> int:
        return self.image_group


class Cogent(TransferSplit, Clevr):
    """Learn CoGenT's condition A, then a little of B, where cubes and cylinders swap colours."""

    finetune_epochs: Positive = setting(10, "Passes in the second phase, for every strategy.")
    finetune_lr: Rate | None = setting(None, "The learning rate in the second phase; None means lr.")
    finetune_image_group: Positive = setting(1, "Questions about one image that come together in the second phase.")

    has_stream: ClassVar[bool] = True
    split: ClassVar[type] = TransferSplit
    data_sets: ClassVar[tuple[str, ...]] = ("cogent",)
    optional_data_sets: ClassVar[tuple[str, ...]] = ()
    builtin_defaults: ClassVar[Mapping[str, object]] = {**Clevr.builtin_defaults, "finetune_lr": 2e-4}

    def _later_experiences(self, table: QuestionTable, test_sets: dict[str, np.ndarray]) -> list[np.ndarray]:
        rows, test_sets["b"] = self.second_phase(table, validating=self.evaluate_on == "validation")
        return [rows]

    def _group_size(self, table: QuestionTable, rows: np.ndarray) -> int:
        # An experience that goes over the first phase's data again, as `offline` does, is as long as that phase.
        return self.image_group if rows.min() < len(table.stores[0]) else self.finetune_image_group


class ClevrToCogent(Cogent):
    """Learn CLEVR, which has every pair of shape and colour, then fine-tune on CoGenT's B all the same."""

    data_sets: ClassVar[tuple[str, ...]] = ("clevr", "cogent")


def _official_sets(data: ScenarioData) -> list[str]:
    return [name for name in data.test_sets if name in _TEST_SET_OF.values()]


def _pictures(data: Data, table: QuestionTable, rows: np.ndarray) -> list[Image.Image]:
    with data.source(progress=False) as source:
        return [read_image(source, table.images[image]) for image in table.image[rows]]


def _is_full(store: QuestionStore) -> bool:
    """The release has ten questions about each image, less a few dozen in all."""
    return len(store.images) == FULL_IMAGES[store.split] and 0 <= 10 * len(store.images) - len(store) < 100
