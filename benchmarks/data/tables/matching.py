"""From what a table says about an image to its file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from posixpath import commonpath, dirname, join, normpath
from typing import NamedTuple

from colorfast.benchmarks.data.source import LooseFile
from colorfast.benchmarks.data.tables.files import Entry, is_image, without_image_suffix
from colorfast.benchmarks.data.tables.spelling import side_of_path, trimmed, without_zero_fraction
from colorfast.errors import UserError
from colorfast.storage import exists

_LONGEST_NAME = 255  # bytes, on the usual file systems


class Reference(NamedTuple):
    text: str  # a path, a file name or an id
    folder: str  # the table's
    side: str  # tells train/1.jpg from test/1.jpg


def find_images(references: Collection[Reference], images: Sequence[Entry]) -> dict[Reference, Entry]:
    """The file of each reference that has one: at that path, else at the end of a path, else spelled nearly so."""
    by_place = {image.place: image for image in images}
    paths = {reference: normpath(reference.text.replace("\\", "/")) for reference in references}
    index = _Endings(images, str)
    bare_index = _Endings(images, without_image_suffix)
    found = {}
    for reference, path in paths.items():
        place = normpath(join(reference.folder, path))
        image = by_place.get(place) or _outside(path, place) or index.find(path, reference)
        if image := image or bare_index.find(path, reference):
            found[reference] = image

    # Paths from another machine start with folders that are not here.
    shared_start = "" if found else commonpath({dirname(path).lstrip("/") for path in paths.values()})
    loose_index = _Endings(images, _loosely)
    guesses = {}
    for reference in sorted(paths.keys() - found.keys()):
        path = paths[reference].lstrip("/").removeprefix(shared_start).lstrip("/")
        image = index.find(path, reference) or loose_index.find(_loosely(path), reference)
        if image and len({side_of_path(paths[reference]), side_of_path(image.path)} - {""}) < 2:
            guesses[reference] = image
    # A file that another name claims too is no match: row 007 must not get the picture of row 7.
    names = {(image.place, paths[reference]) for reference, image in (found | guesses).items()}
    claims = Counter(place for place, _ in names)
    return found | {reference: image for reference, image in guesses.items() if claims[image.place] == 1}


class _Endings:
    """Images by the last few parts of their paths, as `spell` writes them."""

    def __init__(self, images: Sequence[Entry], spell: Callable[[str], str]) -> None:
        self._images = images
        self._spell = spell
        self._by_length: dict[int, dict[str, list[Entry]]] = {}
        self._sides_sharing_names: dict[int, set[str]] = {}
        self._folders = {dirname(image.place) for image in images}
        self._has_images: dict[str, bool] = {}

    def find(self, ending: str, reference: Reference) -> Entry | None:
        length = ending.count("/") + 1
        candidates = self._index(length).get(ending, [])
        if self._holds_images(reference.folder):  # a table with images of its own takes no other's
            candidates = [image for image in candidates if image.place.startswith(f"{reference.folder}/")]
        if reference.side in self._sides_sharing_names[length]:  # a missing train/1.jpg is not test/1.jpg
            candidates = [image for image in candidates if side_of_path(image.path) == reference.side]
        for other in candidates[1:]:
            if other.file.read() != candidates[0].file.read():
                raise UserError(
                    f"The image {reference.text!r} could be {candidates[0].file} or {other.file}. Write its folder "
                    "and extension in the table, or give --data once for the table and once for the images you mean."
                )
        return candidates[0] if candidates else None

    def _index(self, length: int) -> dict[str, list[Entry]]:
        if length not in self._by_length:
            self._by_length[length] = defaultdict(list)
            for image in self._images:
                self._by_length[length][self._spell("/".join(image.place.split("/")[-length:]))].append(image)
            self._sides_sharing_names[length] = _sides_sharing_names(self._by_length[length].values())
        return self._by_length[length]

    def _holds_images(self, folder: str) -> bool:
        if folder not in self._has_images:
            self._has_images[folder] = any(f"{other}/".startswith(f"{folder}/") for other in self._folders)
        return self._has_images[folder]


def _sides_sharing_names(namesakes: Iterable[list[Entry]]) -> set[str]:
    """The sides whose folders use a name that is in use elsewhere too."""
    sides_by_name = [{side_of_path(image.path) for image in images} for images in namesakes if len(images) > 1]
    return {side for sides in sides_by_name if len(sides) > 1 for side in sides if side}


def _outside(path: str, place: str) -> Entry | None:
    """A table may point out of the folders that were named."""
    is_possible = "\0" not in place and all(len(part.encode()) <= _LONGEST_NAME for part in path.split("/"))
    if not path.startswith(("/", "../")) or not is_image(path) or not is_possible:
        return None
    return Entry(place, path, LooseFile(place)) if exists(place) and Path(place).is_file() else None


def _loosely(path: str) -> str:
    """Without case, extension or the leading zeros that a spreadsheet drops, and with `_` for a space."""
    folder, slash, name = trimmed(without_image_suffix(path)).casefold().replace(" ", "_").rpartition("/")
    return folder + slash + re.sub(r"^0+(?=\d+$)", "", without_zero_fraction(name))
