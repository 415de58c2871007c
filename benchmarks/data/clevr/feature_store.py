"""The frozen features of a split's images: extracted once, kept in half precision, and memory-mapped."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import Image, ImageOps

from colorfast.benchmarks.data.images import DECODER, decode_image
from colorfast.benchmarks.data.source import Source
from colorfast.code_digest import code_digest, module_digests
from colorfast.home import home
from colorfast.progress import progress_bar
from colorfast.storage import atomic_file, build_once, check_room_in_store, damaged_store, write_in_chunks

_IMAGES_AT_A_TIME = 32


class ImageSet(Protocol):
    """The images that some questions are about, such as a `QuestionStore`'s."""

    split: str
    images: list[str]


class Extractor(Protocol):
    identity: str  # the same only for the same function

    def __call__(self, images: np.ndarray) -> np.ndarray: ...


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            shape = tuple(json.loads((folder / "store.json").read_bytes())["shape"])
            # [images, height, width, channels]
            self.maps = np.asarray(np.memmap(folder / "features.bin", np.float16, "r", shape=shape))
        except (OSError, ValueError) as error:
            raise damaged_store(folder, error) from None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        # A copy, or a loader's worker, maps the file again instead of carrying its gigabytes.
        return FeatureStore, (self.folder,)


def image_digest(source: Source, questions: ImageSet, *, progress: bool = True) -> str:
    """A digest of the content of a split's images, which are read again only if their stamps change."""
    names = [source.image_name(name) for name in questions.images]
    if missing := [name for name in names if name not in source]:
        raise source.missing_file_error(
            f"{len(missing):,} of the {len(names):,} images that the {questions.split} questions need are not in "
            f"{source}, such as {missing[0]}. Add the images, with another --data if they lie elsewhere."
        )

    def fill(folder: Path) -> None:
        digest = sha256()
        with (
            ThreadPoolExecutor(os.process_cpu_count()) as pool,
            progress_bar(f"Checking {questions.split}", len(names), "images", shown=progress) as bar,
        ):
            for file_digest in pool.map(lambda name: sha256(source.read(name)).digest(), names):
                digest.update(file_digest)
                bar.update()
        with atomic_file(folder / "sha256") as file:
            file.write(digest.digest())

    key = sha256(repr((code_digest(__name__), names, source.stamps(names))).encode()).hexdigest()[:16]
    folder = build_once(home() / "stores" / f"images-{key}", fill, made_by=module_digests(__name__), progress=progress)
    return (folder / "sha256").read_bytes().hex()


def open_features(
    source: Source, questions: ImageSet, digest: str, extract: Extractor, size: int, *, progress: bool = True
) -> FeatureStore:
    """Row i holds the features of `questions.images[i]`. `digest` is their `image_digest`."""
    key = sha256(repr((code_digest(__name__), DECODER, digest, extract.identity, size)).encode()).hexdigest()[:16]
    fill = partial(_fill, source, questions, extract, size, progress)
    return FeatureStore(
        build_once(
            home() / "stores" / f"features-{key}",
            fill,
            resumable=True,
            made_by=module_digests(__name__),
            progress=progress,
        )
    )


def read_image(source: Source, name: str) -> Image.Image:
    """The image as a viewer shows it, since questions speak of left and right."""
    name = source.image_name(name)
    return ImageOps.exif_transpose(decode_image(source.read(name), source.locate(name)))


def _fill(source: Source, questions: ImageSet, extract: Extractor, size: int, progress: bool, folder: Path) -> None:
    def pixels(name: str) -> np.ndarray:
        return np.asarray(read_image(source, name).resize((size, size), Image.Resampling.BILINEAR))

    names = questions.images
    sample = extract(pixels(names[0])[None].copy())
    check_room_in_store(folder / "features.bin", len(names) * sample.nbytes, f"The store of {questions.split}")

    def write(chunk: Sequence[str], file: BinaryIO) -> None:
        file.write(extract(np.stack(list(pool.map(pixels, chunk)))).tobytes())

    with (
        ThreadPoolExecutor(os.process_cpu_count()) as pool,  # Pillow releases the interpreter lock
        progress_bar(f"Features of {questions.split}", len(names), "images", shown=progress) as bar,
    ):
        list(write_in_chunks(folder / "features.bin", names, _IMAGES_AT_A_TIME, write, bar))
    with atomic_file(folder / "store.json") as file:
        file.write(json.dumps({"shape": [len(names), *sample.shape[1:]]}).encode())
