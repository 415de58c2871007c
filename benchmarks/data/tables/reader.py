"""A user's labelled images, in any of their forms, as the one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from colorfast.benchmarks.data.labelled import LabelledImages
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.data.store import STANDARD_SIDE, Corners, CropStore
from colorfast.benchmarks.data.tables.boxes import read_boxes
from colorfast.benchmarks.data.tables.columns import USUAL_IMAGE_COLUMNS, TableSettings, listed
from colorfast.benchmarks.data.tables.files import Entry, is_image, list_files
from colorfast.benchmarks.data.tables.forms import open_source, read_listing
from colorfast.benchmarks.data.tables.labels import cells_of, drop_rows, read_sides, tidy_labels
from colorfast.benchmarks.data.tables.listing import Listing
from colorfast.benchmarks.data.tables.matching import Reference, find_images
from colorfast.benchmarks.data.tables.picture_store import store_pictures
from colorfast.benchmarks.data.tables.spelling import column_key, label_key, natural_order, side_of_path
from colorfast.errors import UserError

LABEL_ONLY = {"label_column": "label"}
_PLACES_SHOWN = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class UserImages(LabelledImages):
    """Its rows also have a `place` for messages, and digests of their `picture` and of their `pixels` once cropped."""

    has_novel_pairs: bool  # whether its split was made to hold out pairs of object and attribute


def read_labelled_images(
    paths: Sequence[Path],
    settings: TableSettings | None = None,
    columns: Mapping[str, str] = LABEL_ONLY,
    *,
    image_size: int = STANDARD_SIDE,
    progress: bool = True,
) -> UserImages:
    """The images in these folders, zips and tables. Their order depends on their content alone.

    `columns` holds the label's column and then any object's column, each by the name of its setting.
    """
    settings = settings or TableSettings()
    with open_source(paths) as source:
        files = list_files(source)
        listing = _read_listing(source, files, settings, columns)
        rows = _read_rows(listing, settings, columns)
        images = [entry for entry in files if is_image(entry.path)]
        rows = _with_files(rows, listing, source, images)
        if listing.is_table and settings.split_column == TableSettings.split_column and not listing.has("split"):
            rows = _with_sides_of_folders(rows)
        unlisted_notes = _unlisted_notes(images, rows) if listing.is_table else []
        requests = list(zip(rows["entry"], rows["box"], strict=True))
        store, outcomes = store_pictures(requests, image_size, progress)
    rows["crop"] = pd.Series([outcomes[request] for request in requests], rows.index, object)
    listed_rows = len(rows)
    for reason in sorted({outcome for outcome in outcomes.values() if isinstance(outcome, str)}):
        rows = drop_rows(rows, rows["crop"] == reason, reason, listing)
    if 2 * len(rows) < listed_rows:
        raise UserError(f"Most images cannot be used. {' '.join(_dropped_notes(listing))} Check the files and boxes.")
    rows, notes = tidy_labels(rows, listing, settings, ["label", "object"][: len(columns)])
    return _as_table(rows, store, listing, [*unlisted_notes, *notes])


def read_columns(paths: Sequence[Path], settings: TableSettings, columns: Mapping[str, str]) -> Listing:
    """The data's columns, unchecked, and without reading any image."""
    with open_source(paths) as source:
        return _read_listing(source, list_files(source), settings, columns)


def _read_listing(source: Source, files: list[Entry], settings: TableSettings, columns: Mapping[str, str]) -> Listing:
    wanted = [*columns.values(), settings.split_column, *listed(settings.box_columns), *listed(settings.keep_together)]
    wanted += [settings.image_column] if settings.image_column else USUAL_IMAGE_COLUMNS
    return read_listing(source, files, settings.path_pattern, {column_key(column) for column in wanted})


def _read_rows(listing: Listing, settings: TableSettings, columns: Mapping[str, str]) -> pd.DataFrame:
    image_column = settings.image_column or next(filter(listing.has, USUAL_IMAGE_COLUMNS), USUAL_IMAGE_COLUMNS[0])
    needed = [("image_column", image_column), *columns.items()]
    needed += [("box_columns", column) for column in listed(settings.box_columns)]
    needed += [("keep_together", column) for column in listed(settings.keep_together)]
    listing.check(needed)
    if len({column_key(column) for column in columns.values()}) < len(columns):
        raise UserError(f"{' and '.join(columns)} name the same column. Choose two different ones.")
    if not listing.records:
        raise UserError(f"{listing.title} has no row that fits its header. Add a row for each image.")

    rows = pd.DataFrame({"place": [record.place for record in listing.records], "object": ""})
    rows["folder"] = [record.folder for record in listing.records]
    rows["image"] = cells_of(listing, image_column)
    for name, column in zip(("label", "object"), columns.values(), strict=False):
        rows[name] = cells_of(listing, column)
    for number, column in enumerate(listed(settings.keep_together)):
        rows[f"together {number}"] = [label_key(cell) for cell in cells_of(listing, column)]
    rows["side"] = read_sides(listing, settings.split_column)
    rows["box"] = None
    if settings.box_columns:
        rows["box"] = pd.Series(read_boxes(listing.records, settings), dtype=object)
        rows = drop_rows(rows, rows["box"].isna(), "no box", listing)
    return drop_rows(rows, rows["image"] == "", "no image named", listing)


