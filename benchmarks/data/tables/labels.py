"""The labels and the split that a table gives, tidied."""

import shlex
from collections.abc import Sequence

import pandas as pd

from colorfast.benchmarks.data.tables.columns import TableSettings, listed
from colorfast.benchmarks.data.tables.listing import Listing
from colorfast.benchmarks.data.tables.spelling import column_key, label_key, side_named, usual_spellings
from colorfast.errors import UserError, unknown_name

MOST_LABELS = 10_000
_LOOK_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-"}
_SPELLINGS_SHOWN = 5


def cells_of(listing: Listing, column: str) -> list[str]:
    key = column_key(column)
    return [record.cells.get(key, "") for record in listing.records]


def drop_rows(rows: pd.DataFrame, is_dropped: pd.Series, reason: str, listing: Listing) -> pd.DataFrame:
    if is_dropped.all():
        raise UserError(f"Every row of {listing.title} is dropped ({reason}). Check the columns that you chose.")
    if is_dropped.any():
        listing.dropped[reason] += rows["place"][is_dropped].tolist()
    return rows[~is_dropped]


def read_sides(listing: Listing, column: str) -> list[str]:
    """Each record's side. It is empty where the cell is, or there is no such column."""
    if column.lower() in ("", "none") or (column == TableSettings.split_column and not listing.has(column)):
        return [""] * len(listing.records)
    listing.check([("split_column", column)])
    cells = cells_of(listing, column)
    for record, cell in zip(listing.records, cells, strict=True):
        if cell and not side_named(cell):
            raise UserError(
                f"In {record.place}, the column {column} holds {cell!r}. Write train, validation or test, "
                "or set split_column=none to have a split drawn."
            )
    return [side_named(cell) or "" for cell in cells]


def tidy_labels(
    rows: pd.DataFrame, listing: Listing, settings: TableSettings, columns: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows that have all their labels, each label in one spelling, and notes on what was done."""
    key_of = label_key if settings.merge_spellings else str
    ignored = {key_of(label) for label in listed(settings.ignore_labels)}
    known = {key_of(label) for column in columns for label in rows[column].unique()}
    if unknown := ignored - known:
        raise unknown_name("label", min(unknown), known, "Correct ignore_labels. `data info` lists the labels.")
    for column in columns:
        rows = drop_rows(rows, rows[column] == "", f"no {column}", listing)
        rows = drop_rows(rows, rows[column].map(key_of).isin(ignored), "in ignore_labels", listing)
    sides = set(rows["side"].unique())
    if len(sides) == 2 and "" in sides:
        without_side = rows["place"][rows["side"] == ""]
        raise UserError(
            f"Some rows are on the side {max(sides)}, and the others, such as {without_side.iloc[0]}, are on none. "
            "Give each row its side, or set split_column=none to have a split drawn."
        )
    if sides != {""}:
        rows = drop_rows(rows, rows["side"] == "", "on no side of the split", listing)

    notes = []
    for column in columns:
        if settings.merge_spellings:
            usual = usual_spellings(rows[column].tolist())
            rows[column] = rows[column].map(usual)
            if merged := [f"{label!r} as {name!r}" for label, name in usual.items() if label != name]:
                more = f", and {len(merged) - _SPELLINGS_SHOWN:,} more" if len(merged) > _SPELLINGS_SHOWN else ""
                notes.append(f"Read {', '.join(merged[:_SPELLINGS_SHOWN])}{more}. merge_spellings=False keeps them.")
        _check_labels(rows, column)
        for label in sorted(rows[column].unique()):
            if label_key(label) in _LOOK_MISSING:
                value = shlex.quote("None+" if label == "None" else label)  # None alone means no setting
                notes.append(f"{label!r} counts as a label. If it means that there is none, set ignore_labels={value}.")
    return rows, notes


def _check_labels(rows: pd.DataFrame, column: str) -> None:
    labels = rows.drop_duplicates(column)
    lists = labels[labels[column].str.fullmatch(r"\[.*,.*\]|\{.*:.*\}")]
    if len(lists):
        first = lists.iloc[0]
        raise UserError(f"In {first['place']}, the {column} is {first[column]}. Give each row one {column}.")
    if len(labels) > MOST_LABELS:
        raise UserError(f"There are {len(labels):,} {column}s, and the limit is {MOST_LABELS:,}. Check the column.")
    if column == "label" and len(labels) == 1:
        raise UserError(f"Every image has the label {labels[column].iloc[0]!r}. Choose a column with two or more.")
