"""A data set's files, found by name in folders and zips of any nesting."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile, ZipInfo

from colorfast.errors import UserError

LARGEST_FILE = 3 * 10**9  # unpacked; the largest official one has 0.7 GB


@dataclass(frozen=True, slots=True)
class LooseFile:
    path: str

    def __str__(self) -> str:
        return self.path

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def stamp(self) -> tuple[int, ...]:
        status = Path(self.path).stat()
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True, slots=True)
class ZippedFile:
    archive: ZipFile
    member: ZipInfo

    def __str__(self) -> str:
        return f"{self.member.filename} in {self.archive.filename}"

    def read(self) -> bytes:
        try:
            return self.archive.read(self.member)
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"Cannot unpack {self}: {error}. Download the archive again.") from None

    def stamp(self) -> tuple[int, ...]:
        return self.member.file_size, self.member.CRC


class Source(ExitStack):
    """The files under `paths`, by base name. It only reads, and keeps the zips open inside a `with`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self.paths = paths
        self._copies: dict[str, list[LooseFile | ZippedFile]] = defaultdict(list)
        self._visited: set[Path] = set()

    def __enter__(self) -> Self:
        for path in self.paths:
            if not path.exists():
                raise UserError(f"The data path {path} does not exist. Name a folder, the zips, or 'builtin'.")
            if path.is_dir():
                self._add_folder(path)
            elif path.suffix.lower() == ".json":
                self._copies[path.name].append(LooseFile(str(path)))
            else:
                self._add_zip(path)
        return self

    def __str__(self) -> str:
        return ", ".join(map(str, self.paths))

    def __contains__(self, name: str) -> bool:
        return name in self._copies

    def locate(self, name: str) -> str:
        return str(self._copies[name][0])

    def read(self, name: str) -> bytes:
        """A file's bytes. A zip often lies beside its unpacked copy, which is fine while the two agree."""
        first, *others = self._copies[name]
        for copy in self._copies[name]:
            if (size := copy.stamp()[0]) > LARGEST_FILE:
                raise UserError(f"{copy} has {size:,} bytes, and the limit is {LARGEST_FILE:,}. Use a part of it.")
        content = first.read()
        for other in others:
            if other.read() != content:
                raise UserError(
                    f"There are two different files named {name}: {first} and {other}. "
                    "Remove one, or name only the folders or zips that you mean."
                )
        return content

    def names(self, suffix: str) -> list[str]:
        return [name for name in self._copies if name.endswith(suffix)]

    def stamps(self, names: Iterable[str]) -> list[tuple[str, tuple[int, ...]]]:
        """Cheap evidence that one of these files has changed."""
        return sorted((name, copy.stamp()) for name in names for copy in self._copies[name])

    def _is_new(self, path: Path) -> bool:
        """False on a second visit, which symbolic links can cause, even in a loop."""
        real = path.resolve()
        is_new = real not in self._visited
        self._visited.add(real)
        return is_new

    def _add_folder(self, root: Path) -> None:
        for folder, subfolders, names in os.walk(root, followlinks=True):
            if not self._is_new(Path(folder)):
                subfolders.clear()
                continue
            for name in names:
                if name.startswith("."):  # such as the ._images.zip that macOS leaves
                    continue
                if name.lower().endswith(".zip"):
                    self._add_zip(Path(folder, name))
                else:
                    self._copies[name].append(LooseFile(f"{folder}{os.sep}{name}"))

    def _add_zip(self, path: Path) -> None:
        if not self._is_new(path):
            return
        try:
            archive = self.enter_context(ZipFile(path))
        except BadZipFile:
            raise UserError(
                f"{path} is neither a folder nor a whole zip archive. "
                "Name the folder that holds the data or, if this is a cut-off download, fetch it again."
            ) from None
        for member in archive.infolist():
            self._copies[member.filename.rpartition("/")[2]].append(ZippedFile(archive, member))
