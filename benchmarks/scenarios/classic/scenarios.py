"""Class-incremental MNIST and CIFAR, and domain-incremental MNIST. The defaults are the literature's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from msgspec import Meta, structs

from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.classic.images import ClassicImages
from colorfast.benchmarks.scenarios.classic.pixel_maps import mapped_images, rotation_map
from colorfast.benchmarks.scenarios.classic.store import describe_images, open_images
from colorfast.benchmarks.scenarios.description import describe_stream
from colorfast.benchmarks.scenarios.examples import Examples, pictures_of
from colorfast.benchmarks.scenarios.loading import VALIDATION_SHARE
from colorfast.benchmarks.scenarios.metrics import FINAL, MODEL, mean_accuracy
from colorfast.benchmarks.scenarios.orders import OrderSettings, arrange_stream
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.reports.description import Description, Metric
from colorfast.seeding import generator
from colorfast.settings import Positive, setting

TASK_AVERAGE = "task_average"
_MEANINGS = {
    "test": "The data set's test images, which are never trained on.",
    "validation": "A tenth of the training images, held out of the stream.",
}


class Classic(OrderSettings, Scenario):
    """What the five scenarios share."""

    example_noun = "image"

    def load(self, request: LoadRequest) -> ScenarioData:
        images, _ = open_images(request.data, progress=request.progress)
        trained, tested = self.split(images)
        data = self.make_stream(images, trained, tested, request.seed)
        commonest = np.bincount(images.labels[trained]).argmax()
        return replace(
            data,
            validation_sets=data.test_sets if self.evaluate_on == "validation" else None,
            blind_baselines={f"commonest {self.label_noun}": partial(np.full_like, fill_value=commonest)},
            data=describe_images(request.data, images) | data.data,
        )

    def split(self, images: ClassicImages) -> tuple[np.ndarray, np.ndarray]:
        """The images to train on, and those to test on. Validation holds an image out of every task at once."""
        train = np.arange(images.train_count)
        if self.evaluate_on == "test":
            return train, np.arange(images.train_count, len(images.labels))
        held_out = np.sort(generator(0, "validation").permutation(train)[: round(VALIDATION_SHARE * len(train))])
        return np.setdiff1d(train, held_out), held_out

    def make_stream(self, images: ClassicImages, trained: np.ndarray, tested: np.ndarray, seed: int) -> ScenarioData:
        raise NotImplementedError

    def describe(self, data: ScenarioData) -> Description:
        return describe_stream(
            task=self.summary(),
            test_sets={name: _MEANINGS[name] for name in data.test_sets},
            label_names=data.examples.label_names,
            example_noun=self.example_noun,
            label_noun=self.label_noun,
            group_noun=self.group_noun,
            baselines=dict.fromkeys(data.blind_baselines, f"Always the commonest {self.label_noun} of the stream."),
        )


class SplitClasses(Classic):
    """Class-incremental learning: each task brings new classes, and one head answers for them all."""

    experiences: Positive = setting(5, "The tasks that the classes are divided into.")
    class_order: Literal["fixed", "drawn"] = setting(
        "fixed", "`fixed`: as the data numbers them. `drawn`: by the seed."
    )

    has_fixed_split = True
    label_noun = group_noun = "class"

    def make_stream(self, images: ClassicImages, trained: np.ndarray, tested: np.ndarray, seed: int) -> ScenarioData:
        arrange = partial(
            arrange_stream,
            trained,
            images.labels[trained],
            experiences=self.experiences,
            seed=seed,
            draw_class_order=self.class_order == "drawn",
        )
        # The tasks are those of the sorted stream, so that their average means the same in every order.
        task_of_class = np.zeros(len(images.label_names), int)
        for task, rows in enumerate(arrange(settings=OrderSettings())):
            task_of_class[images.labels[rows]] = task
        examples = replace(
            Examples.from_arrays(images.pixels, images.labels, label_names=images.label_names),
            ids=images.ids,
            facets={"task": (task_of_class[images.labels], _task_names(self.experiences))},
        )
        return ScenarioData(examples=examples, experiences=arrange(settings=self), test_sets={self.evaluate_on: tested})

    def describe(self, data: ScenarioData) -> Description:
        description = super().describe(data)
        average = Metric("Mean over tasks", "The mean over tasks of the final correct / total, as most papers report.")
        return structs.replace(
            description,
            metrics=description.metrics | {TASK_AVERAGE: average},
            details=[TASK_AVERAGE, *description.details],
            closing_lines={"At the end, %": {"mean over tasks": TASK_AVERAGE}} | description.closing_lines,
        )

    def metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        at_end = counts[(counts["predictor"] == MODEL) & (counts["position"] == counts["position"].max())]
        occasion = FINAL if (at_end["occasion"] == FINAL).any() else "curve"
        average = mean_accuracy(at_end[at_end["occasion"] == occasion], "task")
        return super().metrics(counts, data) | {TASK_AVERAGE: average}

    def final_metrics(self, counts: pd.DataFrame, data: ScenarioData) -> dict[str, float | None]:
        return super().final_metrics(counts, data) | {TASK_AVERAGE: mean_accuracy(counts, "task")}


class SplitMnist(SplitClasses):
    """Name each handwritten digit, with new digits in each task."""

    data_sets = ("mnist",)
    default_model = "mlp"
    label_noun = group_noun = "digit"
    defaults: ClassVar[Mapping[str, object]] = {
        "optimizer": "sgd", "lr": 0.03, "batch_size": 10, "memory": 500, "eval_batch_size": 512,
    }  # fmt: skip


class SplitCifar10(SplitClasses):
    """Name the class of each CIFAR-10 image, with new classes in each task."""

    data_sets = ("cifar10",)
    default_model = "slim-resnet18"
    defaults: ClassVar[Mapping[str, object]] = {"optimizer": "sgd", "lr": 0.1, "batch_size": 10, "memory": 1000}


class SplitCifar100(SplitCifar10):
    """Name the class of each CIFAR-100 image, with new classes in each task."""

    data_sets = ("cifar100",)
    defaults: ClassVar[Mapping[str, object]] = {**SplitCifar10.defaults, "experiences": 20, "memory": 2000}


class MappedMnist(Classic):
    """Domain-incremental learning: each task is all of MNIST, with its pixels moved in a new way."""

    experiences: Annotated[int, Meta(ge=1, le=200)] = setting(20, "The tasks. Each holds every image.")

    data_sets = ("mnist",)
    default_model = "mlp"
    label_noun = "digit"
    group_noun = "task"
    defaults: ClassVar[Mapping[str, object]] = {**SplitMnist.defaults, "lr": 0.2, "batch_size": 128}

    def draw_map(self, height: int, width: int, random: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def make_stream(self, images: ClassicImages, trained: np.ndarray, tested: np.ndarray, seed: int) -> ScenarioData:
        count, _, height, width = images.pixels.shape
        random = generator(seed, "pixel maps")
        maps = np.stack([self.draw_map(height, width, random) for _ in range(self.experiences)])
        tasks = np.arange(self.experiences)
        read = partial(mapped_images, images.pixels, maps)
        examples = Examples(
            inputs=read,
            bytes_each=height * width + 1,
            labels=np.tile(images.labels, self.experiences),
            label_names=images.label_names,
            groups=np.repeat(tasks, count),
            group_names=_task_names(self.experiences),
            ids=partial(_ids_in_tasks, images),
            photographs=np.tile(np.arange(count), self.experiences),
            pictures=partial(pictures_of, read),
        )
        train_rows, test_rows = (np.add.outer(tasks * count, part).ravel() for part in (trained, tested))
        stream = arrange_stream(
            train_rows,
            examples.groups[train_rows],
            experiences=self.experiences,
            seed=seed,
            settings=self,
            draw_class_order=False,
        )
        # The maps are part of the data: features that were cached under other maps must not be reused.
        fingerprint = sha256(images.fingerprint.encode() + maps.astype("<i8").tobytes()).hexdigest()[:16]
        return ScenarioData(
            examples=examples,
            experiences=stream,
            test_sets={self.evaluate_on: test_rows},
            data={"fingerprint": fingerprint},
        )


class PermutedMnist(MappedMnist):
    """Name each handwritten digit, with the pixels in a new random order in each task."""

    def draw_map(self, height: int, width: int, random: np.random.Generator) -> np.ndarray:
        return random.permutation(height * width)

    def reader(self, data: ScenarioData) -> None:
        """A picture would have to be permuted first."""


class RotatedMnist(MappedMnist):
    """Name each handwritten digit, with the images turned by a new random angle in each task."""

    max_angle: Annotated[float, Meta(ge=0, le=360)] = setting(180.0, "Each task's angle is uniform from 0 to this.")

    def draw_map(self, height: int, width: int, random: np.random.Generator) -> np.ndarray:
        return rotation_map(random.uniform(0, self.max_angle), height, width)


def _task_names(count: int) -> list[str]:
    return [f"task {number}" for number in range(1, count + 1)]


def _ids_in_tasks(images: ClassicImages, rows: np.ndarray) -> list[str]:
    tasks, image_numbers = np.divmod(rows, len(images.labels))
    return [f"task {task + 1}/{name}" for task, name in zip(tasks.tolist(), images.ids(image_numbers), strict=True)]
