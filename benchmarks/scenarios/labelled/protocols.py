"""How `attributes` and `classes` read and divide a user's images. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from msgspec import Meta

from colorfast.benchmarks.data.labelled import TEST, TRAIN, VALIDATION
from colorfast.benchmarks.data.store import STANDARD_SIDE
from colorfast.benchmarks.data.tables.columns import TableSettings
from colorfast.benchmarks.data.tables.reader import UserImages, read_labelled_images
from colorfast.benchmarks.data.tables.spelling import natural_order
from colorfast.benchmarks.scenarios.labelled.pairs import PairProtocol, commonest_first, split_pairs
from colorfast.benchmarks.scenarios.labelled.sides import describe_leaks, draw_units, given_sides, leaking_rows
from colorfast.benchmarks.scenarios.labelled.split import Split, counted
from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.settings import NonNegative, Positive, Share, setting

DATA_NAME = "table"  # never the folder's name, which must not tell two runs apart
_USUAL_HOLDOUT = 0.2
_NOVEL_SHARE = 0.2
_SMALLEST_SIZE, _SIZE_STEP = 32, 16


@dataclass(kw_only=True, eq=False)
class ImageProtocol(TableSettings):
    test_share: Annotated[float, Meta(gt=0, lt=1)] = setting(
        0.2, "Share of the images tested on, if no split is given."
    )
    validation: Share = setting(0.1, "Share of the training images kept for validation, if the split gives none.")
    split_seed: NonNegative = setting(0, "Draws whatever the data leaves open about the split.")
    drop_leaks: bool = setting(False, "Mend a given split that leaks, by leaving rows out. Otherwise it is refused.")
    image_size: Annotated[int, Meta(ge=8, le=1024)] | None = setting(
        None, "Side of the square that an image becomes. None follows the images, from 32 to 224."
    )

    def label_columns(self) -> dict[str, str]:
        """The label's column and then any object's, each by the name of its setting."""
        raise NotImplementedError

    def split(self, images: UserImages) -> Split:
        raise NotImplementedError

    def read_images(self, paths: Sequence[Path] | None, progress: bool) -> UserImages:
        if not paths:
            raise UserError("Name your labelled images with --data: a folder, a zip, or a table and its images.")
        size = self.image_size or STANDARD_SIDE
        return read_labelled_images(paths, self, self.label_columns(), image_size=size, progress=progress)

    def size_for(self, images: UserImages) -> int:
        """Enlarging a small picture costs time, and adds nothing to it."""
        usual = _SIZE_STEP * round(float(np.median(images.sizes().max(axis=1))) / _SIZE_STEP)
        return self.image_size or min(max(usual, _SMALLEST_SIZE), STANDARD_SIDE)

    def _with_sides(self, rows: pd.DataFrame, group: str) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Every row on a side, and by reason the rows to leave out. A drawn test side has its share of each `group`."""
        sides = given_sides(rows)
        if sides is None:
            random = generator(self.split_seed, "test images")
            in_test = draw_units(rows["unit"].to_numpy(), rows[group].to_numpy(), self.test_share, random)
            return rows.assign(side=np.where(in_test, TEST, TRAIN)), {}
        leaks = leaking_rows(rows)
        if leaks.any() and not self.drop_leaks:
            raise UserError(
                f"{describe_leaks(rows, self.keep_together)}\nMove them to one side, set drop_leaks=True to leave "
                "out those that would be trained on, or set split_column=none to have a split drawn."
            )
        if leaks[rows["side"] == TRAIN].all():
            raise UserError("Every training row leaks. Check keep_together, or set split_column=none.")
        return rows.assign(side=sides), {"leaks to another side": leaks}


