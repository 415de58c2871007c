"""The orders in which a stream's examples can arrive. In each, every example arrives exactly once."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from colorfast.errors import UserError
from colorfast.seeding import generator
from colorfast.settings import Share, setting


@dataclass(kw_only=True, eq=False)
class OrderSettings:
    order: Literal["sorted", "shuffled", "blurry", "repeated"] = setting(
        "sorted", "`sorted` by class or object, `shuffled`, `blurry` (Si-Blurry), or `repeated`: each one returns."
    )
    disjoint_share: Annotated[float, Meta(ge=0, le=1)] = setting(
        0.5, "With order=blurry, the share of classes or objects that stay in one experience."
    )
    blurry_share: Share = setting(
        0.1, "With order=blurry, the share of the others' examples that is dealt over all experiences."
    )
    appearances: Annotated[int, Meta(ge=2)] = setting(
        3, "With order=repeated, the most experiences that share a class's or an object's examples."
    )


def arrange_stream(
    rows: np.ndarray,
    classes: np.ndarray,
    *,
    experiences: int,
    seed: int,
    settings: OrderSettings,
    draw_class_order: bool = True,
) -> list[np.ndarray]:
    """`rows` as experiences, none of them empty. `classes[i]` is the class, or the object, of `rows[i]`.

    Without `draw_class_order`, the classes are taken from the lowest number to the highest.
    """
    class_order = np.unique(classes)
    if not 1 <= experiences <= len(class_order):
        raise UserError(
            f"The training examples have {len(class_order):,} classes or objects, which cannot fill "
            f"{experiences:,} experiences. Set `experiences` to at most {len(class_order):,}, or use more data."
        )
    random = generator(seed, "stream")
    if draw_class_order:
        class_order = random.permutation(class_order)

    if settings.order == "blurry":
        arrival = _blurry_arrival(classes, class_order, experiences, settings, random)
    else:
        arrival = _sorted_arrival(classes, np.array_split(class_order, experiences))
    if settings.order == "repeated":
        arrival = _repeated_arrival(classes, arrival, experiences, settings.appearances, random)
    stream = [random.permutation(rows[arrival == experience]) for experience in range(experiences)]

    if settings.order == "shuffled":
        # Cut at the same places, so that it takes the same steps as the sorted stream and differs only in order.
        shuffled = generator(seed, "stationary stream").permutation(rows)
        return np.split(shuffled, np.cumsum([len(part) for part in stream[:-1]], dtype=int))
    return stream


def _sorted_arrival(classes: np.ndarray, classes_by_experience: list[np.ndarray]) -> np.ndarray:
    """For each example, the experience of its class."""
    arrival = np.empty(len(classes), int)
    for experience, taught in enumerate(classes_by_experience):
        arrival[np.isin(classes, taught)] = experience
    return arrival


def _blurry_arrival(
    classes: np.ndarray, class_order: np.ndarray, experiences: int, settings: OrderSettings, random: np.random.Generator
) -> np.ndarray:
    """Si-Blurry (Moon et al., 2023): random cuts decide how many classes, and how many pooled examples, each gets.

    Unlike there, every experience gets at least one class, and a class keeps at least one example out of the pool.
    """
    class_cuts = random.choice(np.arange(1, len(class_order)), experiences - 1, replace=False)
    arrival = _sorted_arrival(classes, np.split(class_order, np.sort(class_cuts)))

    disjoint_classes = random.permutation(class_order)[: round(settings.disjoint_share * len(class_order))]
    blurry_examples = np.flatnonzero(~np.isin(classes, disjoint_classes))
    _, first_of_each_class = np.unique(classes, return_index=True)
    movable = np.setdiff1d(blurry_examples, first_of_each_class)
    pool = random.permutation(movable)[: round(settings.blurry_share * len(blurry_examples))]

    pool_cuts = random.integers(len(pool) + 1, size=experiences - 1)
    for experience, dealt in enumerate(np.split(pool, np.sort(pool_cuts))):
        arrival[dealt] = experience
    return arrival


def _repeated_arrival(
    classes: np.ndarray, sorted_arrival: np.ndarray, experiences: int, appearances: int, random: np.random.Generator
) -> np.ndarray:
    """Each class is shared equally by its experience in the sorted stream and by others, drawn at random."""
    arrival = np.empty(len(classes), int)
    for number in np.unique(classes):
        examples = random.permutation(np.flatnonzero(classes == number))
        home = sorted_arrival[examples[0]]
        others = random.permutation(np.delete(np.arange(experiences), home))[: appearances - 1]
        arrival[examples] = np.resize([home, *others], len(examples))
    return arrival
