"""How figures look: one colour and marker for each strategy, and text that stays text."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle
from textwrap import fill
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, then Paul Tol's muted ones. Past about eight no palette is enough, so markers differ too.
_COLOURS = [
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#332288", "#882255", "#999933", "#44AA99",
    "#AA4499", "#661100", "#6699CC", "#DDCC77",
]  # fmt: skip
_MARKERS = "osD^vPX<>p*"
BOUND_COLOUR = "#222222"


class Looks:
    def __init__(self, strategies: Iterable[str], bounds: Collection[str] = ()) -> None:
        names = sorted(set(strategies).difference(bounds))
        self.colours = dict(zip(names, cycle(_COLOURS))) | dict.fromkeys(bounds, BOUND_COLOUR)
        self.markers = dict(zip(names, cycle(_MARKERS))) | dict.fromkeys(bounds, "h")

    def of(self, strategy: str, size: int = 4) -> dict[str, Any]:
        return {"color": self.colours[strategy], "marker": self.markers[strategy], "markersize": size}


@dataclass(frozen=True)
class Plot:
    name: str  # for its file
    caption: str
    figure: Figure

    def saved(self, kind: str) -> bytes:
        """As `svg` or `pdf`. The same runs give the same bytes."""
        self.figure.savefig(
            file := BytesIO(), format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None}
        )
        return file.getvalue()


@contextmanager
def figure_style() -> Iterator[None]:
    overrides = {
        "text.parse_math": False,  # a name with $ in it is no formula
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "colorfast",
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
        "font.size": 9,
        "grid.color": "#e8e8e8",
        "legend.fontsize": 8,
        "legend.frameon": False,
    }
    style: Any = {**sns.axes_style("whitegrid"), **overrides}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has more fonts
        yield


def new_axes(x: str, y: str, legend: Iterable[str] = ()) -> Axes:
    """Axes of one size, with room below for a legend of these labels. Fixed margins are much faster to draw."""
    _, lines = _legend_shape(list(legend))
    below, height = 0.55 + 0.19 * lines, 2.75
    figure = Figure((4.6, below + height + 0.1))
    axes = figure.add_axes((0.14, below / figure.get_figheight(), 0.82, height / figure.get_figheight()))
    axes.set(xlabel=printable(x), ylabel=printable(y))
    sns.despine(ax=axes)
    return axes


def add_legend(axes: Axes, handles: dict[str, Any]) -> None:
    columns, _ = _legend_shape(list(handles))
    labels = [_wrapped(label) for label in handles]
    axes.figure.legend(list(handles.values()), labels, loc="lower center", ncols=columns, borderaxespad=0)


def plot_of(name: str, caption: str, axes: Axes) -> Plot:
    figure: Any = axes.figure
    return Plot(name, caption, figure)


def printable(text: str) -> str:
    """SVG cannot hold control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def _legend_shape(labels: list[str]) -> tuple[int, int]:
    longest = max(map(len, labels), default=0)
    columns = 3 if longest <= 14 else 2 if longest <= 26 else 1
    return columns, -(-sum(_wrapped(label).count("\n") + 1 for label in labels) // columns)


def _wrapped(label: str) -> str:
    """Whole, however long: its end may be what tells it from another, or a warning."""
    return fill(printable(label), 62)
