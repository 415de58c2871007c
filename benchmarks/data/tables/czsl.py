"""The layout of compositional zero-shot learning: MIT-States, UT-Zappos and C-GQA."""

import pickle
from collections.abc import Sequence
from io import BytesIO
from posixpath import dirname
from typing import NoReturn
from zipfile import ZipFile, is_zipfile

import msgspec

from colorfast.benchmarks.data.source import ZIP_ERRORS, check_size
from colorfast.benchmarks.data.tables.files import Entry
from colorfast.benchmarks.data.tables.listing import Listing, Record
from colorfast.benchmarks.data.tables.sheets import LARGEST_TABLE, read_text
from colorfast.errors import UserError

METADATA = "metadata_compositional-split-natural.t7"
PAIR_FILES = [f"compositional-split-natural/{side}_pairs.txt" for side in ("train", "val", "test")]


class _Item(msgspec.Struct):
    image: str
    attr: str
    obj: str
    set: str


class _PlainUnpickler(pickle.Unpickler):
    """Lists, dicts and text need no imports, so a downloaded file can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def read_czsl(metadata: Entry, files: Sequence[Entry]) -> Listing:
    """Each image goes where its `set` says. The pair files cannot say it: test_pairs.txt has seen pairs too."""
    folder = dirname(metadata.place)
    by_place = {entry.place: entry for entry in files}
    pairs = set()
    for name in PAIR_FILES:
        if f"{folder}/{name}" not in by_place:
            raise UserError(f"There is no {name} beside {metadata.file}. Unpack the whole split there.")
        pairs |= {line.strip() for line in read_text(by_place[f"{folder}/{name}"]).splitlines()}

    listing = Listing(metadata.path, ["image", "attribute", "object", "split"], has_novel_pairs=True)
    for number, item in enumerate(_load(metadata), 1):
        place = f"{metadata.path} item {number}"
        if "NA" in (item.attr, item.set) or f"{item.attr} {item.obj}" not in pairs:
            listing.dropped["not in the official split"].append(place)
        else:
            cells = {"image": item.image, "attribute": item.attr, "object": item.obj, "split": item.set}
            listing.records.append(Record(place, cells, f"{folder}/images"))
    return listing


def _load(metadata: Entry) -> list[_Item]:
    """What `torch.save` wrote: a pickle in a zip or, before torch 1.6, the fourth of several pickles."""
    check_size(metadata.file, LARGEST_TABLE)
    stream = BytesIO(metadata.file.read())
    try:
        if is_zipfile(stream):
            with ZipFile(stream) as archive:
                [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
                items = _PlainUnpickler(BytesIO(archive.read(name))).load()
        else:
            stream.seek(0)
            *_, items = (_PlainUnpickler(stream, encoding="utf-8").load() for _ in range(4))
        return msgspec.convert(items, list[_Item])
    except (pickle.UnpicklingError, msgspec.ValidationError, ValueError, *ZIP_ERRORS) as error:
        raise UserError(
            f"{metadata.file} is not a saved list of dicts with image, attr, obj and set ({error}). Fetch it again."
        ) from None
