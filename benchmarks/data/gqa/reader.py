"""Read GQA's official scene graphs and images as boxes that have one colour."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

import msgspec
from PIL import Image, ImageOps

from colorfast.benchmarks.data.images import is_turned
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError

FULL_BOXES = 1_405_465  # in the released train and val files together
GRAPH_FILES = {"train": "train_sceneGraphs.json", "val": "val_sceneGraphs.json"}
# The one released image whose graph misstates its size, and its true size. Its boxes are in the image's pixels.
_MISSTATED_SIZES = {"498187": (1280, 960)}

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
    width: float | None = None
    height: float | None = None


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
    file_name: str
    size: tuple[int, int] | None  # width and height, if the graph states them
    reach: tuple[float, float]  # how far right and down its boxes go, with or without a colour


def image_names(source: Source, graph_file: str, content: bytes) -> list[str]:
    """The images that a graph file describes, found without parsing its graphs."""
    return [source.image_name(f"{image_id}.jpg") for image_id in _split_graphs(source, graph_file, content)]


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
            scenes[image_id] = Scene(
                image_id=image_id,
                part=part,
                boxes=list(_coloured_boxes(graph, dropped)),
                file_name=source.image_name(f"{image_id}.jpg"),
                size=(round(graph.width), round(graph.height)) if graph.width and graph.height else None,
                reach=(
                    max((item.x + item.w for item in graph.objects.values()), default=0),
                    max((item.y + item.h for item in graph.objects.values()), default=0),
                ),
            )

    coloured = [scene for _, scene in sorted(scenes.items()) if scene.boxes]
    missing = [scene.file_name for scene in coloured if scene.file_name not in source]
    if missing:
        raise source.missing_file_error(
            f"{len(missing):,} of the {len(coloured):,} images that the scene graphs need are not in {source}, "
            f"such as {missing[0]}. Add GQA's images.zip or its unpacked folder, with another --data if "
            "it lies elsewhere."
        )
    return coloured


def align(scene: Scene, image: Image.Image, location: str) -> Image.Image:
    """The image as its boxes were drawn on it. A resized or rotated copy is refused: it would give wrong crops."""
    if scene.size in (None, image.size) or _has_misstated_size(scene, image.size):
        return image
    upright = ImageOps.exif_transpose(image)
    if upright.size == scene.size:
        return upright
    assert scene.size
    raise UserError(
        f"{location} is {image.width}x{image.height} pixels, but its scene graph says {scene.size[0]}x{scene.size[1]}, "
        "so its boxes would cut out the wrong pixels. It may be a resized or rotated copy. Use the original images, "
        "or change the graphs' sizes and boxes to match."
    )


def has_unclear_orientation(scene: Scene, image: Image.Image) -> bool:
    """Whether the stated size fits the image both as stored and as its EXIF tag turns it, as after half a turn."""
    return is_turned(image) and (scene.size is None or ImageOps.exif_transpose(image).size == image.size)


def _has_misstated_size(scene: Scene, size: tuple[int, int]) -> bool:
    """Whether the boxes belong to a larger image than the graph states. Those of an enlarged copy do not."""
    if _MISSTATED_SIZES.get(scene.image_id) == size:
        return True
    assert scene.size
    axes = list(zip(scene.size, size, scene.reach, strict=True))
    if any(actual < stated for stated, actual, _ in axes):
        return False
    # Boxes often pass the edge a little, so they must end nearer to the actual edge than to the stated one.
    return any(actual > stated and reach > (stated + actual) / 2 for stated, actual, reach in axes)


def _read_graphs(source: Source, file_name: str) -> Iterator[tuple[str, _Graph]]:
    # One graph is parsed at a time, which keeps memory low and lets an error name its image.
    decoder = msgspec.json.Decoder(_Graph)
    for image_id, raw in _split_graphs(source, file_name, source.read(file_name)).items():
        try:
            yield image_id, decoder.decode(raw)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise _malformed(source, file_name, f"image {image_id}: {error}") from None


def _split_graphs(source: Source, file_name: str, content: bytes) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(content.removeprefix(BOM_UTF8), type=dict[str, msgspec.Raw])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _malformed(source, file_name, str(error)) from None


def _malformed(source: Source, file_name: str, reason: str) -> UserError:
    return UserError(
        f"{source.locate(file_name)} is not a GQA scene-graph file ({reason}). "
        "It must be whole, in UTF-8, and laid out as in the official sceneGraphs.zip."
    )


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
