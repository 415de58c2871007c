"""A prepared store: pictures, or boxes cut from them, decoded once and memory-mapped.

Crops keep their own size, up to a cap on each side, and are resized when read. Most are small, so this takes
far less space than 224 px squares, and one store serves every split and image size.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from colorfast.progress import progress_bar
from colorfast.storage import atomic_file, damaged_store, write_in_chunks

STANDARD_SIDE = 224
PIXELS = "pixels.bin"
_LAYOUT_COLUMNS = ["box_width", "box_height", "offset", "width", "height"]

type Corners = tuple[int, int, int, int]  # left, top, right, bottom


class CropStore:
    """Row i of `boxes` describes crop i."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.summary: dict[str, Any] = json.loads((folder / "store.json").read_bytes())
            text_columns = dict.fromkeys(self.summary["text_columns"], str)
            self.boxes = pd.read_csv(folder / "boxes.csv", dtype=text_columns, keep_default_na=False)
            self._pixels = np.memmap(folder / PIXELS, np.uint8, "r", shape=(self.summary["bytes"],))
        except (OSError, ValueError) as error:
            raise damaged_store(folder, error) from None
        self._layout = self.boxes[["offset", "width", "height"]].to_numpy()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        # A copy, or a loader's worker, maps the file again instead of carrying its gigabytes.
        return type(self), (self.folder,)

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


class Crop(NamedTuple):
    values: tuple[object, ...]  # the reader's columns of its row
    box_size: tuple[int, int]  # in the picture
    image: Image.Image

    @classmethod
    def capped(cls, values: tuple[object, ...], image: Image.Image, max_side: int) -> Crop:
        size = (min(image.width, max_side), min(image.height, max_side))
        return cls(values, image.size, image.resize(size, Image.Resampling.BILINEAR))


def clip(corners: Corners, image: Image.Image) -> Corners | None:
    """The box within the decoded image; None if nothing is left."""
    left, top = max(corners[0], 0), max(corners[1], 0)
    right, bottom = min(corners[2], image.width), min(corners[3], image.height)
    return (left, top, right, bottom) if left < right and top < bottom else None


def write_crops[Picture](
    folder: Path,
    pictures: Sequence[Picture],
    cut_out: Callable[[Picture], tuple[list[Crop], Any]],
    at_a_time: int,
    progress: bool,
) -> Iterator[tuple[list[list[object]], Any]]:
    """Store the crops of each picture, and yield their rows with the note that `cut_out` made, as JSON gives it back.

    It goes on from wherever an earlier call stopped.
    """

    def write(chunk: Sequence[Picture], pixels: BinaryIO) -> list[tuple[list[list[object]], Any]]:
        written = []
        for crops, note in pool.map(cut_out, chunk):
            rows = []
            for crop in crops:
                rows.append([*crop.values, *crop.box_size, pixels.tell(), *crop.image.size])
                pixels.write(crop.image.tobytes())
            written.append((rows, note))
        return written

    with (
        ThreadPoolExecutor(os.process_cpu_count()) as pool,  # Pillow releases the interpreter lock
        progress_bar("Preparing", len(pictures), "images", shown=progress) as bar,
    ):
        for written in write_in_chunks(folder / PIXELS, pictures, at_a_time, write, bar):
            yield from written


def write_index(folder: Path, rows: Sequence[Sequence[object]], columns: Mapping[str, type], **summary: object) -> None:
    """Finish a store. `columns` are the names and types of each crop's `values`."""
    with atomic_file(folder / "boxes.csv") as file:
        pd.DataFrame(rows, columns=[*columns, *_LAYOUT_COLUMNS]).to_csv(file, index=False)
    summary["bytes"] = (folder / PIXELS).stat().st_size
    summary["text_columns"] = [name for name, kind in columns.items() if kind is str]
    with atomic_file(folder / "store.json") as file:
        file.write(json.dumps(summary).encode())
