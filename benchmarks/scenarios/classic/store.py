"""MNIST and CIFAR, unpacked and checked once into COLORFAST_HOME. The data's own folder is only read."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from colorfast.benchmarks.data.catalog import Data
from colorfast.benchmarks.data.classic import CLASSIC_SETS
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.scenarios.classic.images import ClassicImages
from colorfast.benchmarks.scenarios.classic.readers import read_official
from colorfast.code_digest import code_digest, module_digests, text_digest
from colorfast.home import home
from colorfast.storage import build_once

_ARRAYS = ("pixels", "labels")


def open_images(data: Data, *, progress: bool) -> tuple[ClassicImages, Path]:
    """The images, and the folder of their store."""
    with data.source(progress=progress) as source:
        stamps = source.stamps(CLASSIC_SETS[data.name].names_in(source))
        key = text_digest(repr((code_digest(__name__), stamps)))
        folder = home() / "stores" / f"{data.name}-{key}"
        build_once(folder, partial(_fill, data.name, source), made_by=module_digests(__name__), progress=progress)
    fields = json.loads((folder / "about.json").read_bytes())
    for name in _ARRAYS:
        fields[name] = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
    return ClassicImages(**fields), folder


def describe_images(data: Data, images: ClassicImages) -> dict[str, Any]:
    """What a record says about its data."""
    paths = [str(path) for path in data.paths or ()]
    origin = ", ".join(paths)
    if not images.is_official:
        origin += f"; not the official files of {CLASSIC_SETS[data.name].title}"
    return {
        "name": data.name,
        "fingerprint": images.fingerprint,
        "origin": origin,
        "paths": paths,
        "is_full": images.is_official,
    }


def classic_info(data: Data, progress: bool) -> dict[str, Any]:
    """What `data info` shows."""
    images, _ = open_images(data, progress=progress)
    counts = np.bincount(images.labels[: images.train_count], minlength=len(images.label_names))
    return {
        "data": describe_images(data, images),
        "sizes": {"train": images.train_count, "test": len(images.labels) - images.train_count},
        "classes": dict(zip(images.label_names, counts.tolist(), strict=True)),
    }


def _fill(name: str, source: Source, folder: Path) -> None:
    with TemporaryDirectory(dir=folder) as scratch:
        about = dict(vars(read_official(name, source, Path(scratch))))
    for array in _ARRAYS:
        np.save(folder / f"{array}.npy", about.pop(array))
    (folder / "about.json").write_text(json.dumps(about))
