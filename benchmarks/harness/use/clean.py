"""Freeing disk space. Only what can be made again is removed: stores, first phases and checkpoints."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

import colorfast
from colorfast.code_digest import source_digest
from colorfast.errors import UserError
from colorfast.home import folders_in_use, home, usage_file
from colorfast.reports import record
from colorfast.reports.collection import Folders, run_folders
from colorfast.reports.inventory import is_running, size_on_disk
from colorfast.settings import NonNegative, check
from colorfast.storage import UNFINISHED, exists, lock_of, locked

_CACHES = ("stores", "first-phases", "worlds")
_FIRST_PHASE = "finished.pt"
_DAY = 24 * 3600
_PACKAGES = Path(colorfast.__file__).parent


@dataclass(frozen=True)
class Removable:
    path: Path
    bytes: int
    reason: str


def removable(folders: Folders = "runs", *, unused_days: int = 30) -> list[Removable]:
    """What `clean` would remove: in COLORFAST_HOME, and the checkpoints of the runs under `folders`."""
    days = check("unused_days", unused_days, NonNegative)
    is_usual = folders == "runs" and not exists("runs")
    found = [*_caches(days), *_checkpoints([] if is_usual else run_folders(folders))]
    return [Removable(path, size_on_disk(path), reason) for path, reason in found]


def clean(items: Sequence[Removable]) -> list[Removable]:
    """Remove what `removable` listed, unless it has come into use since. Returns what was removed."""
    if not all(isinstance(item, Removable) for item in items):
        raise UserError("clean takes the list that colorfast.removable() returns.")
    removed = []
    for item in items:
        with suppress(Timeout, FileNotFoundError):
            if _remove_cache(item.path) if item.path.is_dir() else _remove_checkpoint(item.path):
                removed.append(item)
    return removed


def _caches(unused_days: int) -> Iterator[tuple[Path, str]]:
    in_use = folders_in_use()
    for folder in sorted(path for kind in _CACHES for path in (home() / kind).glob("*/") if not path.is_symlink()):
        finished = _as_finished(folder)
        is_ours = exists(lock_of(finished)) or exists(folder / _FIRST_PHASE)
        if finished.resolve() in in_use or not is_ours:
            continue
        usage = usage_file(finished)
        if not exists(usage):
            yield folder, "made by an earlier release"
        elif _is_outdated(json.loads(usage.read_bytes() or "{}")):
            yield folder, "made by code that has changed since"
        elif (days := int((time.time() - usage.stat().st_mtime) / _DAY)) >= unused_days:
            yield folder, f"not used for {days} days"


def _checkpoints(folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    for folder in folders:
        if record.is_finished(folder) or is_running(folder) or not exists(folder / record.CHECKPOINT):
            continue
        header = record.load_header(folder)
        if header is None and exists(folder / record.LOCK) and not exists(folder / record.START):
            yield folder / record.CHECKPOINT, "from an earlier release, so it cannot be resumed"
        elif header and _is_outdated(header["identity"]["code"]):
            yield folder / record.CHECKPOINT, "colorfast's code has changed, so it cannot be resumed"


def _is_outdated(digests: Mapping[str, str]) -> bool:
    """Only colorfast's own files are compared. A user may undo an edit of theirs."""
    files = {name: _PACKAGES / name.partition("/")[2] for name in digests if name.startswith("colorfast/")}
    return any(not exists(file) or source_digest(file.read_bytes()) != digests[name] for name, file in files.items())


def _remove_cache(folder: Path) -> bool:
    finished = _as_finished(folder)
    with locked(lock_of(finished), wait=False):
        # A process notes its use before it looks for the folder. So it is either seen here, or finds none and waits.
        hidden = folder.rename(folder.with_name(f"{finished.name}.removed"))
        if finished.resolve() in folders_in_use():
            hidden.rename(folder)
            return False
        shutil.rmtree(hidden)
    return True


def _remove_checkpoint(path: Path) -> bool:
    with locked(path.with_name(record.LOCK), wait=False):
        path.unlink()
    return True


def _as_finished(folder: Path) -> Path:
    return folder.with_name(folder.name.removesuffix(UNFINISHED).removesuffix(".removed"))
