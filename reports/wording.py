"""Phrases that tables, figures and the terminal share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

_LONGEST_REASON = 160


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
