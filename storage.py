"""Where the cache lives, and writes that either complete or leave nothing that looks complete."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from hashlib import file_digest
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

import msgspec
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from tqdm import tqdm

from colorfast.errors import Diverged, NoRoom, UserError

MANIFEST = ".manifest.json"
_JOURNAL = ".journal"
_SMALL_FILE = 2**24  # bytes; a checksum of this much takes a few milliseconds


class _Entry(NamedTuple):
    """What a manifest says about one file."""

    stamp: tuple[int, int, int]
    checksum: int


def home() -> Path:
    """The folder of built-in worlds, prepared stores and registered data."""
    return Path(os.environ.get("COLORFAST_HOME") or user_cache_path("colorfast")).expanduser()


def exists(path: str | os.PathLike[str]) -> bool:
    """Unlike `Path.exists`, this raises when it cannot tell, as after an I/O error or without permission."""
    try:
        Path(path).stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def file_stamp(path: str | os.PathLike[str]) -> tuple[int, int, int]:
    """The size, and two times. Every write moves the second, even if the first is then set back."""
    status = os.stat(path)  # noqa: PTH116  # a Path for each of 100,000 images would double the time
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def locked(path: Path, *, wait: bool = True, on_wait: Callable[[], object] | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, call `on_wait` and wait, or raise `filelock.Timeout`."""
    lock = FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise
        if on_wait:
            on_wait()
        held = lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise UserError(
            f"The file system of {path.parent} cannot lock files ({error.strerror}), so two processes could overwrite "
            "each other's work. Put COLORFAST_HOME, --out and --to on a disk that can, or have this one mounted with "
            "locks (`flock` on Lustre, `lock` on NFS)."
        ) from None
    with held:
        yield


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk. One writer at a time."""
    unfinished = path.with_name(f"{path.name}.partial")
    try:
        with unfinished.open("wb") as file:
            yield file
            _sync(file)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def build_once(folder: Path, fill: Callable[[Path], None], *, resumable: bool = False, progress: bool = False) -> Path:
    """`folder`, filled by `fill` unless it is there and intact. Other processes that want it wait for the first.

    A folder is built again if any file that `fill` left in it has changed or gone. A `resumable` fill finds what an
    earlier one left, unless that one met bad input. With `progress`, waiting and rebuilding are announced.
    """

    def say(line: str) -> None:
        if progress:
            tqdm.write(line, file=sys.stderr)

    if _is_intact(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(_lock_of(folder), on_wait=partial(say, f"Waiting for another process, which is preparing {folder}.")):
        if _is_intact(folder):
            return folder
        if exists(folder):
            say(f"{folder} is damaged, and is being built again.")
            shutil.rmtree(folder)
        _build(folder, fill, resumable)
    return folder


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def _build(folder: Path, fill: Callable[[Path], None], resumable: bool) -> None:
    unfinished = folder.with_name(f"{folder.name}.partial")
    if not resumable:
        shutil.rmtree(unfinished, ignore_errors=True)  # left by a killed process
    unfinished.mkdir(exist_ok=True)
    try:
        fill(unfinished)
    except BaseException as error:
        is_bad_input = isinstance(error, UserError) and not isinstance(error, NoRoom | Diverged)
        if not resumable or is_bad_input:
            shutil.rmtree(unfinished, ignore_errors=True)
        raise
    manifest = {}
    for parent, _, names in unfinished.walk():
        for path in (parent / name for name in names):
            if path.suffix != _JOURNAL and not path.name.startswith(MANIFEST):
                manifest[str(path.relative_to(unfinished))] = _Entry(file_stamp(path), _file_checksum(path))
    _write_manifest(unfinished, manifest)
    unfinished.rename(folder)
    for journal in folder.glob(f"*{_JOURNAL}"):
        journal.unlink()


def _is_intact(folder: Path) -> bool:
    """Small files at the top of the folder are always read. The others are read only if their stamps have changed."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict[str, _Entry])
        current = {}
        for name, entry in manifest.items():
            stamp = file_stamp(f"{folder}{os.sep}{name}")
            if stamp[0] != entry.stamp[0]:
                return False
            must_read = stamp != entry.stamp or (stamp[0] <= _SMALL_FILE and os.sep not in name)
            if must_read and _file_checksum(folder / name) != entry.checksum:
                return False
            current[name] = _Entry(stamp, entry.checksum)
    except FileNotFoundError, NotADirectoryError, UnicodeDecodeError, msgspec.DecodeError:
        return False
    if current != manifest:
        # The folder was copied or touched. New stamps only save time, so a busy or read-only store goes without.
        with suppress(OSError), locked(_lock_of(folder), wait=False):
            _write_manifest(folder, current)
    return True


def _write_manifest(folder: Path, manifest: dict[str, _Entry]) -> None:
    with atomic_file(folder / MANIFEST) as file:
        file.write(msgspec.json.encode(manifest))


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = crc32(piece, checksum)
    return checksum


def write_in_chunks[Item](
    path: Path, items: Sequence[Item], size: int, write: Callable[[Sequence[Item], BinaryIO], Any], bar: Any
) -> Iterator[Any]:
    """Have `write` append `items` to `path`, `size` at a time, going on from wherever an earlier call stopped.

    Yields what it returned for each chunk, as JSON gives it back. Those notes are kept in a journal, which
    `build_once` removes. A chunk counts as written if its bytes and its line of the journal match that line's checksum.
    """
    journal_path = path.with_suffix(_JOURNAL)
    path.touch()
    journal_path.touch()
    with path.open("r+b") as file, journal_path.open("r+b") as journal:
        for first in range(0, len(items), size):
            chunk = items[first : first + size]
            chunk_start, line_start = file.tell(), journal.tell()
            line = journal.readline()
            if not _matches_journal(file, line):
                file.seek(chunk_start)
                file.truncate()
                note = write(chunk, file)
                _sync(file)
                length = file.tell() - chunk_start
                file.seek(chunk_start)
                line = _journal_line(file.read(length), note)
                journal.seek(line_start)
                journal.truncate()
                journal.write(line)
                _sync(journal)
            bar.update(len(chunk))
            yield json.loads(line)["note"]
        file.truncate()


def _journal_line(chunk: bytes, note: Any) -> bytes:
    checksum = crc32(json.dumps(note).encode(), crc32(chunk))
    return json.dumps({"length": len(chunk), "checksum": checksum, "note": note}).encode() + b"\n"


def _matches_journal(file: BinaryIO, line: bytes) -> bool:
    """Read the next chunk of `file`, and tell whether it is the one that `line` describes."""
    try:
        entry = json.loads(line)
        return line == _journal_line(file.read(entry["length"]), entry["note"])
    except ValueError, LookupError, TypeError:
        return False


def size_text(size: int) -> str:
    """A number of bytes, in the largest unit of which there is at least one."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.2f} {unit}"
    return f"{size} bytes"


def check_room(folder: Path, needed: int, what: str, cure: str = "use a larger disk") -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise NoRoom(
            f"{what} needs {size_text(needed)} more, and {folder} has {size_text(free)} free. Make room, or {cure}."
        )


def check_room_in_store(path: Path, size: int, what: str) -> None:
    """For a file that will have this size, part of which may be there already."""
    check_room(path.parent, size - size_of(path), what, "set COLORFAST_HOME elsewhere")


def size_of(path: Path) -> int:
    """A file's size, or 0 if there is no such file."""
    return path.stat().st_size if exists(path) else 0


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def unused_path(path: Path, content: bytes) -> Path:
    """`path`, or a numbered one beside it if it holds something else."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not exists(name) or name.read_bytes() == content)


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
