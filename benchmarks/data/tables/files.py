"""A user's files by their paths. A zip counts as a folder of its name."""

from pathlib import Path
from posixpath import dirname, splitext
from typing import NamedTuple

from colorfast.benchmarks.data.source import IMAGE_EXTENSIONS, NAMED_TABLE_SUFFIXES, File, LooseFile, Source, ZippedFile
from colorfast.errors import UserError

# HEIC cannot be decoded. It is here so that such files are counted, and not passed over.
_IMAGE_SUFFIXES = {f".{name}" for name in (*IMAGE_EXTENSIONS, "jfif", "tif", "tiff", "ppm", "pgm", "avif", "heic")}
_HIDDEN = (".", "__MACOSX", "~$", "@eaDir")


class Entry(NamedTuple):
    place: str  # the whole path
    path: str  # from the folder that was named. If several were, it starts with that one's name
    file: File


def list_files(source: Source) -> list[Entry]:
    """In order of their paths, without hidden files, and without a zip's files that lie unpacked beside it."""
    named = [path for path in source.paths if not names_a_table(path)]
    roots = [path.as_posix() if path.is_dir() else path.with_suffix("").as_posix() for path in named]
    starts = {root: root if len(roots) == 1 else dirname(root) for root in sorted(roots, key=len)}
    files = source.files()
    loose = {file.path.replace("\\", "/"): file for file in files if isinstance(file, LooseFile)}
    places: dict[str, File] = dict(loose)
    for file in files:
        if isinstance(file, ZippedFile) and not file.member.is_dir():
            folder = Path(str(file.archive.filename)).with_suffix("").as_posix()
            member = file.member.filename.replace("\\", "/")
            unpacked = loose.get(f"{folder}/{member}") or loose.get(f"{dirname(folder)}/{member}")
            if not unpacked:
                places[f"{folder}/{member}"] = file
            elif unpacked.stamp()[0] != file.stamp()[0]:
                raise UserError(f"{unpacked} differs from {file}. Remove one, or name only the folder or the zip.")

    entries = []
    for place, file in sorted(places.items()):
        start = next((start for root, start in starts.items() if place.startswith(f"{root}/")), dirname(place))
        path = place.removeprefix(start).lstrip("/")
        if not any(part.startswith(_HIDDEN) for part in path.split("/")):
            entries.append(Entry(place, path, file))
    return entries


def names_a_table(path: Path) -> bool:
    return path.suffix.lower() in NAMED_TABLE_SUFFIXES and not path.is_dir()


def is_image(path: str) -> bool:
    return splitext(path)[1].lower() in _IMAGE_SUFFIXES


def without_image_suffix(path: str) -> str:
    return splitext(path)[0] if is_image(path) else path
