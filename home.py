"""COLORFAST_HOME, and which of its folders are in use."""

import atexit
import json
import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

# A process on another machine cannot be asked whether it still runs.
_SECONDS_BELIEVED = 14 * 24 * 3600
_noted: set[tuple[Path, Path]] = set()


def home() -> Path:
    """The folder of built-in worlds, prepared stores and registered data."""
    return Path(os.environ.get("COLORFAST_HOME") or user_cache_path("colorfast")).expanduser()


def usage_file(folder: Path) -> Path:
    """It holds the digests of the code that makes `folder`, and was last written when that was last used."""
    return folder.with_name(f"{folder.name}.used")


def note_use(folder: Path, made_by: Mapping[str, str]) -> None:
    """Keep `clean` from removing `folder` until this process ends."""
    notice = home() / "in-use" / f"{socket.gethostname()} {os.getpid()}"
    if (notice, folder) in _noted:
        return
    with suppress(OSError):  # a store may be read-only, and then nobody can remove it
        notice.parent.mkdir(parents=True, exist_ok=True)
        with notice.open("ab") as file:
            file.write(os.fsencode(folder.resolve()) + b"\0")
        atexit.register(notice.unlink, missing_ok=True)
        _noted.add((notice, folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        usage_file(folder).write_text(json.dumps(made_by))


def folders_in_use() -> set[Path]:
    folders: set[Path] = set()
    for notice in (home() / "in-use").glob("* *"):
        host, _, process = notice.name.rpartition(" ")
        with suppress(FileNotFoundError):  # the process has just ended
            if host == socket.gethostname():
                is_alive = psutil.pid_exists(int(process))
            else:
                is_alive = time.time() - notice.stat().st_mtime < _SECONDS_BELIEVED
            if is_alive:
                folders.update(Path(os.fsdecode(name)) for name in notice.read_bytes().split(b"\0") if name)
    return folders
