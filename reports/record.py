"""A run's folder. docs/run-folder.md describes the format, which later releases must go on reading."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from colorfast.errors import UserError
from colorfast.reports.metrics import Metrics, curves, first_phase_curve
from colorfast.storage import atomic_file

FORMAT = 1
RESULT = "result.json"
COUNTS = "counts.csv"
PREDICTIONS = "predictions.csv"
WEIGHTS = "weights.safetensors"
STRATEGY = "strategy.pt"
EXHIBITS = "examples.json"
REPORT = "report.html"
CHECKPOINT = "checkpoint.pt"
LOCK = "lock"
# Some stored runs lack these settings, and were made with these values. So at these values they tell no runs apart.
IMPLIED_SETTINGS = {"bfloat16": False, "torch_compile": False}

_TEXT_COLUMNS = ["predictor", "occasion", "test_set", "example", "group", "pairs", "label", "predicted"]
# A spreadsheet would run a name that starts like a formula, so such names are stored behind an apostrophe.
_FORMULA_STARTS = tuple("=+-@\t\r'")


class Exhibit(msgspec.Struct, omit_defaults=True):
    """A tested example, to be shown in reports."""

    example: str
    test_set: str
    group: str
    label: str
    predicted: str
    picture: bytes  # a JPEG
    words: list[str] = []
    on_words: list[list[float]] = []  # [steps, words]
    on_image: list[list[list[float]]] = []  # [steps, rows, columns]


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    result: dict[str, Any]

    @property
    def metrics(self) -> Metrics:
        return self.result["metrics"]

    @cached_property
    def counts(self) -> pd.DataFrame:
        return _read_table(self.folder / COUNTS)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return _read_table(self.folder / PREDICTIONS)

    @cached_property
    def exhibits(self) -> list[Exhibit]:
        return msgspec.json.decode((self.folder / EXHIBITS).read_bytes(), type=list[Exhibit])

    @cached_property
    def curves(self) -> pd.DataFrame:
        return curves(self.counts)

    @cached_property
    def first_phase_curve(self) -> pd.Series:
        return first_phase_curve(self.counts)


def without_implied(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if (name, value) not in IMPLIED_SETTINGS.items()}


def is_finished(folder: Path) -> bool:
    return (folder / RESULT).exists()


def save_run(
    folder: Path, result: dict[str, Any], counts: pd.DataFrame, predictions: pd.DataFrame, exhibits: list[Exhibit]
) -> None:
    """The result goes last: a folder that has one is whole."""
    _write_table(folder / COUNTS, counts)
    _write_table(folder / PREDICTIONS, predictions)
    with atomic_file(folder / EXHIBITS) as file:
        file.write(msgspec.json.encode(exhibits))
    with atomic_file(folder / RESULT) as file:
        file.write(json.dumps({"format": FORMAT} | result, indent=2, allow_nan=False).encode())


def load_run(folder: str | PathLike[str]) -> Run:
    """Open a finished run's folder. It reads JSON and CSV only, so nothing in the folder is executed."""
    path = Path(folder) / RESULT
    if not is_finished(path.parent):
        raise UserError(f"{folder} has no {RESULT}. If it is an unfinished run, repeat its command to resume.")
    try:
        result = json.loads(path.read_bytes())
        version = result["format"]
    except ValueError, KeyError, TypeError:
        raise UserError(f"{path} is damaged. Restore it, or move the folder away and run again.") from None
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade colorfast.")
    return Run(path.parent, result)


def csv_text(table: pd.DataFrame) -> str:
    """CSV that a spreadsheet opens without running any name as a formula."""
    escaped = table.assign(**{str(name): table[name].map(_as_text) for name in table.select_dtypes(exclude="number")})
    return escaped.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def read_categories(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    """A run's table, with its text as categories."""
    table = pd.read_csv(path, usecols=columns, dtype=dict.fromkeys(_TEXT_COLUMNS, "category"), na_filter=False)
    for name in table.columns.intersection(_TEXT_COLUMNS):
        if any(text.startswith("'") for text in table[name].cat.categories.tolist()):
            table[name] = table[name].cat.rename_categories(lambda text: text.removeprefix("'"))
    return table


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic_file(path) as file:
        file.write(csv_text(table).encode())


def _read_table(path: Path) -> pd.DataFrame:
    table = read_categories(path)
    return table.astype(dict.fromkeys(table.columns.intersection(_TEXT_COLUMNS), str))
