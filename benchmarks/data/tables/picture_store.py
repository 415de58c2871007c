"""The prepared store of a user's images. It holds no labels, so it serves every choice of columns."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from colorfast.benchmarks.data.images import DECODER, BrokenImage, UnknownRange, decode_as_shown, stored_size
from colorfast.benchmarks.data.source import LARGEST_FILE, ZIP_ERRORS, check_size
from colorfast.benchmarks.data.store import (
    PIXELS,
    STANDARD_SIDE,
    Corners,
    Crop,
    CropStore,
    clip,
    write_crops,
    write_index,
)
from colorfast.benchmarks.data.tables.files import Entry
from colorfast.code_digest import code_digest
from colorfast.errors import UserError
from colorfast.storage import build_once, check_room_in_store, home

_BROKEN, _UNKNOWN_RANGE = UNUSABLE_IMAGE_REASONS = ("image cannot be decoded", "image has 32-bit or signed pixels")
_IMAGES_IN_FLIGHT = 512
# `file` is a digest of bytes, and is the same on every machine. The others are of pixels, and find re-saved copies.
_COLUMNS = {"request": int, "file": str, "picture": str, "pixels": str}

type Request = tuple[Entry, Corners | None]  # None is the whole image


class _Picture(NamedTuple):
    entry: Entry
    boxes: list[tuple[int, Corners | None]]  # each with the number of its request


def store_pictures(
    requests: Iterable[Request], image_size: int, progress: bool
) -> tuple[CropStore, dict[Request, int | str]]:
    """The store, and for each request its row there, or else the reason why it has none."""
    ordered = sorted(set(requests), key=lambda request: (request[0].place, request[1] or ()))
    boxes = defaultdict(list)
    for number, (entry, corners) in enumerate(ordered):
        boxes[entry].append((number, corners))
    pictures = [_Picture(*item) for item in boxes.items()]

    max_side = max(STANDARD_SIDE, image_size)
    key = sha256(repr((code_digest(__name__), DECODER, max_side)).encode())
    for entry, its_boxes in pictures:
        key.update(repr((entry.path, entry.file.stamp(), its_boxes)).encode())
    folder = home() / "stores" / f"table-{key.hexdigest()[:16]}"
    fill = partial(_fill, pictures, max_side, progress)
    store = CropStore(build_once(folder, fill, resumable=True, progress=progress))

    outcomes: dict[Request, int | str] = {ordered[number]: reason for number, reason in store.summary["dropped"]}
    return store, outcomes | {ordered[number]: row for row, number in enumerate(store.boxes["request"].tolist())}


def _fill(pictures: list[_Picture], max_side: int, progress: bool, folder: Path) -> None:
    # Headers are quick to read, so an image past the limit is refused before any other is decoded.
    size = sum(_stored_bytes(picture, max_side) for picture in pictures)
    check_room_in_store(folder / PIXELS, size, "The store of your images")
    table, dropped = [], []
    for rows, reasons in write_crops(folder, pictures, partial(_cut_out, max_side), _IMAGES_IN_FLIGHT, progress):
        table += rows
        dropped += reasons
    if not table:
        raise UserError(
            f"No image can be used. For {pictures[0].entry.file}, the reason is: {dropped[0][1]}. "
            "Give whole JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF or PPM files, and any boxes in their pixels."
        )
    write_index(folder, table, _COLUMNS, dropped=dropped)


def _stored_bytes(picture: _Picture, max_side: int) -> int:
    file = picture.entry.file
    check_size(file, LARGEST_FILE)
    try:
        with file.open() as stream:
            whole = (0, 0, *stored_size(stream, str(file)))
    except (BrokenImage, *ZIP_ERRORS):  # decoding reports these
        return 0
    boxes = np.array([corners or whole for _, corners in picture.boxes], float)
    return 3 * int((boxes[:, 2:] - boxes[:, :2]).clip(0, max_side).prod(axis=1).sum())


def _cut_out(max_side: int, picture: _Picture) -> tuple[list[Crop], list[tuple[int, str]]]:
    file = picture.entry.file
    content = file.read()
    try:
        image = decode_as_shown(content, str(file))
    except BrokenImage as error:
        reason = _UNKNOWN_RANGE if isinstance(error, UnknownRange) else _BROKEN
        return [], [(number, reason) for number, _ in picture.boxes]
    file_digest = sha256(content).hexdigest()[:24]
    picture_digest = _digest(image)
    crops, dropped = [], []
    for number, corners in picture.boxes:
        if corners is None:
            crops.append(Crop.capped((number, file_digest, picture_digest, picture_digest), image, max_side))
        elif visible := clip(corners, image):
            part = image.crop(visible)
            crops.append(
                Crop.capped((number, f"{file_digest}{visible}", picture_digest, _digest(part)), part, max_side)
            )
        else:
            dropped.append((number, "box has no area in the image"))
    return crops, dropped


def _digest(image: Image.Image) -> str:
    digest = sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:24]