@dataclass(kw_only=True, eq=False)
class AttributeProtocol(ImageProtocol):
    object_column: str = setting("object", "Holds what arrives in turn, such as the kind of product.")
    attribute_column: str = setting("attribute", "Holds what the model must name, such as the colour.")
    objects: Positive | None = setting(None, "Train on this many objects, the commonest. None: all but the novel ones.")
    novel_objects: NonNegative | None = setting(
        None, "Only test on this many of the next. None: the rarest, up to a fifth of the images or half the objects."
    )
    holdout: Share | None = setting(
        None, "Share of each object's attributes that is never trained on. None: 0.2, or 0 on an official CZSL split."
    )

    def label_columns(self) -> dict[str, str]:
        return {"attribute_column": self.attribute_column, "object_column": self.object_column}

    def split(self, images: UserImages) -> Split:
        rows, left_out = self._with_sides(images.rows, "object")
        kept = rows[~left_out.get("leaks to another side", np.zeros(len(rows), bool))]
        trained, novel = self._choose_objects(kept, images.has_novel_pairs)
        usual_holdout = 0 if images.has_novel_pairs else _USUAL_HOLDOUT
        protocol = PairProtocol(
            trained_objects=trained,
            novel_objects=novel,
            holdout=usual_holdout if self.holdout is None else self.holdout,
            validation=self.validation,
            split_seed=self.split_seed,
            always_holds_out=True,
        )
        return split_pairs(rows, protocol, left_out)

    def _choose_objects(self, rows: pd.DataFrame, is_official: bool) -> tuple[list[str], list[str]]:
        """The trained objects and the novel ones. Those that the train side lacks can only be novel."""
        in_training = rows["object"][rows["side"] == TRAIN]
        trainable = commonest_first(in_training, natural_order)
        only_tested = commonest_first(rows["object"][~rows["object"].isin(trainable)], natural_order)
        if self.objects is not None:
            count = self.objects
        elif self.novel_objects is not None:
            count = len(trainable) + len(only_tested) - self.novel_objects
        elif is_official or only_tested:
            count = len(trainable)
        else:
            count = _usual_trained_objects(in_training.value_counts().to_numpy())
        if count < 1:
            raise UserError(f"novel_objects={self.novel_objects} leaves no object to train on. Lower it.")
        return trainable[:count], [*trainable[count:], *only_tested][: self.novel_objects]


def _usual_trained_objects(counts: np.ndarray) -> int:
    """The fewest that leave the others at most about a fifth of the examples, but at least two, and at least half."""
    share_trained = np.cumsum(counts) / counts.sum()
    nearest = int(np.abs(share_trained - (1 - _NOVEL_SHARE)).argmin()) + 1
    return max(min(nearest, len(counts) - 1), (len(counts) + 1) // 2, 2)


@dataclass(kw_only=True, eq=False)
class ClassProtocol(ImageProtocol):
    label_column: str = setting("label", "Holds the class.")
    classes: Annotated[int, Meta(ge=2)] | None = setting(None, "Use this many classes, the commonest. None: all.")

    def label_columns(self) -> dict[str, str]:
        return {"label_column": self.label_column}

    def split(self, images: UserImages) -> Split:
        rows, left_out = self._with_sides(images.rows, "label")
        label = rows["label"].to_numpy()
        is_kept = ~left_out.get("leaks to another side", np.zeros(len(rows), bool))
        in_train, in_validation, in_test = (
            is_kept & (rows["side"] == side).to_numpy() for side in (TRAIN, VALIDATION, TEST)
        )
        counts = np.bincount(label[in_train], minlength=len(images.label_names))
        commonest = np.argsort(-counts, kind="stable")[: self.classes]
        classes = np.sort(commonest[counts[commonest] > 0])
        if len(classes) < 2:
            raise UserError("Only one class has training images. Check label_column and the split.")
        class_of = np.where(is_kept, pd.Index(classes).get_indexer(pd.Index(label)), -1)
        is_used = class_of >= 0
        if not in_validation.any():
            random = generator(self.split_seed, "validation images")
            drawn = in_train & is_used
            in_validation[drawn] = draw_units(rows["unit"].to_numpy()[drawn], label[drawn], self.validation, random)
        unused = {
            "rarer class": is_kept & ~is_used & (counts[label] > 0),
            "class with no training image": is_kept & (counts[label] == 0),
        }
        return Split(
            object_names=[images.label_names[number] for number in classes.tolist()],
            trained_objects=len(classes),
            object_of=class_of,
            train=np.flatnonzero(in_train & is_used & ~in_validation),
            validation={"test": np.flatnonzero(in_validation & is_used)},
            test={"test": np.flatnonzero(in_test & is_used)},
            unused=counted(left_out | unused),
        )


PROTOCOLS: dict[str, type[ImageProtocol]] = {"attributes": AttributeProtocol, "classes": ClassProtocol}


def describe_data(paths: Sequence[Path], images: UserImages) -> dict[str, Any]:
    """What a record says about its data. There is no larger release that it could fall short of."""
    names = [str(path) for path in paths]
    origin = ", ".join(names)
    return {"name": DATA_NAME, "fingerprint": images.fingerprint, "origin": origin, "paths": names, "is_full": True}
