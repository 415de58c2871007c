"""What a protocol makes of the table of labelled images."""

from dataclasses import dataclass, field

import numpy as np

type Pair = tuple[int, int]  # (object, label)


@dataclass(frozen=True, kw_only=True)
class Split:
    """Sets of rows of the table. Where the data has no objects, each class takes an object's place."""

    object_names: list[str]  # the trained objects, then the novel ones
    trained_objects: int
    object_of: np.ndarray  # for each row, an index into object_names; -1 if the row's object is not used
    train: np.ndarray
    validation: dict[str, np.ndarray]
    test: dict[str, np.ndarray]
    unused: dict[str, int]  # every other row, counted by reason
    held_out: set[Pair] = field(default_factory=set)


def counted(masks: dict[str, np.ndarray]) -> dict[str, int]:
    return {reason: int(mask.sum()) for reason, mask in masks.items() if mask.any()}
