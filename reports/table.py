"""A table that is made once, and then shown as HTML, CSV and LaTeX."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colorfast.reports.csv_files import csv_text
from colorfast.reports.wording import unique

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "},
    **{"±": r"$\pm$", "\N{MINUS SIGN}": "$-$", "…": r"\ldots{}"},
}


class Cell(NamedTuple):
    text: str
    value: float | None = None  # for sorting and CSV; None for text, NaN where it is undefined
    half_width: float | None = None  # of its 95% interval


@dataclass
class Row:
    cells: list[Cell]
    strategy: str = ""  # whose colour it has
    kind: str = ""  # `bound`, `blind` or `unranked`
    remarks: str = ""  # under the first cell in HTML, and in a last column in files


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[Row] = field(default_factory=list)
    caption: str = ""

    def is_numeric(self, column: int) -> bool:
        return any(row.cells[column].value is not None for row in self.rows)

    def with_remarks_column(self) -> Table:
        if not any(row.remarks for row in self.rows):
            return self
        rows = [Row([*row.cells, Cell(row.remarks)]) for row in self.rows]
        return Table(self.name, [*self.headings, "Remarks"], rows)

    def csv(self) -> str:
        """Numbers in full, in the units shown, with each interval's half-width in a column of its own."""
        table = self.with_remarks_column()
        columns: dict[str, Any] = {}
        for index, heading in enumerate(unique(table.headings)):
            cells = [row.cells[index] for row in table.rows]
            columns[heading] = [cell.value if table.is_numeric(index) else cell.text for cell in cells]
            if any(cell.half_width is not None for cell in cells):
                columns[f"{heading} (95% half-width)"] = [cell.half_width for cell in cells]
        return csv_text(pd.DataFrame(columns))

    def latex(self) -> str:
        """A tabular for the booktabs package."""
        table = self.with_remarks_column()
        alignment = "".join("r" if table.is_numeric(index) else "l" for index in range(len(table.headings)))
        head, *body = (
            " & ".join(re.sub(r"(?s).", lambda found: _LATEX.get(found[0], found[0]), text) for text in texts) + r" \\"
            for texts in [table.headings, *([cell.text for cell in row.cells] for row in table.rows)]
        )
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        if self.caption:
            lines.insert(0, f"% {' '.join(self.caption.split())}")
        return "\n".join([*lines, r"\end{tabular}", ""])


def percent(mean: float | None, half_width: float | None = None, sign: str = "") -> Cell:
    if mean is None or np.isnan(mean):
        return Cell("n/a", np.nan)
    text = f"{100 * mean:{sign}z.1f}".replace("-", "\N{MINUS SIGN}")
    if half_width is None or np.isnan(half_width):
        return Cell(text, 100 * mean)
    return Cell(f"{text} ± {100 * half_width:.1f}", 100 * mean, 100 * half_width)


def seeds_cell(counted: int, tried: int) -> Cell:
    return Cell(str(counted) if counted == tried else f"{counted} of {tried}", counted)
