"""The pieces of HTML that a page has thousands of. A template makes them five times as slowly."""

from collections.abc import Callable
from html import escape

from markupsafe import Markup

from colorfast.reports.looks import Look
from colorfast.reports.table import Cell, Row, Table

type PictureKeeper = Callable[[bytes], int]


def rows(table: Table, keep_picture: PictureKeeper) -> Markup:
    lines = []
    for row in table.rows:
        kind = f' class="{row.kind}"' if row.kind else ""
        cells = [_cell(cell, index in table.hidden) for index, cell in enumerate(row.cells[1:], start=1)]
        lines.append(f"<tr{kind}>{_row_heading(row, keep_picture)}{''.join(cells)}</tr>")
    return Markup("\n".join(lines))


def swatch(look: Look, with_line: bool = False) -> Markup:
    shapes = f'<path d="{look.marker}" transform="scale(4.2)"/>'
    size = 'class="swatch" viewBox="-6 -6 12 12"'
    if with_line:
        shapes += f'<path class="line" d="M-14,0H14" stroke-dasharray="{" ".join(map(str, look.dashes))}"/>'
        size = 'class="swatch long" viewBox="-14 -6 28 12"'
    return Markup(f'<svg {size} style="color:{look.colour}" aria-hidden="true">{shapes}</svg>')


def picture(number_in_store: int, description: str) -> Markup:
    return Markup(f'<img alt="{escape(description)}" data-picture="{number_in_store}">')


def _row_heading(row: Row, keep_picture: PictureKeeper) -> str:
    name = row.cells[0]
    parts = [
        swatch(row.look) if row.look else "",
        picture(keep_picture(name.picture), "An example") if name.picture else "",
        f"<span>{escape(name.text)}</span>",
        f"<small>{escape(row.remarks)}</small>" if row.remarks else "",
    ]
    return f'<th scope="row">{"".join(parts)}</th>'


def _cell(cell: Cell, is_hidden: bool) -> str:
    attributes = " hidden" if is_hidden else ""
    if cell.value is not None:
        attributes += f' class="number{" best" if cell.is_best else ""}" data-value="{cell.value:.6g}"'
    return f"<td{attributes}>{escape(cell.text)}</td>"
