"""Phrases that tables, figures and the terminal share."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import groupby

from colorfast.reports.description import plural

_LONGEST_REASON = 160
_LONGEST_FILE_PART = 60  # bytes. A file's name has up to three such parts, and may have 255 bytes


def no_effect(strategy: str) -> str:
    return f"{strategy} had no effect"


def seeds_text(seeds: Collection[int]) -> str:
    """As in `seed 4` and `seeds 0 to 2, 7`."""
    parts = []
    for _, places in groupby(enumerate(sorted(seeds)), key=lambda place: place[1] - place[0]):
        adjacent = [str(seed) for _, seed in places]
        parts += [f"{adjacent[0]} to {adjacent[-1]}"] if len(adjacent) > 2 else adjacent
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{noun} {', '.join(parts)}"


def failures_text(reasons: Mapping[int, str]) -> str:
    """A sentence for each reason, with the seeds that failed for it. A long reason is cut short."""
    seeds_of = defaultdict(list)
    for seed, reason in reasons.items():
        seeds_of[shortened(" ".join(reason.split()), _LONGEST_REASON)].append(seed)
    sentences = [f"Failed on {seeds_text(seeds)}: {reason}" for reason, seeds in seeds_of.items()]
    return " ".join(text if text.endswith((".", "…")) else f"{text}." for text in sentences)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def printable(text: str) -> str:
    """SVG cannot hold control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def file_part(text: str) -> str:
    """Part of a file's name. A text that is cut short ends in its digest, since its end may be what differs."""
    part = re.sub(r"[^\w.+]+", "-", printable(text)).strip("-.").lower()
    if len(part.encode()) <= _LONGEST_FILE_PART:
        return part or "unnamed"
    start = part.encode()[: _LONGEST_FILE_PART - 7].decode(errors="ignore")
    return f"{start}-{sha256(part.encode()).hexdigest()[:6]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else plural(noun)}"


def listed(items: Sequence[str]) -> str:
    """As in `a, b and c`. A long list is cut short."""
    if 1 < len(items) <= 4:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return first_few(items)


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    shown = separator.join(items[:3])
    return f"{shown} and {len(items) - 3} more" if len(items) > 3 else shown


def unique(names: Iterable[str], separator: str = " #") -> list[str]:
    """The names, with a number after each that repeats an earlier one."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name}{separator}{number}"
        taken[candidate] = None
    return list(taken)


def encoded(text: str) -> bytes:
    """A failure's reason may quote a path that is not valid UTF-8."""
    return text.encode(errors="backslashreplace")
