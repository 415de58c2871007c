"""The prepared store: every coloured box of GQA, decoded once and memory-mapped.

Crops keep their own size, up to a cap on each side, and are resized when read. Most boxes are small, so
this takes about a quarter of the space of 224 px squares, and one store serves every split and image size.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.data.images import DECODER, decode_image
from colorfast.benchmarks.data.source import Source
from colorfast.code_digest import code_digest
from colorfast.errors import UserError
from colorfast.progress import progress_bar
from colorfast.storage import atomic_file, build_once, check_room_in_store, damaged_store, home, write_in_chunks

STANDARD_SIDE = 224
_IMAGES_IN_FLIGHT = 256
# Photographs from the web have a stray orientation tag now and then. Any more are the work of a tool that turned them.
_MOST_UNCLEAR_SHARE = 1 / 1000
_TEXT_COLUMNS = ["image", "object_id", "part", "name"]
_NUMBER_COLUMNS = ["colour", "box_width", "box_height", "offset", "width", "height"]


class CropStore:
    """Row i of `boxes` describes crop i."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            summary = json.loads((folder / "store.json").read_bytes())
            self.boxes = pd.read_csv(
                folder / "boxes.csv", dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False
            )
            self._pixels = np.memmap(folder / "pixels.bin", np.uint8, "r", shape=(summary["bytes"],))
        except (OSError, ValueError) as error:
            raise damaged_store(folder, error) from None
        self.fingerprint: str = summary["fingerprint"]
        self.dropped: dict[str, int] = summary["dropped"]
        self.unclear_images: list[str] = summary["unclear_images"]  # read as stored, in spite of an EXIF tag
        self._layout = self.boxes[["offset", "width", "height"]].to_numpy()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        # A copy, or a loader's worker, maps the file again instead of carrying its gigabytes.
        return CropStore, (self.folder,)

    def read(self, rows: np.ndarray, size: int, threads: int = 1) -> np.ndarray:
        """Crops as uint8 [len(rows), size, size, 3]."""
        batch = np.empty((len(rows), size, size, 3), np.uint8)
        layouts = self._layout[rows].tolist()

        def resize(slot: int) -> None:
            offset, width, height = layouts[slot]
            crop = self._pixels[offset : offset + width * height * 3].reshape(height, width, 3)
            batch[slot] = np.asarray(Image.fromarray(crop).resize((size, size), Image.Resampling.BILINEAR))

        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(resize, range(len(rows))))
        return batch


def open_store(source: Source, image_size: int = STANDARD_SIDE, *, progress: bool = True) -> CropStore:
    """The store of `source`, built first if these files have not been prepared as they now are."""
    max_side = max(STANDARD_SIDE, image_size)
    key = sha256(repr((code_digest(__name__), DECODER, max_side)).encode())
    for name in gqa.GRAPH_FILES.values():
        content = source.read(name)
        key.update(content)
        key.update(repr(source.stamps(gqa.image_names(source, name, content))).encode())
    folder = home() / "stores" / f"gqa-{key.hexdigest()[:16]}"
    fill = partial(_fill, source, max_side, progress)
    return CropStore(build_once(folder, fill, resumable=True, progress=progress))


def _fill(source: Source, max_side: int, progress: bool, folder: Path) -> None:
    dropped: Counter[str] = Counter()
    scenes = gqa.read_scenes(source, dropped)
    sides = np.array([(box.right - box.left, box.bottom - box.top) for scene in scenes for box in scene.boxes], float)
    check_room_in_store(folder / "pixels.bin", 3 * int(sides.clip(max=max_side).prod(axis=-1).sum()), "GQA's store")

    def write(chunk: Sequence[gqa.Scene], pixels: BinaryIO) -> tuple[str, list[tuple[object, ...]], list[str]]:
        digests = b""
        rows: list[tuple[object, ...]] = []
        unclear = []
        for scene, cut in zip(chunk, pool.map(partial(_cut_out, source, max_side), chunk), strict=True):
            digests += cut.digest
            if cut.has_unclear_orientation:
                unclear.append(scene.file_name)
            for box, box_size, crop in cut.crops:
                identity = (scene.image_id, box.object_id, scene.part, box.name, box.colour)
                rows.append((*identity, *box_size, pixels.tell(), *crop.size))
                pixels.write(crop.tobytes())
        return digests.hex(), rows, unclear

    fingerprint = sha256()  # of content alone: the same for a zip, a folder and a re-saved graph file
    table = []
    unclear_images = []
    with (
        ThreadPoolExecutor(os.process_cpu_count()) as pool,  # Pillow releases the interpreter lock
        progress_bar("Preparing", len(scenes), "images", shown=progress) as bar,
    ):
        for digests, rows, unclear in write_in_chunks(folder / "pixels.bin", scenes, _IMAGES_IN_FLIGHT, write, bar):
            fingerprint.update(bytes.fromhex(digests))
            table += rows
            unclear_images += unclear
            if len(unclear_images) > _MOST_UNCLEAR_SHARE * len(scenes):
                raise UserError(
                    f"{source.locate(unclear_images[0])} has an EXIF tag that turns or mirrors it, and its size does "
                    "not show whether its boxes were drawn before or after that. Use the original images, or save "
                    "each such image as its boxes expect, without the tag."
                )
    dropped["outside the image"] = len(sides) - len(table)
    total_bytes = (folder / "pixels.bin").stat().st_size
    if not table:
        raise UserError(f"No box in {source} has exactly one colour. Use GQA's own scene graphs.")

    with atomic_file(folder / "boxes.csv") as file:
        pd.DataFrame(table, columns=_TEXT_COLUMNS + _NUMBER_COLUMNS).to_csv(file, index=False)
    summary = {
        "fingerprint": fingerprint.hexdigest()[:16],
        "bytes": total_bytes,
        "dropped": +dropped,
        "unclear_images": unclear_images,
    }
    with atomic_file(folder / "store.json") as file:
        file.write(json.dumps(summary).encode())


class _CutScene(NamedTuple):
    digest: bytes
    crops: list[tuple[gqa.Box, tuple[int, int], Image.Image]]  # each visible box, its size in the image, and its crop
    has_unclear_orientation: bool


def _cut_out(source: Source, max_side: int, scene: gqa.Scene) -> _CutScene:
    content = source.read(scene.file_name)
    location = source.locate(scene.file_name)
    stored = decode_image(content, location)
    image = gqa.align(scene, stored, location)
    crops = []
    for box in scene.boxes:
        if corners := gqa.clip(box, image):
            crop = image.crop(corners)
            capped = (min(crop.width, max_side), min(crop.height, max_side))
            crops.append((box, crop.size, crop.resize(capped, Image.Resampling.BILINEAR)))
    digest = sha256(json.dumps([scene.image_id, scene.part, scene.boxes]).encode() + content)
    if image is not stored:
        digest.update(b"turned")
    return _CutScene(digest.digest(), crops, gqa.has_unclear_orientation(scene, stored))
