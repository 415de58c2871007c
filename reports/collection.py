"""Finding run folders, and reading from each what a report needs."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from colorfast.errors import UserError
from colorfast.reports import record
from colorfast.reports.metrics import FINAL, MODEL, headline

Folders = str | PathLike[str] | Sequence[str | PathLike[str]]
_RUN_FILES = {record.RESULT, record.CHECKPOINT, record.LOCK, record.COUNTS, record.PREDICTIONS}


class Problem(NamedTuple):
    where: str
    reason: str


@dataclass(frozen=True)
class Summary:
    """A run's tables, reduced to what figures show."""

    run: record.Run
    progress: np.ndarray  # [points], the share of training done
    curves: dict[str, np.ndarray]  # for each test set, [points]
    changes: np.ndarray | None  # [objects in order of arrival, points]: accuracy less that just after learning
    confusions: pd.Series  # counts by (label, predicted)


class _Data(msgspec.Struct):
    name: str
    fingerprint: str
    origin: str


class _Cost(msgspec.Struct):
    train_seconds: float
    memory_bytes: float


class _Result(msgspec.Struct):
    """What is relied on in result.json."""

    scenario: str
    scenario_version: int
    split_fingerprint: str
    evaluated_on: str
    strategy: str
    strategy_sha256: str
    model: str
    seed: int
    data: _Data
    settings: dict[str, Any]
    given: list[str]
    command: str
    privileges: list[str]
    test_sets: list[str]
    metrics: dict[str, float | None]
    baselines: dict[str, dict[str, float | None]]
    sizes: dict[str, int]
    cost: _Cost
    first_phase: dict[str, Any] | None
    device: str
    threads: int
    versions: dict[str, str]


def collect(folders: Folders) -> tuple[list[Summary], list[Problem]]:
    """Every finished run at or under `folders`, and why each other run folder could not be used."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:  # pandas parses without the interpreter lock
        read = list(pool.map(_read, _run_folders(folders)))
    return [own for own in read if isinstance(own, Summary)], [own for own in read if isinstance(own, Problem)]


def _run_folders(folders: Folders) -> list[Path]:
    found: dict[Path, Path] = {}
    for root in [folders] if isinstance(folders, str | PathLike) else folders:
        if not root or not Path(root).expanduser().is_dir():
            raise UserError(f"{str(root)!r} is not a folder. Name the one that holds the runs, such as runs.")
        found |= {folder.resolve(): folder for folder in _walk(Path(root).expanduser(), set())}
    return sorted(found.values())


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in visited:  # through a symbolic link
        return
    visited.add(real)
    try:
        children = list(folder.iterdir())
    except OSError:
        yield folder  # to be listed as unreadable
        return
    if any(child.name in _RUN_FILES for child in children):
        yield folder
    for child in children:
        if child.is_dir() and not child.name.startswith("."):
            yield from _walk(child, visited)


def _read(folder: Path) -> Summary | Problem:
    try:
        run = record.load_run(folder)
        msgspec.convert(run.result, _Result)
        headline(run.result)
        return _summarise(run)
    except UserError as error:
        return Problem(str(folder), str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "It"))
    except (OSError, ValueError, LookupError, TypeError) as error:
        return Problem(str(folder), f"It cannot be read ({error}). Restore it, or move it away and run again.")


def _summarise(run: record.Run) -> Summary:
    counts = record.read_categories(run.folder / record.COUNTS)
    counts = counts[counts["predictor"] == MODEL]
    points = counts[counts["occasion"] == "curve"]
    positions, point = np.unique(points["position"], return_inverse=True)
    by_set = _accuracy(points, "test_set", point, len(positions))
    curves = {name: by_set[index] for index, name in enumerate(counts["test_set"].cat.categories)}
    curves = {name: curves[name] for name in run.result["test_sets"] if run.result["sizes"][name]}
    predictions = record.read_categories(run.folder / record.PREDICTIONS, ["label", "predicted"])
    whole = counts[counts["occasion"] == FINAL]
    finals = dict(zip(counts["test_set"].cat.categories, _accuracy(whole, "test_set", 0, 1), strict=True))
    if len(predictions) != sum(run.result["sizes"][name] for name in curves) or not all(
        np.isclose((finals[name] if len(whole) else curve)[-1], run.metrics[name] or 0)
        for name, curve in curves.items()
    ):
        raise ValueError(f"its tables do not agree with {record.RESULT}")

    changes, learned = None, counts[counts["occasion"] == "after"]
    if len(learned):
        tracked = (points["test_set"] == run.result["test_sets"][0]).to_numpy()
        groups, first_rows = np.unique(learned["group"].cat.codes, return_index=True)
        learned_at = learned["position"].to_numpy()[first_rows]
        along = _accuracy(points[tracked], "group", point[tracked], len(positions))
        changes = (along - _accuracy(learned, "group", 0, 1))[groups]
        changes = np.where(positions >= learned_at[:, None], changes, np.nan)[np.argsort(learned_at)]
    run.exhibits  # noqa: B018 - read now, so that a damaged file is listed with the other problems
    confusions = predictions.groupby(["label", "predicted"], observed=True).size()
    return Summary(run, positions / max(positions[-1], 1), curves, changes, confusions)


def _accuracy(counts: pd.DataFrame, column: str, point: np.ndarray | int, points: int) -> np.ndarray:
    """[the column's categories, points]"""
    size = len(counts[column].cat.categories) * points
    cells = counts[column].cat.codes.to_numpy(int) * points + point
    correct, total = (np.bincount(cells, counts[name].to_numpy(float), size) for name in ("correct", "total"))
    return (correct / np.where(total, total, np.nan)).reshape(-1, points)
