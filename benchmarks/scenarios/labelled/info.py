"""What `data info` and `data prepare` do with a user's own images. Nothing here imports torch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from colorfast.benchmarks.data.catalog import BUILTIN, DATA_SETS, DataChoice, as_list, has_part_of, resolve_paths
from colorfast.benchmarks.data.labelled import TEST, LabelledImages
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.data.tables.forms import may_have_labels
from colorfast.benchmarks.data.tables.reader import read_columns
from colorfast.benchmarks.scenarios.labelled.protocols import (
    PROTOCOLS,
    AttributeProtocol,
    ClassProtocol,
    ImageProtocol,
    describe_data,
)
from colorfast.benchmarks.scenarios.labelled.sides import given_sides
from colorfast.benchmarks.scenarios.labelled.split import Split
from colorfast.errors import unknown_name
from colorfast.settings import build, declared, resolve


def choose_protocol(data: DataChoice, name: str | None, settings: Mapping[str, object]) -> str | None:
    """The scenario that a `data` command means, or None if it is about an official data set."""
    if name is not None:
        if name not in PROTOCOLS and name not in DATA_SETS:
            raise unknown_name("data set", name, [*DATA_SETS, *PROTOCOLS])
        return name if name in PROTOCOLS else None
    if not as_list(data) or BUILTIN in as_list(data):
        return None
    paths = resolve_paths(as_list(data))
    with Source(paths) as source:
        if any(has_part_of(source, data_set) for data_set in DATA_SETS):
            return None
        if "path_pattern" not in settings and not may_have_labels(source):
            return None
    only_attributes = settings.keys() & declared(AttributeProtocol).keys() - declared(ClassProtocol).keys()
    only_classes = settings.keys() & declared(ClassProtocol).keys() - declared(AttributeProtocol).keys()
    if only_attributes or only_classes:
        return "attributes" if only_attributes else "classes"
    protocol = _build("attributes", settings)
    listing = read_columns(paths, protocol, protocol.label_columns() | ClassProtocol().label_columns())
    if not listing.has("label"):
        listing.advice = "For the scenario `classes`, set label_column instead."
        if not listing.has("object") or not listing.has("attribute"):
            listing.check(list(protocol.label_columns().items()))
    return "attributes" if listing.has("object") and listing.has("attribute") else "classes"


def prepare_images(name: str, data: DataChoice, settings: Mapping[str, object], progress: bool) -> dict[str, Any]:
    paths = _paths(data)
    images = _build(name, settings).read_images(paths, progress)
    stores = [str(images.store.folder)]
    return describe_data(paths, images) | {"stores": stores, "notes": images.notes, "is_default": False}


def images_info(name: str, data: DataChoice, settings: Mapping[str, object], progress: bool) -> dict[str, Any]:
    """Every row of the table, or image in the folders, is in one of `sizes`, `dropped` and `unused`."""
    paths, protocol = _paths(data), _build(name, settings)
    images = protocol.read_images(paths, progress)
    split = protocol.split(images)
    counts = {"usable": len(images.rows), "with different pixels": int(images.rows["pixels"].nunique())}
    size = protocol.size_for(images)
    notes = [*images.notes, _split_note(images), f"Runs resize the images to {size} by {size} pixels (image_size)."]
    info = {"data": describe_data(paths, images), "images": counts, **split_sizes(images, split), "notes": notes}
    if name == "classes":
        return info | {"classes": tally(split.object_of[split.train], split.object_names)}
    return info | pair_lists(images, split, "attributes")


def split_sizes(images: LabelledImages, split: Split) -> dict[str, dict[str, int]]:
    sizes = {"train": len(split.train)} | {name: len(rows) for name, rows in split.test.items()}
    for name, rows in split.validation.items():
        sizes["validation" if len(split.validation) == 1 else f"validation {name}"] = len(rows)
    return {"sizes": sizes, "dropped": images.dropped, "unused": split.unused}


def pair_lists(images: LabelledImages, split: Split, labels_key: str) -> dict[str, Any]:
    return {
        "objects": tally(split.object_of[split.train], split.object_names),
        "novel_objects": split.object_names[split.trained_objects :],
        labels_key: tally(images.rows["label"].to_numpy()[split.train], images.label_names),
        "held_out": [(split.object_names[item], images.label_names[label]) for item, label in sorted(split.held_out)],
    }


def tally(indices: np.ndarray, names: Sequence[str]) -> dict[str, int]:
    return {names[index]: count for index, count in Counter(indices.tolist()).most_common()}


def _paths(data: DataChoice) -> list[Path]:
    return resolve_paths(as_list(data))


def _build(name: str, settings: Mapping[str, object]) -> ImageProtocol:
    return build(PROTOCOLS[name], resolve([PROTOCOLS[name]], settings))


def _split_note(images: LabelledImages) -> str:
    if given_sides(images.rows) is None:
        return "The data gives no split, so split_seed draws one."
    if not (images.rows["side"] == TEST).any():
        return "The split is the data's. It has no test side, so its validation side is tested on."
    return "The split is the data's."
