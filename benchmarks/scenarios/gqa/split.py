"""Which GQA boxes are trained on, and which make up the three test sets. The run's seed plays no part."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from colorfast.benchmarks.scenarios.gqa.plurals import singular_names
from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.settings import NonNegative, Positive, Share, setting

type Pair = tuple[int, int]  # (object, colour)


@dataclass(kw_only=True, eq=False)
class SplitSettings:
    objects: Positive = setting(100, "Train on at most this many objects, the commonest.")
    novel_objects: NonNegative = setting(100, "Test on at most this many of the next commonest.")
    merge_plurals: bool = setting(True, "Count a singular and its plural as one object.")
    holdout: Share = setting(0.2, "Share of each object's colours that is never trained on.")
    validation: Share = setting(0.1, "Share of the train file's images kept for validation.")
    split_seed: NonNegative = setting(0, "Chooses the held-out colours and the validation images.")
    min_box_size: Positive = setting(1, "Drop boxes with a side shorter than this, in pixels.")


@dataclass(frozen=True)
class Split:
    """Sets of rows of the box table."""

    object_names: list[str]  # commonest first: the trained objects, then the novel ones
    trained_objects: int
    object_of: np.ndarray  # for each row, an index into object_names; -1 if the row's object is not used
    held_out: set[Pair]
    train: np.ndarray
    validation: dict[str, np.ndarray]
    test: dict[str, np.ndarray]
    unused: dict[str, int]  # every other row, counted by reason


def split_boxes(boxes: pd.DataFrame, settings: SplitSettings) -> Split:
    names = boxes["name"]
    if settings.merge_plurals:
        names = names.map(singular_names(names.unique()))
    colour = boxes["colour"].to_numpy()
    in_train_file = (boxes["part"] == "train").to_numpy()
    is_large = boxes[["box_width", "box_height"]].to_numpy().min(axis=1) >= settings.min_box_size

    counts = Counter(names[in_train_file & is_large].tolist())
    ranked = sorted(counts, key=lambda name: (-counts[name], name))[: settings.objects + settings.novel_objects]
    if not ranked:
        raise UserError(
            f"The train file has no box with one colour and sides of {settings.min_box_size} px or more. "
            "Lower min_box_size, or use other data."
        )
    trained_objects = min(settings.objects, len(ranked))
    object_of = np.where(is_large, pd.Index(ranked).get_indexer(pd.Index(names)), -1)
    is_trained_object = (object_of >= 0) & (object_of < trained_objects)
    pairs = pd.MultiIndex.from_arrays([object_of, colour])

    held_out = _hold_out_colours(set(pairs[in_train_file & is_trained_object]), settings)
    is_trainable = in_train_file & is_trained_object & ~pairs.isin(held_out)
    examples = boxes.assign(object=object_of, is_trainable=is_trainable)
    in_validation = boxes["image"].isin(_validation_images(examples[in_train_file], settings)).to_numpy()
    in_train = is_trainable & ~in_validation

    # "Seen" goes by what is really trained on: a pair that only test images hold is novel too.
    is_seen = pairs.isin(pairs[in_train])
    has_trained_colour = np.isin(colour, colour[in_train])
    kinds = {
        "seen": is_seen,
        "novel_combination": is_trained_object & ~is_seen & has_trained_colour,
        "novel_object": (object_of >= trained_objects) & has_trained_colour,
    }
    is_used_object = object_of >= 0
    is_tested_image = in_validation | ~in_train_file
    unused = {
        "smaller than min_box_size": ~is_large,
        "rarer object": is_large & ~is_used_object,
        "novel object in a training image": ~is_tested_image & (object_of >= trained_objects),
        "held-out colour in a training image": ~is_tested_image & is_trained_object & ~is_trainable,
        "test box of a colour never trained on": is_tested_image & is_used_object & ~has_trained_colour,
    }
    return Split(
        object_names=ranked,
        trained_objects=trained_objects,
        object_of=object_of,
        held_out=held_out,
        train=np.flatnonzero(in_train),
        validation={name: np.flatnonzero(kind & in_validation) for name, kind in kinds.items()},
        test={name: np.flatnonzero(kind & ~in_train_file) for name, kind in kinds.items()},
        unused={reason: int(mask.sum()) for reason, mask in unused.items() if mask.any()},
    )


def _hold_out_colours(pairs: set[Pair], settings: SplitSettings) -> set[Pair]:
    """The nearest whole share of each object's colours, never an object's or a colour's last pair."""
    colours_of_object = Counter(item for item, _ in pairs)
    objects_left = Counter(colour for _, colour in pairs)
    quota = {item: min(int(settings.holdout * n + 0.5), n - 1) for item, n in colours_of_object.items()}
    held_out = set()
    for item, colour in generator(settings.split_seed, "held-out colours").permutation(sorted(pairs)).tolist():
        if quota[item] > 0 and objects_left[colour] > 1:
            held_out.add((item, colour))
            quota[item] -= 1
            objects_left[colour] -= 1
    return held_out


def _validation_images(examples: pd.DataFrame, settings: SplitSettings) -> list[str]:
    """Images drawn at random, passing over any that holds the last training example of an object or colour."""
    supply: dict[str, list[tuple[str, int]]] = {image: [] for image in sorted(set(examples["image"].tolist()))}
    trainable = examples.loc[examples["is_trainable"], ["image", "object", "colour"]]
    for image, item, colour in trainable.to_numpy().tolist():
        supply[image] += [("object", item), ("colour", colour)]
    left = Counter(key for keys in supply.values() for key in keys)

    wanted = int(settings.validation * len(supply) + 0.5)
    chosen: list[str] = []
    for image in generator(settings.split_seed, "validation images").permutation(list(supply)).tolist():
        if len(chosen) == wanted:
            break
        taken = Counter(supply[image])
        if all(left[key] > count for key, count in taken.items()):
            left.subtract(taken)
            chosen.append(image)
    return chosen
