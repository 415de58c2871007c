"""Tables as people save them: CSV with any usual separator, spreadsheets, and JSON Lines."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from io import BytesIO, StringIO
from itertools import islice
from posixpath import basename, dirname, splitext
from statistics import mode

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from colorfast.benchmarks.data.source import check_size
from colorfast.benchmarks.data.tables.files import Entry
from colorfast.benchmarks.data.tables.listing import Listing, Record
from colorfast.benchmarks.data.tables.spelling import column_key, side_named, trimmed
from colorfast.errors import UserError

LARGEST_TABLE = 200 * 10**6
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 50  # for the header


def read_tables(tables: Sequence[Entry], wanted: Collection[str]) -> Listing:
    """One table, or several that each hold a side of a split. `wanted` are the keys of the columns to look for."""
    are_apart = len({dirname(table.place) for table in tables}) > 1
    parts = [part for table in tables for part in _read_table(table, wanted, by_folder=are_apart)]
    if len(parts) == 1:
        return parts[0][0]
    joined = Listing(", ".join(listing.title for listing, _ in parts), [])
    for listing, side in parts:
        if not side and not basename(listing.title).startswith("metadata."):
            raise UserError(
                f"There are several tables: {joined.title}. Give the one you mean as --data, beside the images. "
                "If it is a sheet, save it as a file of its own. "
                "Several files or sheets are read together only if they are named train, validation and test."
            )
        if side and not listing.has("split"):
            listing.columns.append("split")
            for record in listing.records:
                record.cells["split"] = side
        joined.columns += [column for column in listing.columns if not joined.has(column)]
        joined.records += listing.records
        for reason, places in listing.dropped.items():
            joined.dropped[reason] += places
    return joined


def _read_table(table: Entry, wanted: Collection[str], *, by_folder: bool) -> list[tuple[Listing, str | None]]:
    """Each sheet, with the side that its name gives it or, `by_folder`, its folder's."""
    check_size(table.file, LARGEST_TABLE)
    stem, suffix = splitext(basename(table.place))
    sides = {side_named(word) for word in re.split("[-_. ]", stem)} - {None}
    side = sides.pop() if len(sides) == 1 else None
    if by_folder and not side:
        side = side_named(basename(dirname(table.place)))
    if suffix.lower() == ".jsonl":
        return [(_json_lines(table), side)]
    if suffix.lower() in (".csv", ".tsv", ".txt"):
        return [(_below_header(table.path, table, _csv_rows(table, wanted), wanted), side)]
    sheets = _workbook(table)
    best = max(_header(rows, wanted)[0] for rows in sheets.values())
    return [
        (_below_header(f"{table.path} sheet {name}", table, rows, wanted), side_named(name) or side)
        for name, rows in sheets.items()
        if _header(rows, wanted)[0] == best
    ]


def read_text(table: Entry) -> str:
    """UTF-8, or the UTF-16 that Excel and PowerShell write. Nothing in a file tells the older encodings apart."""
    content = table.file.read()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UserError(f"{table.file} is not in UTF-8. Save it so: in Excel, as “CSV UTF-8” or as .xlsx.") from None


def _csv_rows(table: Entry, wanted: Collection[str]) -> list[list[str]]:
    lines = StringIO(read_text(table), newline="")

    def fit(separator: str) -> tuple[int, int]:
        lines.seek(0)
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows += islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _ROWS_SEARCHED)
        return _header(rows, wanted)[0], sum(len(row) > 1 for row in rows)

    separator = max(_SEPARATORS, key=fit)
    lines.seek(0)
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            rows.append(row)
    except csv.Error as error:
        raise UserError(
            f"Cannot read row {len(rows) + 1} of {table.file}: {error}. "
            "Check that each quotation mark is closed, with nothing between it and the next separator."
        ) from None
    return rows


def _workbook(table: Entry) -> dict[str, list[list[str]]]:
    with_merges = not table.place.lower().endswith(".ods")  # the library cannot read them there
    try:
        workbook = CalamineWorkbook.from_filelike(BytesIO(table.file.read()))
        sheets = {
            name: _sheet_rows(workbook.get_sheet_by_name(name, load_merged_cells=with_merges), with_merges)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise UserError(f"Cannot read {table.file}: {error}. Save it again, without a password, or as CSV.") from None
    return {name: rows for name, rows in sheets.items() if rows} or {"1": []}


def _sheet_rows(sheet: CalamineSheet, with_merges: bool) -> list[list[str]]:
    rows = [[_cell_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in (
        sheet.merged_cell_ranges if with_merges else ()
    ):  # such as a label that spans its rows
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value)
    is_missing = value is None or value != value  # NaN
    return "" if is_missing else str(value)


def _header(rows: Sequence[list[str]], wanted: Collection[str]) -> tuple[int, int]:
    """How many wanted columns the header has, and its index. Failing any, it is the first row of a table's width."""
    top = rows[:_ROWS_SEARCHED]
    widths = [sum(bool(cell.strip()) for cell in row) for row in top]
    ranks = [
        (len({column_key(cell) for cell in row}.intersection(wanted)), 2 * width > max(widths), -index)
        for index, (row, width) in enumerate(zip(top, widths, strict=True))
    ]
    found, _, negated_index = max(ranks, default=(0, False, 0))
    return found, -negated_index


def _below_header(title: str, table: Entry, rows: list[list[str]], wanted: Collection[str]) -> Listing:
    if not any(cell.strip() for row in rows for cell in row):
        raise UserError(f"{table.file} is empty. Give a table with a header, and a row for each image.")
    start = _header(rows, wanted)[1]
    columns = [trimmed(cell) for cell in rows[start]]
    keys = [column_key(column) for column in columns]
    listing = Listing(title, columns, advice="To take labels from paths instead, set path_pattern.")
    folder = dirname(table.place)
    usual_length = mode([len(row) for row in rows[start + 1 :] if row] or [0])  # all may end with a separator
    for number, row in enumerate(rows[start + 1 :], start + 2):
        cells = [trimmed(cell) for cell in row]
        if not any(cells) or cells == columns:
            continue
        place = f"{title} row {number}"
        # A separator inside a cell shifts the later ones, even if the last is empty.
        if any(cells[len(columns) :]) or len(cells) > max(len(columns), usual_length):
            listing.dropped["more cells than the header"].append(place)
        else:
            listing.records.append(Record(place, dict(zip(keys, cells, strict=False)), folder))
    return listing


def _json_lines(table: Entry) -> Listing:
    listing = Listing(table.path, [])
    keys: dict[str, str] = {}
    folder = dirname(table.place)
    for number, values in _json_objects(table):
        keys |= {name: column_key(name) for name in values if name not in keys}
        cells = {keys[name]: trimmed(_cell_text(value)) for name, value in values.items()}
        listing.records.append(Record(f"{table.path} line {number}", cells, folder))
    listing.columns = list(keys)
    return listing


def _json_objects(table: Entry) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(StringIO(read_text(table), newline=None), 1):
        if not line.strip():
            continue
        try:
            values = json.loads(line)
        except ValueError, RecursionError:
            values = None
        if not isinstance(values, dict):
            raise UserError(
                f"Line {number} of {table.file} is not a JSON object. "
                'Write one on each line, as in {"file_name": "1.jpg", "label": "cat"}.'
            )
        yield number, values
