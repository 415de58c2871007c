"""Every coloured box of GQA, as a prepared store and as a table of labelled images."""

import json
from collections import Counter
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.data.images import DECODER, decode_image
from colorfast.benchmarks.data.labelled import TEST, TRAIN, LabelledImages
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.data.store import PIXELS, STANDARD_SIDE, Crop, CropStore, clip, write_crops, write_index
from colorfast.code_digest import code_digest, module_digests
from colorfast.errors import UserError
from colorfast.home import home
from colorfast.storage import build_once, check_room_in_store

_IMAGES_IN_FLIGHT = 256
# Photographs from the web have a stray orientation tag now and then. Any more are the work of a tool that turned them.
_MOST_UNCLEAR_SHARE = 1 / 1000
_COLUMNS = {"image": str, "object_id": str, "part": str, "name": str, "colour": int}


class GqaStore(CropStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.fingerprint: str = self.summary["fingerprint"]
        self.dropped: dict[str, int] = self.summary["dropped"]
        self.unclear_images: list[str] = self.summary["unclear_images"]  # read as stored, in spite of an EXIF tag

    def labelled_images(self) -> LabelledImages:
        ids = self.boxes["image"] + "/" + self.boxes["object_id"]
        rows = labelled_rows(self.boxes).assign(id=ids, crop=np.arange(len(ids)))
        return LabelledImages(
            store=self, rows=rows, label_names=gqa.COLOURS, fingerprint=self.fingerprint, dropped=self.dropped
        )


def labelled_rows(boxes: pd.DataFrame) -> pd.DataFrame:
    """GQA's val file is the test side, and a photograph's boxes stay together."""
    side = np.where(boxes["part"] == "train", TRAIN, TEST)
    return pd.DataFrame({"label": boxes["colour"], "object": boxes["name"], "side": side, "unit": boxes["image"]})


def open_store(source: Source, image_size: int = STANDARD_SIDE, *, progress: bool = True) -> GqaStore:
    """The store of `source`, built first if these files have not been prepared as they now are."""
    max_side = max(STANDARD_SIDE, image_size)
    key = sha256(repr((code_digest(__name__), DECODER, max_side)).encode())
    for name in gqa.GRAPH_FILES.values():
        content = source.read(name)
        key.update(content)
        key.update(repr(source.stamps(gqa.image_names(source, name, content))).encode())
    folder = home() / "stores" / f"gqa-{key.hexdigest()[:16]}"
    fill = partial(_fill, source, max_side, progress)
    return GqaStore(build_once(folder, fill, resumable=True, made_by=module_digests(__name__), progress=progress))


def _fill(source: Source, max_side: int, progress: bool, folder: Path) -> None:
    dropped: Counter[str] = Counter()
    scenes = gqa.read_scenes(source, dropped)
    sides = np.array([(box.right - box.left, box.bottom - box.top) for scene in scenes for box in scene.boxes], float)
    check_room_in_store(folder / PIXELS, 3 * int(sides.clip(max=max_side).prod(axis=-1).sum()), "GQA's store")

    fingerprint = sha256()  # of content alone: the same for a zip, a folder and a re-saved graph file
    table = []
    unclear_images = []
    written = write_crops(folder, scenes, partial(_cut_out, source, max_side), _IMAGES_IN_FLIGHT, progress)
    for scene, (rows, (digest, is_unclear)) in zip(scenes, written, strict=True):
        fingerprint.update(bytes.fromhex(digest))
        table += rows
        if is_unclear:
            unclear_images.append(scene.file_name)
        if len(unclear_images) > _MOST_UNCLEAR_SHARE * len(scenes):
            raise UserError(
                f"{source.locate(unclear_images[0])} has an EXIF tag that turns or mirrors it, and its size does "
                "not show whether its boxes were drawn before or after that. Use the original images, or save "
                "each such image as its boxes expect, without the tag."
            )
    dropped["outside the image"] = len(sides) - len(table)
    if not table:
        raise UserError(f"No box in {source} has exactly one colour. Use GQA's own scene graphs.")
    digest = fingerprint.hexdigest()[:16]
    write_index(folder, table, _COLUMNS, fingerprint=digest, dropped=+dropped, unclear_images=unclear_images)


def _cut_out(source: Source, max_side: int, scene: gqa.Scene) -> tuple[list[Crop], tuple[str, bool]]:
    """The crop of each visible box, then the scene's digest and whether its orientation is unclear."""
    content = source.read(scene.file_name)
    location = source.locate(scene.file_name)
    stored = decode_image(content, location)
    image = gqa.align(scene, stored, location)
    crops = []
    for box in scene.boxes:
        if corners := clip((box.left, box.top, box.right, box.bottom), image):
            values = (scene.image_id, box.object_id, scene.part, box.name, box.colour)
            crops.append(Crop.capped(values, image.crop(corners), max_side))
    digest = sha256(json.dumps([scene.image_id, scene.part, scene.boxes]).encode() + content)
    if image is not stored:
        digest.update(b"turned")
    return crops, (digest.hexdigest(), gqa.has_unclear_orientation(scene, stored))
