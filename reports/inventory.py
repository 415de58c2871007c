"""What a folder of runs holds: each run's state, result and size."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import Timeout

from colorfast.errors import UserError
from colorfast.reports import record
from colorfast.reports.collection import Folders, run_folders
from colorfast.storage import exists, locked

_COLUMNS = ["folder", "state", "scenario", "strategy", "model", "seed", "metric", "value", "bytes", "reason"]


def list_runs(folders: Folders = "runs") -> pd.DataFrame:
    """A row for each run under `folders`. Its `state` is finished, running, stopped, failed or damaged."""
    rows = [{"folder": str(folder), "bytes": size_on_disk(folder)} | _about(folder) for folder in run_folders(folders)]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"seed": "Int64", "value": float})


def is_running(folder: Path) -> bool:
    if not exists(folder / record.LOCK):
        return False
    try:
        with locked(folder / record.LOCK, wait=False):
            return False
    except Timeout:
        return True
    except PermissionError:  # someone else's folder, so it may be
        return True


def size_on_disk(path: Path) -> int:
    return sum(_sizes(path)) if path.is_dir() else path.stat().st_size


def _sizes(folder: str | Path) -> Iterator[int]:
    for entry in list(os.scandir(folder)):
        try:
            if entry.is_dir(follow_symlinks=False):
                yield from _sizes(entry.path)
            else:
                yield entry.stat(follow_symlinks=False).st_size
        except FileNotFoundError:  # a running run has just renamed it
            continue


def _about(folder: Path) -> dict[str, Any]:
    try:
        if record.is_finished(folder):
            run = record.load_run(folder)
            header = run.result
            state = {"state": "finished", "metric": header["description"]["headline"], "value": run.headline}
        else:
            header, failure = record.load_header(folder) or {}, record.load_failure(folder)
            state = {"state": "failed", "reason": failure["reason"]} if failure else {"state": "stopped"}
            state = {"state": "running"} if is_running(folder) else state
    except (UserError, KeyError, TypeError, OSError) as error:
        return {"state": "damaged", "reason": str(error)}
    return {name: header.get(name) for name in ("scenario", "strategy", "model", "seed")} | state
