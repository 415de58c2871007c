"""CSV in which names stay text, for pandas and for spreadsheets."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colorfast.storage import atomic_file

_TEXT_COLUMNS = ["predictor", "occasion", "test_set", "example", "group", "pairs", "label", "predicted", "name"]
# A spreadsheet would run a name that starts like a formula, so such names are stored behind an apostrophe.
_FORMULA_STARTS = tuple("=+-@\t\r'")

_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class Coded(NamedTuple):
    """A column of names."""

    codes: np.ndarray  # each row's place in `names`
    names: list[str]

    def equals(self, name: str) -> np.ndarray:
        return self.codes == (self.names.index(name) if name in self.names else -1)


def csv_text(table: pd.DataFrame) -> str:
    """CSV that a spreadsheet opens without running any name as a formula."""
    escaped = {str(name): table[name].map(_as_text) for name in table.select_dtypes(exclude="number")}
    return table.assign(**escaped).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def csv_field(text: str) -> str:
    """One name, as it stands in a line of CSV."""
    text = _as_text(text)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic_file(path) as file:
        file.write(csv_text(table).encode())


def read_table(path: Path, **options: Any) -> pd.DataFrame:
    """A run's table. `options` go to `pandas.read_csv`."""
    table = _read(path, **options)
    texts = table.columns.intersection(_TEXT_COLUMNS)
    return table.assign(**{name: table[name].astype(str).str.removeprefix("'") for name in texts})


def read_columns(path: Path, texts: list[str], numbers: list[str]) -> tuple[list[Coded], list[np.ndarray]]:
    """Some columns of a run's table as arrays, which is quicker for a report of hundreds of runs."""
    table = _read(path, usecols=texts + numbers)
    coded = []
    for name in texts:
        codes, names = pd.factorize(table[name].to_numpy())
        coded.append(Coded(codes, [name.removeprefix("'") for name in names]))
    return coded, [table[name].to_numpy(float) for name in numbers]


def _read(path: Path, **options: Any) -> pd.DataFrame:
    """Names such as 007 and NA stay text."""
    options.setdefault("na_filter", False)
    return pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, object), low_memory=False, **options)


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
