"""A run's folder. docs/run-folder.md describes the format, which later releases must go on reading."""

import json
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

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
CHECKPOINT = "checkpoint.pt"

_TEXT_COLUMNS = ["predictor", "occasion", "test_set", "example", "group", "pairs", "label", "predicted"]
# A spreadsheet would run a name that starts like a formula, so such names are stored behind an apostrophe.
_NEEDS_APOSTROPHE = r"^([=+\-@\t\r'])"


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
    def curves(self) -> pd.DataFrame:
        return curves(self.counts)

    @cached_property
    def first_phase_curve(self) -> pd.Series:
        return first_phase_curve(self.counts)


def is_finished(folder: Path) -> bool:
    return (folder / RESULT).exists()


def save_run(folder: Path, result: dict[str, Any], counts: pd.DataFrame, predictions: pd.DataFrame) -> None:
    """The result goes last: a folder that has one is whole."""
    _write_table(folder / COUNTS, counts)
    _write_table(folder / PREDICTIONS, predictions)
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
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Restore it, or move the folder away and run again.") from None
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade colorfast.")
    return Run(path.parent, result)


def _write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic_file(path) as file:
        _replace_in_text(table, _NEEDS_APOSTROPHE, r"'\1").to_csv(file, index=False)


def _read_table(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False)
    return _replace_in_text(table, "^'", "")


def _replace_in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    columns = table.columns.intersection(_TEXT_COLUMNS)
    return table.assign(**{name: table[name].str.replace(pattern, replacement, regex=True) for name in columns})
