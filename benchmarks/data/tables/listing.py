"""What every form of labelled images is first read as: named columns of text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from colorfast.benchmarks.data.tables.spelling import column_key
from colorfast.errors import UserError, unknown_name

_MOST_COLUMNS_SHOWN = 40


class Record(NamedTuple):
    place: str  # how a message names it, such as "styles.csv row 7"
    cells: dict[str, str]  # by the key of each column
    folder: str  # where its image's path starts


@dataclass
class Listing:
    title: str
    columns: list[str]
    records: list[Record] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # the places, by reason
    advice: str = ""  # for when a column is missing
    is_table: bool = True  # False if the columns were made from paths
    has_novel_pairs: bool = False  # whether its split was made to hold out pairs of object and attribute

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.columns)

    def check(self, needed: Sequence[tuple[str, str]]) -> None:
        """Refuse unless each column is here once. `needed` pairs each with the setting that names it."""
        keys = [column_key(column) for column in self.columns]
        missing = [(setting, column) for setting, column in needed if column_key(column) not in keys]
        if missing:
            found = ", ".join(repr(column) for column in self.columns[:_MOST_COLUMNS_SHOWN] if column)
            options = " ".join(dict.fromkeys(f"--set {setting}=NAME" for setting, _ in missing))
            cure = f"The columns of {self.title} are {found}. Choose with {options}. {self.advice}"
            raise unknown_name("column", missing[0][1], self.columns, cure.strip())
        for _, column in needed:
            if keys.count(column_key(column)) > 1:
                raise UserError(f"{self.title} has several columns named {column!r}. Rename all but one.")
