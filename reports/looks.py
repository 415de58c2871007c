"""How a row is drawn. Its colour depends on its strategy's name alone, so it is the same in every report."""

import colorsys
from collections import Counter
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import NamedTuple

GREY = "#8a8f98"
_UPPER_BOUND = "#767676"

# These are often drawn together, so chance may not choose their colours. The first six follow Okabe and Ito's
# palette for colour-blind readers. All stand out on a white and on a dark page.
_COLOURS = {
    "er": "#1f7fc4",
    "naive": "#d55e00",
    "agem": "#009e73",
    "palette": "#e69f00",
    "derpp": "#cc79a7",
    "mir": "#56b4e9",
    "finetune": "#d6336c",
    "ewc": "#8a63d2",
    "lwf": "#999933",
    "gss": "#a5673f",
    "balanced": "#17b3b3",
    "ema": "#b04fb8",
    "slda": "#66b032",
    "hypernet": "#f07c6c",
    "er+ema": "#5c6bf0",
}
# SVG paths around the origin: circle, square, triangle, diamond, triangle down, plus, cross, triangle right.
_MARKERS = [
    "M-1,0A1,1 0 1 0 1,0A1,1 0 1 0 -1,0Z",
    "M-.9,-.9H.9V.9H-.9Z",
    "M0,-1.2L1.2,.9H-1.2Z",
    "M0,-1.3L1.2,0L0,1.3L-1.2,0Z",
    "M0,1.2L1.2,-.9H-1.2Z",
    "M-.4,-1.2H.4V-.4H1.2V.4H.4V1.2H-.4V.4H-1.2V-.4H-.4Z",
    "M0,-.55L.6,-1.15L1.15,-.6L.55,0L1.15,.6L.6,1.15L0,.55L-.6,1.15L-1.15,.6L-.55,0L-1.15,-.6L-.6,-1.15Z",
    "M1.2,0L-.9,1.2V-1.2Z",
]
_DASHES = [(1, 0), (6, 3), (8, 3, 2, 3), (3, 2), (12, 4)]


class Look(NamedTuple):
    colour: str
    marker: str  # an SVG path, or nothing for a level line
    dashes: tuple[int, ...]

    def as_level(self) -> Look:
        return Look(self.colour, "", (2, 3))


BLIND = Look(GREY, "", (7, 4))


def colour_of(strategy: str) -> str:
    if strategy in _COLOURS:
        return _COLOURS[strategy]
    hue, shade = _digest(strategy)[:2]
    lightness = 0.4 if shade % 2 else 0.55
    channels = colorsys.hls_to_rgb(hue / 256, lightness, 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def looks_of(strategies: Sequence[str], upper_bounds: Collection[str]) -> list[Look]:
    """For lines that are drawn together. Those of one strategy differ in their markers and their dashes."""
    earlier: Counter[str] = Counter()
    looks = []
    for strategy in strategies:
        first_marker = list(_COLOURS).index(strategy) if strategy in _COLOURS else _digest(strategy)[2]
        variant = earlier[strategy]
        marker = _MARKERS[(first_marker + variant) % len(_MARKERS)]
        colour = _UPPER_BOUND if strategy in upper_bounds else colour_of(strategy)
        looks.append(Look(colour, marker, _DASHES[variant % len(_DASHES)]))
        earlier[strategy] += 1
    return looks


def _digest(strategy: str) -> bytes:
    return sha256(strategy.encode(errors="replace")).digest()
