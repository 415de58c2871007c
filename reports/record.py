"""A run's folder. docs/run-folder.md describes the format, which later releases must go on reading."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from colorfast.errors import UserError
from colorfast.reports import format1
from colorfast.reports.counts import curves, first_phase_curve
from colorfast.reports.csv_files import read_table, write_table
from colorfast.reports.description import Description
from colorfast.storage import atomic_file

FORMAT = 2
RESULT = "result.json"
START = "start.json"
FAILURE = "failure.json"
COUNTS = "counts.csv"
PREDICTIONS = "predictions.csv"
LOGITS = "logits.npy"
CALIBRATED = "calibrated.csv"
LOGGED = "logged.csv"
WEIGHTS = "weights.safetensors"
STRATEGY = "strategy.pt"
EXHIBITS = "examples.json"
SOURCE = "source"
REPORT = "report.html"
MODEL = "model.pt"
BACKBONE = "backbone.pt"
CONFIG = "config.toml"
PROGRESS = "progress.csv"
TENSORBOARD = "tensorboard"
WANDB = "wandb"
CHECKPOINT = "checkpoint.pt"
LOCK = "lock"

UPPER_BOUND = "upper bound"  # the value of `unranked` for a run that figures draw as a level line


class Exhibit(msgspec.Struct, omit_defaults=True):
    """A tested example, to be shown in reports."""

    example: str
    test_set: str
    group: str
    label: str
    predicted: str  # empty if the model gave no answer
    picture: bytes | None = None  # a JPEG
    words: list[str] = []
    on_words: list[list[float]] = []  # [steps, words]
    on_image: list[list[list[float]]] = []  # [steps, rows, columns]


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    result: dict[str, Any]

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.result["metrics"]

    @property
    def headline(self) -> float | None:
        """The score that runs are ranked by."""
        return self.metrics[self.result["description"]["headline"]]

    @cached_property
    def description(self) -> Description:
        return msgspec.convert(self.result["description"], Description)

    @cached_property
    def counts(self) -> pd.DataFrame:
        return read_table(self.folder / COUNTS)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return read_table(self.folder / PREDICTIONS)

    @cached_property
    def logits(self) -> np.ndarray:
        """The final model's outputs, [rows of `predictions`, `description.label_names`]."""
        if not _is_there(self.folder / LOGITS):
            raise UserError(f"{self.folder} has no {LOGITS}. Runs keep their logits since release 0.3. Run it again.")
        return np.load(self.folder / LOGITS, allow_pickle=False)

    @cached_property
    def calibrated_curve(self) -> pd.DataFrame | None:
        """From each `bias` on, the accuracy on a test set that it lowers, and on one that it raises. Or None."""
        return pd.read_csv(self.folder / CALIBRATED) if _is_there(self.folder / CALIBRATED) else None

    @cached_property
    def logged(self) -> pd.DataFrame:
        """What the strategy logged: `position`, `name` and `value`."""
        types = {"position": int, "name": str, "value": float}
        if not _is_there(self.folder / LOGGED):
            return pd.DataFrame(columns=list(types)).astype(types)
        empty_is_nan = {"na_filter": True, "keep_default_na": False, "na_values": {"value": [""]}}
        return read_table(self.folder / LOGGED, **empty_is_nan).astype(types)

    @cached_property
    def progress(self) -> pd.DataFrame:
        """The losses, accuracies and logged values as they came: `phase`, `position`, `name` and `value`."""
        if not _is_there(self.folder / PROGRESS):
            return pd.DataFrame(columns=["phase", "position", "name", "value"])
        return pd.read_csv(self.folder / PROGRESS)

    @cached_property
    def exhibits(self) -> list[Exhibit]:
        return msgspec.json.decode((self.folder / EXHIBITS).read_bytes(), type=list[Exhibit])

    @cached_property
    def curves(self) -> pd.DataFrame:
        return curves(self.counts)

    @cached_property
    def first_phase_curve(self) -> pd.Series:
        return first_phase_curve(self.counts)


def is_finished(folder: Path) -> bool:
    """Raises OSError if that cannot be known."""
    return _is_there(folder / RESULT)


def save_start(folder: Path, header: Mapping[str, Any]) -> None:
    """Record what is being run, so that any process can record its failure."""
    _write_json(folder / START, header)
    (folder / FAILURE).unlink(missing_ok=True)


def save_failure(folder: Path, reason: str, inputs: Mapping[str, str] | None = None) -> None:
    """Record why the run has no result, with the `inputs` that it had read. A finished run is left as it is."""
    if is_finished(folder):
        return
    header = load_header(folder) or {}
    if inputs and "identity" in header:
        identity = header["identity"]
        identity["inputs"] = {**identity.get("inputs", {}), **inputs}
    time = datetime.now(UTC).isoformat(timespec="seconds")
    _write_json(folder / FAILURE, header | {"reason": reason, "time": time})


def save_run(
    folder: Path,
    result: Mapping[str, Any],
    counts: pd.DataFrame,
    predictions: pd.DataFrame,
    exhibits: list[Exhibit],
    logged: pd.DataFrame | None = None,
) -> None:
    """The result goes last: a folder that has one is whole."""
    write_table(folder / COUNTS, counts)
    write_table(folder / PREDICTIONS, predictions)
    if logged is not None and len(logged):
        write_table(folder / LOGGED, logged)
    else:
        (folder / LOGGED).unlink(missing_ok=True)
    with atomic_file(folder / EXHIBITS) as file:
        file.write(msgspec.json.encode(exhibits))
    _write_json(folder / RESULT, result)
    (folder / FAILURE).unlink(missing_ok=True)
    (folder / START).unlink(missing_ok=True)


def load_run(folder: str | PathLike[str]) -> Run:
    """Open a finished run's folder. It reads plain data only, so nothing in the folder is executed."""
    folder = Path(folder)
    if result := _read_json(folder / RESULT):
        return Run(folder, result)
    if failure := load_failure(folder):
        raise UserError(f"{folder} holds a run that failed: {failure['reason']}")
    raise UserError(f"{folder} has no {RESULT}. If it is an unfinished run, repeat its command to resume.")


def load_failure(folder: Path) -> dict[str, Any] | None:
    """The header of a run that failed, with its `reason`."""
    failure = _read_json(folder / FAILURE)
    if failure and not isinstance(failure.get("reason"), str):
        raise _damaged(folder / FAILURE)
    return failure


def load_header(folder: Path) -> dict[str, Any] | None:
    """The run's result, else its failure, else its start. A damaged file is passed over; an I/O error is raised."""
    for name in (RESULT, FAILURE, START):
        with suppress(UserError):
            if header := _read_json(folder / name):
                return header
    return None


def _is_there(path: Path) -> bool:
    """Unlike `Path.exists`, this does not read an I/O error as "no"."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write(json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False).encode())


def _read_json(path: Path) -> dict[str, Any] | None:
    """The file's content in today's format, or None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version == 1:
            return format1.upgrade(content)
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, KeyError, TypeError:
        raise _damaged(path) from None
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads 1 to {FORMAT}. Upgrade colorfast.")
    return content


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Restore it, or move the folder away and run again.")
