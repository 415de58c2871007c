"""Shaded cubes, cylinders and spheres, for the built-in CLEVR worlds."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

_PAINTS = {
    "gray": (87, 87, 87), "red": (173, 35, 35), "blue": (42, 75, 215), "green": (29, 105, 20),
    "brown": (129, 74, 25), "purple": (129, 38, 192), "cyan": (41, 208, 208), "yellow": (255, 238, 51),
}  # fmt: skip
_FINE = 64  # side of the drawing that is scaled down to an object
_LIGHT = np.array([-0.5, -0.6, 0.62])  # x to the right, y down, z toward the viewer
_UP = (0, -0.85, 0.53)  # the normal of a top face


@cache
def sprite(shape: str, color: str, material: str, radius: int, turn: int) -> Image.Image:
    """An RGBA picture 2 * radius wide. `turn`, in degrees, shows only on a cube."""
    normals = _cube(turn) if shape == "cube" else _cylinder() if shape == "cylinder" else _sphere()
    lit = (normals @ _LIGHT).clip(0, 1)[..., None]
    paint = np.array(_PAINTS[color])
    if material == "rubber":
        colours = paint * (0.55 + 0.55 * lit)
    else:  # metal mirrors its surroundings: dark and bright bands, and a white highlight
        x, y = np.meshgrid(*[np.linspace(-1, 1, _FINE)] * 2)
        bands = np.cos(3 * normals[..., 0] + 2 * normals[..., 1] + 3 * (x + y))[..., None]
        colours = paint * (0.55 + 0.35 * lit + 0.35 * bands) + 230 * (0.5 + 0.5 * bands) ** 6 * (0.3 + 0.7 * lit)
    pixels = np.dstack([colours.clip(0, 255), 255 * normals.any(axis=2)]).astype(np.uint8)
    return Image.fromarray(pixels).resize((2 * radius, 2 * radius), Image.Resampling.LANCZOS)


# Each solid is a map of its surface normals, [_FINE, _FINE, 3], which is zero outside it.


def _sphere() -> np.ndarray:
    x, y = np.meshgrid(*[np.linspace(-1.1, 1.1, _FINE)] * 2)
    depth = 1 - x**2 - y**2
    return np.dstack([x, y, np.sqrt(depth.clip(0))]) * (depth > 0)[..., None]


def _cylinder() -> np.ndarray:
    x, y = np.meshgrid(np.linspace(-1.4, 1.4, _FINE), np.linspace(-1, 1, _FINE))
    bulge = np.sqrt((1 - x**2).clip(0))
    on_side = (abs(x) < 1) & (abs(y) < 0.68 + 0.3 * bulge)
    normals = np.dstack([x, 0.3 * bulge, bulge]) * on_side[..., None]
    normals[abs(y + 0.68) < 0.3 * bulge] = _UP
    return normals


def _cube(turn: int) -> np.ndarray:
    angles = np.radians(turn + 90 * np.arange(4))
    top = np.column_stack([np.cos(angles), 0.42 * np.sin(angles) - 0.54])
    drop = np.array([0, 1.08])
    faces, normals = Image.new("L", (_FINE, _FINE)), [(0.0, 0.0, 0.0)]

    def draw(corners: np.ndarray, normal: tuple[float, float, float]) -> None:
        ImageDraw.Draw(faces).polygon(((corners + 1) * _FINE / 2).ravel().tolist(), fill=len(normals))
        normals.append(normal)

    for start, end, facing in zip(top, np.roll(top, -1, axis=0), angles + np.pi / 4, strict=True):
        if np.sin(facing) > 0:  # toward the viewer
            draw(np.array([start, end, end + drop, start + drop]), (np.cos(facing), 0.3, np.sin(facing)))
    draw(top, _UP)
    return np.array(normals)[np.asarray(faces)]
