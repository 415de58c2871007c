"""MNIST or CIFAR as folders of images, read as any labelled images are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from colorfast.benchmarks.data.classic import ClassicSet
from colorfast.benchmarks.data.labelled import TEST, TRAIN
from colorfast.benchmarks.data.tables.columns import TableSettings
from colorfast.benchmarks.data.tables.picture_store import UNUSABLE_IMAGE_REASONS
from colorfast.benchmarks.data.tables.reader import UserImages, read_labelled_images
from colorfast.benchmarks.scenarios.labelled.sides import describe_leaks, given_sides, leaking_rows
from colorfast.errors import UserError

_OTHER_SCENARIO = "For other images, use the scenario `classes`."


def read_classic_folders(
    data_set: ClassicSet, paths: Sequence[Path]
) -> tuple[list[np.ndarray], list[np.ndarray], list[str]]:
    """The pixels of the training part and the test part, their labels, and the labels' names."""
    images = read_labelled_images(paths, TableSettings(path_pattern="{label}/*"), progress=False)
    sides = given_sides(images.rows)
    if sides is None or len(images.label_names) != data_set.classes:
        raise UserError(
            f"As images, {data_set.title} needs the folders train and test, each with one folder for each of its "
            f"{data_set.classes} classes. The images here, such as {images.rows['id'].iloc[0]}, lie in folders of "
            f"{len(images.label_names):,} names. {_OTHER_SCENARIO}"
        )
    if images.dropped.keys() & UNUSABLE_IMAGE_REASONS:
        raise UserError(f"{data_set.title} is not whole. {' '.join(images.notes)} Replace or remove those images.")
    rows = images.rows.assign(side=sides.where(sides == TEST, TRAIN))  # these scenarios draw their own validation
    if leaking_rows(rows).any():
        raise UserError(f"{describe_leaks(rows)}\nRemove the training copies, or use the official files.")
    parts = [np.flatnonzero(sides != TEST), np.flatnonzero(sides == TEST)]
    pixels = [_pixels(data_set, images, part) for part in parts]
    return pixels, [rows["label"].to_numpy()[part] for part in parts], list(images.label_names)


def _pixels(data_set: ClassicSet, images: UserImages, rows: np.ndarray) -> np.ndarray:
    """uint8 [len(rows), channels, height, width], exactly as the files have them."""
    channels, side, _ = data_set.shape
    is_odd = (images.sizes()[rows] != side).any(axis=1)
    pixels = images.read(rows, side).transpose(0, 3, 1, 2)
    if channels == 1:
        is_odd |= (pixels != pixels[:, :1]).any(axis=(1, 2, 3))
    if is_odd.any():
        kind = "greyscale image" if channels == 1 else "image"
        raise UserError(
            f"{images.rows['id'].iloc[rows[is_odd][0]]} is no {kind} of {side} by {side} pixels, "
            f"as those of {data_set.title} are. {_OTHER_SCENARIO}"
        )
    return pixels[:, :channels]
