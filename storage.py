"""Where the cache lives, and writes that either complete or leave nothing that looks complete."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import file_digest
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from colorfast.errors import NoRoom, UserError

Item = TypeVar("Item")


def home() -> Path:
    """The folder of built-in worlds, prepared stores and registered data."""
    return Path(os.environ.get("COLORFAST_HOME") or user_cache_path("colorfast")).expanduser()


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk. One writer at a time."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            _sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def build_once(folder: Path, fill: Callable[[Path], None], *, resumable: bool = False) -> Path:
    """`folder`, filled by `fill` unless it exists. Other processes that want it wait for the first.

    A `resumable` fill finds what an earlier one left, unless that one met bad input.
    """
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f"{folder.name}.partial")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            if not resumable:
                shutil.rmtree(partial, ignore_errors=True)  # left by a killed process
            partial.mkdir(exist_ok=True)
            try:
                fill(partial)
            except BaseException as error:
                if not resumable or type(error) is UserError:
                    shutil.rmtree(partial, ignore_errors=True)
                raise
            partial.rename(folder)
    return folder


def write_in_chunks[Item](
    path: Path, items: Sequence[Item], size: int, write: Callable[[Sequence[Item], BinaryIO], Any], bar: Any
) -> Iterator[Any]:
    """Have `write` append `items` to `path`, `size` at a time, going on from wherever an earlier call stopped.

    Yields what it returned for each chunk, as JSON gives it back. Those notes are kept in a journal, and a chunk
    counts as written once its line is whole.
    """
    journal_path = path.with_suffix(".journal")
    for own in (path, journal_path):
        own.touch()
    with path.open("r+b") as file, journal_path.open("r+b") as journal:
        for start in range(0, len(items), size):
            chunk, place = items[start : start + size], journal.tell()
            if not (line := journal.readline()).endswith(b"\n"):
                file.truncate()
                note = write(chunk, file)
                line = json.dumps([file.tell(), note]).encode() + b"\n"
                _sync(file)
                journal.seek(place)
                journal.truncate()
                journal.write(line)
                _sync(journal)
            end, note = json.loads(line)
            file.seek(end)
            bar.update(len(chunk))
            yield note
    journal_path.unlink()


def check_room(folder: Path, needed: int, what: str, cure: str = "use a larger disk") -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise NoRoom(
            f"{what} needs {needed / 1e9:,.2f} GB more, and {folder} has {free / 1e9:,.2f} GB free. "
            f"Make room, or {cure}."
        )


def check_room_in_store(path: Path, size: int, what: str) -> None:
    """For a file that will have this size, part of which may be there already."""
    check_room(path.parent, size - (path.stat().st_size if path.exists() else 0), what, "set COLORFAST_HOME elsewhere")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def unused_path(path: Path, content: bytes) -> Path:
    """`path`, or a numbered one beside it if it holds something else."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists() or name.read_bytes() == content)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def remembered_digest(path: Path) -> str:
    """A sweep asks for each of its runs, so the file is read again only once it has changed."""
    status = path.stat()
    return _digest_at(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(16)
def _digest_at(path: Path, *stamp: int) -> str:
    return digest_of(path)


def damaged_store(folder: Path, error: Exception) -> UserError:
    return UserError(f"The store {folder} is damaged ({error}). Delete it to have it rebuilt.")
