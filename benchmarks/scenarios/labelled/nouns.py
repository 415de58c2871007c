"""What a user's columns and labels say about the task."""

import re
from collections.abc import Sequence

from colorfast.benchmarks.data.gqa.reader import COLOURS

_COLOUR_WORDS = {"grey", "navy", "violet", "cyan", "magenta", *(colour.split()[-1] for colour in COLOURS)}
_LEAST_COLOUR_SHARE = 0.1


def noun_of(column: str) -> str:
    """`baseColour` and `base_colour` become `base colour`."""
    return " ".join(_words(column)) or "label"


def are_colours(column: str, labels: Sequence[str]) -> bool:
    """Whether the column is named so, or a tenth of its rows name colours. A lone `orange` may be a fruit."""
    if {"color", "colour", "colors", "colours"}.intersection(_words(column)):
        return True
    colours = {label for label in set(labels) if _COLOUR_WORDS.intersection(_words(label))}
    coloured_rows = sum(label in colours for label in labels)
    return len({label.casefold() for label in colours}) > 1 and coloured_rows >= _LEAST_COLOUR_SHARE * len(labels)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
