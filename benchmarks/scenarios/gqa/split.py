"""Which GQA boxes are trained on, and which make up the three test sets. The run's seed plays no part."""

from dataclasses import dataclass

import pandas as pd

from colorfast.benchmarks.data.gqa.crop_store import labelled_rows
from colorfast.benchmarks.data.labelled import TRAIN
from colorfast.benchmarks.scenarios.gqa.plurals import singular_names
from colorfast.benchmarks.scenarios.labelled.pairs import PairProtocol, commonest_first, split_pairs
from colorfast.benchmarks.scenarios.labelled.split import Split
from colorfast.errors import UserError
from colorfast.settings import NonNegative, Positive, Share, setting


@dataclass(kw_only=True, eq=False)
class SplitSettings:
    objects: Positive = setting(100, "Train on at most this many objects, the commonest.")
    novel_objects: NonNegative = setting(100, "Test on at most this many of the next commonest.")
    merge_plurals: bool = setting(True, "Count a singular and its plural as one object.")
    holdout: Share = setting(0.2, "Share of each object's colours that is never trained on.")
    validation: Share = setting(0.1, "Share of the train file's images kept for validation.")
    split_seed: NonNegative = setting(0, "Chooses the held-out colours and the validation images.")
    min_box_size: Positive = setting(1, "Drop boxes with a side shorter than this, in pixels.")


def split_boxes(boxes: pd.DataFrame, settings: SplitSettings) -> Split:
    rows = labelled_rows(boxes)
    if settings.merge_plurals:
        rows["object"] = rows["object"].map(singular_names(rows["object"].unique()))
    is_small = boxes[["box_width", "box_height"]].to_numpy().min(axis=1) < settings.min_box_size
    ranked = commonest_first(rows["object"][(rows["side"] == TRAIN) & ~is_small])
    if not ranked:
        raise UserError(
            f"The train file has no box with one colour and sides of {settings.min_box_size} px or more. "
            "Lower min_box_size, or use other data."
        )
    protocol = PairProtocol(
        trained_objects=ranked[: settings.objects],
        novel_objects=ranked[settings.objects :][: settings.novel_objects],
        holdout=settings.holdout,
        validation=settings.validation,
        split_seed=settings.split_seed,
        example_noun="box",
        label_noun="colour",
    )
    return split_pairs(rows, protocol, {"smaller than min_box_size": is_small})
