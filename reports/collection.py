"""Finding run folders, and checking that each can be used."""

import errno
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple

import msgspec

from colorfast.errors import UserError
from colorfast.reports import record
from colorfast.reports.description import Description
from colorfast.reports.summary import Summary, summarise

Folders = str | PathLike[str] | Sequence[str | PathLike[str]]
_RUN_FILES = {
    record.RESULT, record.START, record.FAILURE, record.CHECKPOINT, record.LOCK, record.COUNTS, record.PREDICTIONS,
}  # fmt: skip


class Problem(NamedTuple):
    where: str
    reason: str


@dataclass(frozen=True, eq=False)
class Failure:
    """A run that ended without a result."""

    folder: Path
    header: dict[str, Any]

    @property
    def seed(self) -> int:
        return self.header["seed"]

    @property
    def reason(self) -> str:
        return self.header["reason"]


type Attempt = Summary | Failure


class _Data(msgspec.Struct):
    name: str
    fingerprint: str
    origin: str


class _Cost(msgspec.Struct):
    train_seconds: float
    memory_bytes: float


class _Identity(msgspec.Struct):
    code: dict[str, str]
    settings: dict[str, Any]
    inputs: dict[str, str | None] = {}


class _Meanings(msgspec.Struct):
    strategies: dict[str, str] = {}
    settings: dict[str, str] = {}


class _Header(msgspec.Struct):
    """What is relied on in the record of any run."""

    scenario: str
    split_fingerprint: str
    task_fingerprint: str | None
    evaluated_on: str
    strategy: str
    model: str
    seed: int
    data: _Data
    settings: dict[str, Any]
    given: list[str]
    command: str
    test_sets: list[str]
    description: Description
    identity: _Identity
    versions: dict[str, str]


class _Result(_Header):
    """What is relied on in result.json."""

    privileges: list[str]
    unranked: str | None
    ineffective: list[str]
    notes: list[str]
    metrics: dict[str, float | None]
    baselines: dict[str, dict[str, float | None]]
    sizes: dict[str, int]
    cost: _Cost
    first_phase: dict[str, Any] | None
    device: str
    threads: int
    meanings: _Meanings = msgspec.field(default_factory=_Meanings)


def collect(folders: Folders) -> tuple[list[Attempt], list[Problem]]:
    """Every finished or failed run at or under `folders`, and why each other run folder could not be used."""
    with ThreadPoolExecutor(min(4, os.process_cpu_count() or 1)) as pool:  # pandas parses without the interpreter lock
        found = list(pool.map(_read, run_folders(folders)))
    attempts = [item for item in found if not isinstance(item, Problem)]
    problems = [item for item in found if isinstance(item, Problem)]
    return attempts, problems


def run_folders(folders: Folders) -> list[Path]:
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
    is_run = any(child.name in _RUN_FILES for child in children)
    if is_run:
        yield folder
    for child in children:
        is_part_of_run = is_run and child.name in (*_RUN_FILES, record.SOURCE)
        if not child.name.startswith(".") and not is_part_of_run and _may_be_folder(child):
            yield from _walk(child, visited)


def _may_be_folder(path: Path) -> bool:
    """Also true if an I/O error hides what it is, so that it is listed as unreadable."""
    try:
        return S_ISDIR(path.stat().st_mode)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def _read(folder: Path) -> Attempt | Problem:
    try:
        if not record.is_finished(folder) and (header := record.load_failure(folder)):
            return _failure(folder, header)
        run = record.load_run(folder)
        checked = msgspec.convert(run.result, _Result)
        if checked.description.headline not in checked.metrics:
            raise ValueError("it lacks its headline metric")
        if not set(checked.test_sets) <= checked.description.test_sets.keys():
            raise ValueError("it does not describe its test sets")
        return summarise(run)
    except UserError as error:
        return Problem(str(folder), str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "It"))
    except (OSError, ValueError, LookupError, TypeError) as error:
        return Problem(str(folder), f"It cannot be read ({error}). Restore it, or move it away and run again.")


def _failure(folder: Path, header: dict[str, Any]) -> Failure | Problem:
    try:
        msgspec.convert(header, _Header)
    except msgspec.ValidationError:  # it failed before its start was recorded, so it belongs to no row
        return Problem(str(folder), f"It failed: {header['reason']}")
    return Failure(folder, header)
