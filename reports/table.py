"""A table that is made once, and then shown as HTML, CSV and LaTeX, all with the same digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from colorfast.reports.csv_files import csv_field
from colorfast.reports.looks import Look
from colorfast.reports.wording import unique

_LATEX = str.maketrans({
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "},
    **{"±": r"$\pm$", "\N{MINUS SIGN}": "$-$", "…": r"\ldots{}", "“": "``", "”": "''"},
})  # fmt: skip


class Cell(NamedTuple):
    text: str
    value: float | None = None  # for sorting and CSV; None for text, NaN where it is undefined
    half_width: float | None = None  # of its 95% interval
    digits: str = ".10g"  # the format of both numbers in CSV
    is_best: bool = False
    picture: bytes | None = None  # a JPEG, shown in HTML only


BLANK = Cell("", math.nan)


@dataclass
class Row:
    cells: list[Cell]
    look: Look | None = None
    kind: str = ""  # `bound`, `blind` or `unranked`
    remarks: str = ""  # under the first cell in HTML, and in a last column in files


class Pieces(NamedTuple):
    """A table as text of one format. The page joins the pieces of the columns and rows that it shows."""

    headings: list[str]
    rows: list[list[str]]


@dataclass
class Table:
    name: str  # for its files
    headings: list[str]
    rows: list[Row] = field(default_factory=list)
    caption: str = ""
    hidden: set[int] = field(default_factory=set)  # columns that are left out unless the reader chooses them
    keys: list[str] = field(default_factory=list)  # the columns' names in Python, if they can be chosen there

    def is_numeric(self, column: int) -> bool:
        return any(row.cells[column].value is not None for row in self.rows)

    def with_remarks_column(self) -> Table:
        if not any(row.remarks for row in self.rows):
            return self
        rows = [Row([*row.cells, Cell(row.remarks)]) for row in self.rows]
        return Table(self.name, [*self.headings, "Remarks"], rows)

    def csv(self, columns: Sequence[int] | None = None) -> str:
        """Each interval's half-width has a column of its own."""
        pieces = self.csv_pieces()
        chosen = self._chosen(columns)
        return "".join(",".join(line[index] for index in chosen) + "\n" for line in [pieces.headings, *pieces.rows])

    def csv_pieces(self) -> Pieces:
        table = self.with_remarks_column()
        pieces = Pieces([], [[] for _ in table.rows])
        for index, heading in enumerate(unique(table.headings)):
            has_intervals = any(row.cells[index].half_width is not None for row in table.rows)
            headings = [heading, f"{heading} (95% half-width)"] if has_intervals else [heading]
            pieces.headings.append(",".join(map(csv_field, headings)))
            for line, row in zip(pieces.rows, table.rows, strict=True):
                cell = row.cells[index]
                text = csv_field(cell.text) if cell.value is None else _csv_number(cell.value, cell.digits)
                line.append(f"{text},{_csv_number(cell.half_width, cell.digits)}" if has_intervals else text)
        return pieces

    def latex(self, columns: Sequence[int] | None = None) -> str:
        """A tabular for the booktabs package."""
        pieces, alignments = self.latex_pieces(), self.alignments()
        chosen = self._chosen(columns)
        head, *body = (" & ".join(line[index] for index in chosen) + r" \\" for line in [pieces.headings, *pieces.rows])
        begin = rf"\begin{{tabular}}{{{''.join(alignments[index] for index in chosen)}}}"
        lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
        return self.latex_comment() + "\n".join(lines)

    def latex_pieces(self) -> Pieces:
        table = self.with_remarks_column()
        headings = [heading.translate(_LATEX) for heading in table.headings]
        return Pieces(headings, [[_latex_cell(cell) for cell in row.cells] for row in table.rows])

    def latex_comment(self) -> str:
        return f"% {' '.join(self.caption.split())}\n" if self.caption else ""

    def alignments(self) -> list[str]:
        table = self.with_remarks_column()
        return ["r" if table.is_numeric(index) else "l" for index in range(len(table.headings))]

    def _chosen(self, columns: Sequence[int] | None) -> list[int]:
        """The remarks cannot be left out: they say which rows are not to be compared with the others."""
        if columns is None:
            columns = [index for index in range(len(self.headings)) if index not in self.hidden]
        remarks = [len(self.headings)] if any(row.remarks for row in self.rows) else []
        return [*columns, *remarks]


def percent(mean: float | None, half_width: float | None = None, sign: str = "") -> Cell:
    if mean is None:
        return number(math.nan)
    return number(100 * mean, None if half_width is None else 100 * half_width, ".1f", sign)


def number(value: float, half_width: float | None = None, digits: str = ".0f", sign: str = "") -> Cell:
    if math.isnan(value):
        return Cell("n/a", math.nan)
    text = f"{value:{sign}z,{digits}}".replace("-", "\N{MINUS SIGN}")
    if half_width is None or math.isnan(half_width):
        return Cell(text, value, None, digits)
    return Cell(f"{text} ± {half_width:,{digits}}", value, half_width, digits)


def seeds_cell(counted: int, tried: int) -> Cell:
    return Cell(str(counted) if counted == tried else f"{counted} of {tried}", counted)


def _csv_number(value: float | None, digits: str) -> str:
    return "" if value is None or math.isnan(value) else f"{value:z{digits}}"


def _latex_cell(cell: Cell) -> str:
    text = cell.text.translate(_LATEX)
    return rf"\textbf{{{text}}}" if cell.is_best else text
