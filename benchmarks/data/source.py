"""A data set's files, found by name in folders and zips of any nesting."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from compression.zstd import ZstdError
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from lzma import LZMAError
from pathlib import Path
from stat import S_ISDIR
from typing import IO, NoReturn, Self
from zipfile import BadZipFile, ZipFile, ZipInfo

from colorfast.errors import UserError
from colorfast.storage import file_stamp

LARGEST_FILE = 3 * 10**9  # unpacked; the largest official one has 0.7 GB
IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "webp", "bmp", "gif")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".xlsm", ".xls", ".ods")
NAMED_TABLE_SUFFIXES = (*TABLE_SUFFIXES, ".txt")  # in a folder, a .txt is more often a note than a table
# What a damaged zip raises. Each compression method has its kind: bzip2's is OSError.
ZIP_ERRORS = (BadZipFile, zlib.error, ZstdError, LZMAError, OSError, EOFError, RuntimeError, UnicodeDecodeError)


def unreadable(path: object, error: OSError) -> UserError:
    return UserError(f"Cannot read {path}: {error.strerror or error}. Check its permissions, its links and its disk.")


@dataclass(frozen=True, slots=True)
class LooseFile:
    path: str

    def __str__(self) -> str:
        return self.path

    def open(self) -> IO[bytes]:
        return Path(self.path).open("rb")

    def read(self) -> bytes:
        try:
            return Path(self.path).read_bytes()
        except OSError as error:
            raise unreadable(self, error) from None

    def stamp(self) -> tuple[int, ...]:
        try:
            return file_stamp(self.path)
        except OSError as error:
            raise unreadable(self, error) from None


@dataclass(frozen=True, slots=True)
class ZippedFile:
    archive: ZipFile
    member: ZipInfo

    def __str__(self) -> str:
        return f"{self.member.filename} in {self.archive.filename}"

    @property
    def path(self) -> str:
        return f"{self.archive.filename}/{self.member.filename}"

    def open(self) -> IO[bytes]:
        return self.archive.open(self.member)

    def read(self) -> bytes:
        try:
            return self.archive.read(self.member)
        except ZIP_ERRORS as error:
            raise UserError(f"Cannot unpack {self}: {error}. Download the archive again.") from None

    def stamp(self) -> tuple[int, ...]:
        return self.member.file_size, self.member.CRC


type File = LooseFile | ZippedFile


def check_size(file: File, limit: int) -> None:
    if (size := file.stamp()[0]) > limit:
        raise UserError(f"{file} has {size:,} bytes, and the limit is {limit:,}. Use a part of it.")


class Source(ExitStack):
    """The files under `paths`, by base name. It only reads, and keeps the zips open inside a `with`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self.paths = paths
        self.broken_zips: list[Path] = []  # found in a folder, where they may have nothing to do with the data
        self._copies: dict[str, list[File]] = defaultdict(list)
        self._visited: set[Path] = set()

    def __enter__(self) -> Self:
        try:
            for path in self.paths:
                self._add_path(path)
        except BaseException:
            self.close()
            raise
        return self

    def __str__(self) -> str:
        return ", ".join(map(str, self.paths))

    def __contains__(self, name: str) -> bool:
        return name in self._copies

    def names(self) -> list[str]:
        return list(self._copies)

    def files(self) -> list[File]:
        return [file for copies in self._copies.values() for file in copies]

    def locate(self, name: str) -> str:
        return str(self._copies[name][0])

    def read(self, name: str) -> bytes:
        """A file's bytes. A zip often lies beside its unpacked copy, which is fine while the two agree."""
        first, *others = self._copies[name]
        for copy in self._copies[name]:
            check_size(copy, LARGEST_FILE)
        content = first.read()
        for other in others:
            if other.read() != content:
                raise UserError(
                    f"There are two different files named {name}: {first} and {other}. "
                    "Remove one, or name only the folders or zips that you mean."
                )
        return content

    def image_name(self, name: str) -> str:
        """`name`, unless the image is here only under another extension, such as `.JPG` or `.png` for `.jpg`."""
        if name in self._copies:
            return name
        others = self._images_by_stem.get(name.rpartition(".")[0], [name])
        if len(others) > 1:
            raise UserError(f"{name} could be {self.locate(others[0])} or {self.locate(others[1])}. Remove one.")
        return others[0]

    def missing_file_error(self, message: str) -> UserError:
        """The error for a file that is not here. It names a broken zip that could hold the file."""
        if self.broken_zips:
            message += f" {self.broken_zips[0]} is not a whole zip archive: if it is part of the data, fetch it again."
        return UserError(message)

    def stamps(self, names: Iterable[str]) -> list[tuple[str, tuple[int, ...]]]:
        """Cheap evidence that one of these files has changed, or has moved within the data."""
        root = os.path.commonpath(self.paths)
        copies = [copy for name in names for copy in self._copies.get(name, ())]
        return sorted((copy.path.removeprefix(root), copy.stamp()) for copy in copies)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for name in self._copies:
            stem, _, extension = name.rpartition(".")
            if extension.lower() in IMAGE_EXTENSIONS:
                images[stem].append(name)
        return images

    def _is_new(self, path: Path) -> bool:
        """False on a second visit, which symbolic links can cause, even in a loop."""
        real = path.resolve()
        is_new = real not in self._visited
        self._visited.add(real)
        return is_new

    def _add_path(self, path: Path) -> None:
        try:
            mode = path.stat().st_mode
        except FileNotFoundError, NotADirectoryError:
            raise UserError(f"The data path {path} does not exist. Name a folder, the zips, or 'builtin'.") from None
        except OSError as error:
            raise unreadable(path, error) from None
        if S_ISDIR(mode):
            self._add_folder(path)
        elif path.suffix.lower() in (".json", ".gz", *NAMED_TABLE_SUFFIXES):
            self._copies[path.name].append(LooseFile(str(path)))
        elif not self._add_zip(path):
            raise UserError(
                f"{path} is neither a folder nor a whole zip archive. "
                "Name the folder that holds the data or, if this is a cut-off download, fetch it again."
            )

    def _add_folder(self, root: Path) -> None:
        def refuse(error: OSError) -> NoReturn:
            raise unreadable(error.filename, error) from None

        for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
            if not self._is_new(Path(folder)):
                subfolders.clear()
                continue
            if "lost+found" in subfolders:  # at the top of a disk, and only root may read it
                subfolders.remove("lost+found")
            for name in names:
                if name.startswith("."):  # such as the ._images.zip that macOS leaves
                    continue
                if not name.lower().endswith(".zip"):
                    self._copies[name].append(LooseFile(f"{folder}{os.sep}{name}"))
                elif not self._add_zip(Path(folder, name)):
                    self.broken_zips.append(Path(folder, name))

    def _add_zip(self, path: Path) -> bool:
        """Whether it is a whole archive."""
        if path.resolve() in self._visited:
            return True
        try:
            archive = self.enter_context(ZipFile(path))
        except OSError as error:
            raise unreadable(path, error) from None
        except ZIP_ERRORS:
            return False
        self._visited.add(path.resolve())
        for member in archive.infolist():
            self._copies[member.filename.rpartition("/")[2]].append(ZippedFile(archive, member))
        return True
