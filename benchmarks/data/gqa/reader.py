"""Read GQA's official scene graphs and images as boxes that have one colour."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

import msgspec
from PIL import Image

from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError

FULL_BOXES = 1_405_465  # in the released train and val files together
GRAPH_FILES = {"train": "train_sceneGraphs.json", "val": "val_sceneGraphs.json"}

# The attributes that GQA's ontology types as colours, commonest first. A label is an index into this.
COLOURS = (
    "white", "black", "green", "blue", "brown", "red", "gray", "yellow", "orange", "silver", "pink", "tan",
    "purple", "blond", "gold", "beige", "light brown", "light blue", "dark brown", "cream colored", "maroon",
    "dark blue", "khaki", "teal", "brunette",
)  # fmt: skip
_LABEL_OF = {colour: label for label, colour in enumerate(COLOURS)} | {"grey": COLOURS.index("gray")}


class _Object(msgspec.Struct, gc=False):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: list[str]


class _Graph(msgspec.Struct, gc=False):
    objects: dict[str, _Object]


class Box(NamedTuple):
    object_id: str
    name: str
    colour: int
    left: int
    top: int
    right: int
    bottom: int


class Scene(NamedTuple):
    image_id: str
    part: str  # the file it is in: "train" or "val"
    boxes: list[Box]

    @property
    def file_name(self) -> str:
        return f"{self.image_id}.jpg"


def read_scenes(source: Source, dropped: Counter[str]) -> list[Scene]:
    """The images that have coloured boxes, in an order that does not depend on the files' own."""
    scenes: dict[str, Scene] = {}
    for part, file_name in GRAPH_FILES.items():
        for image_id, graph in _read_graphs(source, file_name):
            if image_id in scenes:
                raise UserError(
                    f"Image {image_id} is in both {' and '.join(GRAPH_FILES.values())} of {source}, "
                    "so a test image would be trained on. Remove it from one of them."
                )
            scenes[image_id] = Scene(image_id, part, list(_coloured_boxes(graph, dropped)))

    coloured = [scene for _, scene in sorted(scenes.items()) if scene.boxes]
    missing = [scene.file_name for scene in coloured if scene.file_name not in source]
    if missing:
        raise UserError(
            f"{len(missing):,} of the {len(coloured):,} images that the scene graphs need are not in {source}, "
            f"such as {missing[0]}. Add GQA's images.zip or its unpacked folder, with another --data if "
            "it lies elsewhere."
        )
    return coloured


def clip(box: Box, image: Image.Image) -> tuple[int, int, int, int] | None:
    """The box within the decoded image, whose size some graphs misstate; None if nothing is left."""
    left, top = max(box.left, 0), max(box.top, 0)
    right, bottom = min(box.right, image.width), min(box.bottom, image.height)
    return (left, top, right, bottom) if left < right and top < bottom else None


def _read_graphs(source: Source, file_name: str) -> Iterator[tuple[str, _Graph]]:
    # One graph is parsed at a time, which keeps memory low and lets an error name its image.
    place = source.locate(file_name)
    decoder = msgspec.json.Decoder(_Graph)
    try:
        text = source.read(file_name).decode("utf-8-sig")
        for image_id, raw in msgspec.json.decode(text, type=dict[str, msgspec.Raw]).items():
            try:
                yield image_id, decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise ValueError(f"image {image_id}: {error}") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(
            f"{place} is not a GQA scene-graph file ({error}). "
            "It must be whole, in UTF-8, and laid out as in the official sceneGraphs.zip."
        ) from None


def _coloured_boxes(graph: _Graph, dropped: Counter[str]) -> Iterator[Box]:
    for object_id, item in sorted(graph.objects.items()):
        labels = {_LABEL_OF[word] for word in map(_tidy, item.attributes) if word in _LABEL_OF}
        left, top, width, height = round(item.x), round(item.y), round(item.w), round(item.h)
        if not labels:
            dropped["no colour"] += 1
        elif len(labels) > 1:
            dropped["several colours"] += 1
        elif width <= 0 or height <= 0:
            dropped["no area"] += 1
        elif not (name := _tidy(item.name)):
            dropped["no name"] += 1
        else:
            yield Box(object_id, name, labels.pop(), left, top, left + width, top + height)


@lru_cache(maxsize=8192)  # millions of calls, on a few thousand words
def _tidy(text: str) -> str:
    return " ".join(normalize("NFKC", text).lower().split()).rstrip(".,; ")