def _with_files(rows: pd.DataFrame, listing: Listing, source: Source, images: list[Entry]) -> pd.DataFrame:
    references = [Reference(*values) for values in rows[["image", "folder", "side"]].to_numpy().tolist()]
    found = find_images(dict.fromkeys(references), images)
    rows = rows.assign(entry=pd.Series([found.get(reference) for reference in references], rows.index, object))
    missing = rows[rows["entry"].isna()]
    if 2 * len(missing) > len(rows) or (len(missing) and source.broken_zips):
        there = f"Its images are named like {images[0].path}" if images else "It has no image"
        raise source.missing_file_error(
            f"{len(missing):,} of the {len(rows):,} images are not in {source}, such as {missing['image'].iloc[0]!r} "
            f"of {missing['place'].iloc[0]}. {there}. Check image_column, add the images with another --data, or "
            "remove the rows that have none."
        )
    return drop_rows(rows, rows["entry"].isna(), "image not found", listing)


def _with_sides_of_folders(rows: pd.DataFrame) -> pd.DataFrame:
    """A table has no need of a split column if all its images lie in folders such as train and test."""
    sides = [side_of_path(entry.path) for entry in rows["entry"]]
    return rows.assign(side=sides) if all(sides) and len(set(sides)) > 1 else rows


def _as_table(rows: pd.DataFrame, store: CropStore, listing: Listing, notes: list[str]) -> UserImages:
    rows["crop"] = rows["crop"].astype(int)
    for column in ("file", "picture", "pixels"):
        rows[column] = store.boxes[column].to_numpy()[rows["crop"]]
    rows["id"] = [_example_id(entry, box) for entry, box in zip(rows["entry"], rows["box"], strict=True)]
    label_names = sorted(rows["label"].unique(), key=natural_order)
    rows["label"] = pd.Index(label_names).get_indexer(pd.Index(rows["label"]))
    object_names = sorted(rows["object"].unique(), key=natural_order)
    rows["object number"] = pd.Index(object_names).get_indexer(pd.Index(rows["object"]))

    content = ["file", "label", "object number", "side"]
    together = [column for column in rows.columns if column.startswith("together ")]
    rows = rows.sort_values([*content, *together, "id"], ignore_index=True)
    rows["unit"] = _units(rows, ["picture", "pixels", *together])
    fingerprint = sha256(repr([label_key(name) for name in (*label_names, *object_names)]).encode())
    fingerprint.update(rows[[*content, "unit"]].to_csv(index=False, lineterminator="\n").encode())
    return UserImages(
        store=store,
        rows=rows[["id", "crop", "label", "object", "side", "unit", "place", "picture", "pixels"]],
        label_names=label_names,
        fingerprint=fingerprint.hexdigest()[:16],
        dropped={reason: len(places) for reason, places in listing.dropped.items()},
        notes=[*_dropped_notes(listing), *notes, *_copy_notes(rows)],
        has_novel_pairs=listing.has_novel_pairs,
    )


def _example_id(entry: Entry, box: Corners | None) -> str:
    return f"{entry.path}#{','.join(map(str, box))}" if box else entry.path


def _units(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Rows that are linked by equal values, even through other rows, get one number. Empty cells link nothing."""
    numbers = np.arange(len(rows))
    links = []
    for column in columns:
        first_equal = pd.Series(numbers).groupby(rows[column]).transform("first")
        links.append(np.where(rows[column] == "", numbers, first_equal))
    starts, ends = np.tile(numbers, len(columns)), np.concatenate(links)
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(rows), len(rows)))
    return pd.factorize(connected_components(graph, directed=False)[1])[0]


def _dropped_notes(listing: Listing) -> list[str]:
    notes = []
    for reason, places in listing.dropped.items():
        more = f", and {len(places) - _PLACES_SHOWN:,} more" if len(places) > _PLACES_SHOWN else ""
        notes.append(f"Dropped {len(places):,} ({reason}): {', '.join(places[:_PLACES_SHOWN])}{more}.")
    return notes


def _unlisted_notes(images: list[Entry], rows: pd.DataFrame) -> list[str]:
    used = {entry.place for entry in rows["entry"]}
    unused = [image.path for image in images if image.place not in used]
    return [f"{len(unused):,} image files have no usable row, such as {unused[0]}."] if unused else []


def _copy_notes(rows: pd.DataFrame) -> list[str]:
    copies = rows[rows["pixels"].duplicated(keep=False)]
    if copies.empty:
        return []
    disagreeing = copies[copies.groupby("pixels")["label"].transform("nunique") > 1]
    notes = [f"{len(copies):,} rows share their pixels with another. Such rows stay on one side of the split."]
    if len(disagreeing):
        first = disagreeing[disagreeing["pixels"] == disagreeing["pixels"].iloc[0]].drop_duplicates("label")
        places = " and ".join(first["place"][:2])
        if 2 * len(disagreeing) > len(rows):
            raise UserError(
                f"Most images have several labels, as in {places}. "
                "If each row is a part of its image, set box_columns. Otherwise keep one label for each image."
            )
        notes.append(f"{len(disagreeing):,} of them disagree on the label, such as {places}. All are kept.")
    return notes
