"""Boxes that a table gives in pixels."""

import re
from collections.abc import Sequence
from math import isfinite

from colorfast.benchmarks.data.store import Corners
from colorfast.benchmarks.data.tables.columns import TableSettings, listed
from colorfast.benchmarks.data.tables.listing import Record
from colorfast.benchmarks.data.tables.spelling import column_key
from colorfast.errors import UserError

# How the names of the four columns end, in each format.
_NAMES = {
    "xywh": r"\S*(x|x0|x1|xmin|left) \S*(y|y0|y1|ymin|top) \S*(w|width) \S*(h|height)",
    "xyxy": r"\S*(x0|x1|xmin|left) \S*(y0|y1|ymin|top) \S*(x1|x2|xmax|right) \S*(y1|y2|ymax|bottom)",
}


def read_boxes(records: Sequence[Record], settings: TableSettings) -> list[Corners | None]:
    """Each record's box, or None where its cells are empty."""
    keys = [column_key(column) for column in listed(settings.box_columns)]
    if len(keys) not in (1, 4):
        raise UserError("box_columns names four columns, as in x+y+width+height, or one that holds four numbers.")
    box_format = settings.box_format or _format_by_name(keys)
    boxes = [_numbers(record, keys) for record in records]
    if any(boxes) and max(max(box) for box in boxes if box) < 2:
        raise UserError("The boxes are fractions of their images. Multiply them by the width and height, for pixels.")
    return [_corners(box, box_format) if box else None for box in boxes]


def _format_by_name(keys: list[str]) -> str:
    names = " ".join(keys)
    if not re.search(r"cent|mid|c[xy]\b", names):
        for box_format, expression in _NAMES.items():
            if re.fullmatch(expression, names):
                return box_format
    raise UserError(
        "The names in box_columns do not show what they hold. Set box_format=xywh for left, top, width and height, "
        "or box_format=xyxy for left, top, right and bottom. Boxes given by their centre must be converted first."
    )


def _numbers(record: Record, keys: list[str]) -> list[float]:
    cells = [record.cells.get(key, "") for key in keys]
    if not any(cells):
        return []
    texts = cells if len(cells) == 4 else re.findall(r"[^\s,;()\[\]]+", cells[0])
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        numbers = []
    if len(numbers) != 4 or not all(map(isfinite, numbers)):
        raise UserError(f"In {record.place}, the box is {cells}. Write four numbers, with a point for any decimals.")
    return numbers


def _corners(box: list[float], box_format: str) -> Corners:
    left, top, right, bottom = box
    if box_format == "xywh":
        right, bottom = left + right, top + bottom
    return round(left), round(top), round(right), round(bottom)
