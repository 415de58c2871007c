"""Where the cache lives, and writes that either complete or leave nothing that looks complete."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock
from platformdirs import user_cache_path

from colorfast.errors import UserError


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
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def build_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, filled by `fill` unless it exists. Other processes that want it wait for the first."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f"{folder.name}.partial")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)  # left by a killed process
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def unused_path(path: Path, content: bytes) -> Path:
    """`path`, or a numbered one beside it if it holds something else."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists() or name.read_bytes() == content)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def damaged_store(folder: Path, error: Exception) -> UserError:
    return UserError(f"The store {folder} is damaged ({error}). Delete it to have it rebuilt.")
