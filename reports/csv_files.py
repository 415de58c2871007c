"""CSV in which names stay text, for pandas and for spreadsheets."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colorfast.storage import atomic_file

_TEXT_COLUMNS = ["predictor", "occasion", "test_set", "example", "group", "pairs", "label", "predicted", "name"]
# A spreadsheet would run a name that starts like a formula, so such names are stored behind an apostrophe.
_FORMULA_STARTS = tuple("=+-@\t\r'")

_NEEDS_QUOTES = re.compile(r'[",\r\n]')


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
    table = read_categories(path, **options)
    return table.astype(dict.fromkeys(table.columns.intersection(_TEXT_COLUMNS), str))


def read_categories(path: Path, **options: Any) -> pd.DataFrame:
    """A run's table, with its text as categories. `options` go to `pandas.read_csv`."""
    # Not read as "category": pandas would turn a column of names such as 007 and 1 into numbers.
    options.setdefault("na_filter", False)
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, object), **options)
    columns: dict[str, Any] = {}
    for name, column in table.items():
        columns[name] = _as_categories(column.to_numpy()) if name in _TEXT_COLUMNS else column.to_numpy()
    return pd.DataFrame(columns, copy=False)


def _as_categories(texts: np.ndarray) -> pd.Categorical:
    codes, names = pd.factorize(texts, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index([name.removeprefix("'") for name in names], dtype=str))


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
