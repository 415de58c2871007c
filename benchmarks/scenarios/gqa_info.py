"""What a GQA data set holds, and how the protocol divides it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from colorfast.benchmarks.data.catalog import DataChoice, find_data
from colorfast.benchmarks.data.gqa import COLOURS
from colorfast.benchmarks.scenarios.gqa_split import SplitSettings, split_boxes
from colorfast.settings import build, resolve


def data_info(
    data: DataChoice = None, *, settings: Mapping[str, object] | None = None, progress: bool = True
) -> dict[str, Any]:
    """Counts of boxes. Every box of the scene graphs is in one of `sizes`, `dropped` and `unused`."""
    split_settings = build(SplitSettings, resolve([SplitSettings], settings or {}))
    found = find_data(data)
    store = found.store(progress=progress)
    split = split_boxes(store.boxes, split_settings)
    objects = Counter(split.object_names[item] for item in split.object_of[split.train])
    colours = Counter(COLOURS[colour] for colour in store.boxes["colour"].to_numpy()[split.train])
    return {
        "data": found.describe(store),
        "images": int(store.boxes["image"].nunique()),
        "sizes": {"train": len(split.train)}
        | {name: len(rows) for name, rows in split.test.items()}
        | {f"validation {name}": len(rows) for name, rows in split.validation.items()},
        "dropped": store.dropped,
        "unused": split.unused,
        "objects": dict(objects.most_common()),
        "novel_objects": split.object_names[split.trained_objects :],
        "colours": dict(colours.most_common()),
        "held_out": [(split.object_names[item], COLOURS[colour]) for item, colour in sorted(split.held_out)],
    }
