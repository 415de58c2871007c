"""Names as people type them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from colorfast.benchmarks.data.labelled import TEST, TRAIN, VALIDATION

_SIDE_OF = (
    dict.fromkeys(["train", "training"], TRAIN)
    | dict.fromkeys(["validation", "val", "valid", "dev"], VALIDATION)
    | dict.fromkeys(["test", "testing"], TEST)
)
_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}"))


def trimmed(text: str) -> str:
    return normalize("NFC", text.translate(_INVISIBLE)).strip()


def column_key(name: str) -> str:
    """Equal for `baseColour`, `Base Colour` and `base_colour`."""
    return re.sub(r"[\s_-]+", "", trimmed(name).casefold())


@lru_cache(maxsize=8192)
def label_key(label: str) -> str:
    """Equal for labels that differ only in case or spacing, and for 3 and 3.0. A space between digits counts."""
    spaced = " ".join(normalize("NFKC", label).casefold().split())
    return without_zero_fraction(re.sub(r"(?<!\d) | (?!\d)", "", spaced))


def without_zero_fraction(text: str) -> str:
    """A column of whole numbers that has a gap is often saved as 1.0, 2.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def side_named(name: str) -> str | None:
    return _SIDE_OF.get(name.casefold())


def side_of_path(path: str) -> str:
    """The side that the innermost folder named like one gives a path. Empty if there is none."""
    return next(filter(None, map(side_named, reversed(path.split("/")[:-1]))), "")


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the commonest of those with its key."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in sorted(Counter(labels).items()):
        counts[label_key(label)][label] = count
    usual = {key: " ".join(spellings.most_common(1)[0][0].split()) for key, spellings in counts.items()}
    return {label: usual[key] for key, spellings in counts.items() for label in spellings}


def natural_order(label: str) -> tuple[list[str], str]:
    """A sort key under which 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", label_key(label))
    return [piece.zfill(20) if piece.isdigit() else piece for piece in pieces], label
