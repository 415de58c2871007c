"""The table of labelled images. GQA's reader fills it, and so does the reader of a user's own files."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from colorfast.benchmarks.data.store import CropStore

TRAIN, VALIDATION, TEST = SIDES = ("train", "validation", "test")


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledImages:
    """`rows` has one row for each example, with these columns:

    id      what names it in a run's predictions
    crop    its row in the store
    label   an index into `label_names`
    object  its object's name, if the data has objects
    side    one of SIDES, or empty if the data comes without a split
    unit    equal for rows that must stay on one side of a split
    """

    store: CropStore
    rows: pd.DataFrame
    label_names: Sequence[str]
    fingerprint: str
    dropped: dict[str, int]  # what is no example, counted by reason
    notes: list[str] = field(default_factory=list)  # what the user should know about how the data was read

    def sizes(self) -> np.ndarray:
        """The width and height of each row's image, or of its box, before any resizing."""
        return self.store.boxes[["box_width", "box_height"]].to_numpy()[self.rows["crop"]]

    def read(self, rows: np.ndarray, size: int, threads: int = 1) -> np.ndarray:
        """Images as uint8 [len(rows), size, size, 3]."""
        return self.store.read(self.rows["crop"].to_numpy()[rows], size, threads)
