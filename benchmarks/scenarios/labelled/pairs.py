"""GQA's protocol: which rows are trained on, and which make up the three test sets. The run's seed plays no part."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from colorfast.benchmarks.data.labelled import TEST, TRAIN, VALIDATION
from colorfast.benchmarks.scenarios.labelled.split import Pair, Split, counted
from colorfast.seeding import generator


@dataclass(frozen=True, kw_only=True)
class PairProtocol:
    trained_objects: Sequence[str]
    novel_objects: Sequence[str]
    holdout: float
    validation: float  # the share of training units to draw, if no row is on that side
    split_seed: int
    always_holds_out: bool = False  # even if each object's share of its labels rounds to none
    example_noun: str = "image"
    label_noun: str = "attribute"


def commonest_first(names: pd.Series, tie_break: Callable[[str], Any] = str) -> list[str]:
    counts = Counter(names.tolist())
    return sorted(counts, key=lambda name: (-counts[name], tie_break(name)))


def split_pairs(rows: pd.DataFrame, protocol: PairProtocol, left_out: dict[str, np.ndarray]) -> Split:
    """`left_out` marks the rows that play no part, by reason. No row may have two reasons."""
    label = rows["label"].to_numpy()
    is_kept = ~np.any([np.zeros(len(rows), bool), *left_out.values()], axis=0)
    object_names = [*protocol.trained_objects, *protocol.novel_objects]
    trained_objects = len(protocol.trained_objects)
    object_of = np.where(is_kept, pd.Index(object_names).get_indexer(pd.Index(rows["object"])), -1)
    is_trained_object = (object_of >= 0) & (object_of < trained_objects)
    pairs = pd.MultiIndex.from_arrays([object_of, label])
    on_train_side, in_validation, in_test = ((rows["side"] == side).to_numpy() for side in (TRAIN, VALIDATION, TEST))

    held_out = _hold_out_labels(set(pairs[on_train_side & is_trained_object]), protocol)
    is_trainable = on_train_side & is_trained_object & ~pairs.isin(held_out)
    if not in_validation.any():
        examples = rows.assign(object=object_of, is_trainable=is_trainable)
        in_validation = (
            on_train_side & rows["unit"].isin(_validation_units(examples[on_train_side], protocol)).to_numpy()
        )
    in_train = is_trainable & ~in_validation

    # "Seen" goes by what is really trained on: a pair that only test images hold is novel too.
    is_seen = pairs.isin(pairs[in_train])
    has_trained_label = np.isin(label, label[in_train])
    kinds = {
        "seen": is_seen,
        "novel_combination": is_trained_object & ~is_seen & has_trained_label,
        "novel_object": (object_of >= trained_objects) & has_trained_label,
    }
    is_used_object = object_of >= 0
    is_tested = in_validation | in_test
    example, noun = protocol.example_noun, protocol.label_noun
    unused = {
        "rarer object": is_kept & ~is_used_object,
        "novel object in a training image": ~is_tested & (object_of >= trained_objects),
        f"held-out {noun} in a training image": ~is_tested & is_trained_object & ~is_trainable,
        f"test {example} whose {noun} is never trained on": is_tested & is_used_object & ~has_trained_label,
    }
    return Split(
        object_names=object_names,
        trained_objects=trained_objects,
        object_of=object_of,
        held_out=held_out,
        train=np.flatnonzero(in_train),
        validation={name: np.flatnonzero(kind & in_validation) for name, kind in kinds.items()},
        test={name: np.flatnonzero(kind & in_test) for name, kind in kinds.items()},
        unused=counted(left_out | unused),
    )


def _hold_out_labels(pairs: set[Pair], protocol: PairProtocol) -> set[Pair]:
    """The nearest whole share of each object's labels, never an object's or a label's last pair."""
    labels_of_object = Counter(item for item, _ in pairs)
    objects_left = Counter(label for _, label in pairs)
    quota = {item: min(int(protocol.holdout * n + 0.5), n - 1) for item, n in labels_of_object.items()}
    most = len(pairs)
    if protocol.always_holds_out and protocol.holdout and not any(quota.values()):
        quota = {item: min(1, n - 1) for item, n in labels_of_object.items()}
        most = max(1, int(protocol.holdout * len(pairs) + 0.5))
    held_out: set[Pair] = set()
    for item, label in generator(protocol.split_seed, "held-out colours").permutation(sorted(pairs)).tolist():
        if quota[item] > 0 and objects_left[label] > 1 and len(held_out) < most:
            held_out.add((item, label))
            quota[item] -= 1
            objects_left[label] -= 1
    return held_out


def _validation_units(examples: pd.DataFrame, protocol: PairProtocol) -> list[Any]:
    """Units drawn at random, passing over any that holds the last training example of an object or a label."""
    supply: dict[Any, list[tuple[str, int]]] = {unit: [] for unit in sorted(set(examples["unit"].tolist()))}
    trainable = examples.loc[examples["is_trainable"], ["unit", "object", "label"]]
    for unit, item, label in trainable.to_numpy().tolist():
        supply[unit] += [("object", item), ("label", label)]
    left = Counter(key for keys in supply.values() for key in keys)

    wanted = int(protocol.validation * len(supply) + 0.5)
    chosen: list[Any] = []
    for unit in generator(protocol.split_seed, "validation images").permutation(list(supply)).tolist():
        if len(chosen) == wanted:
            break
        taken = Counter(supply[unit])
        if all(left[key] > count for key, count in taken.items()):
            left.subtract(taken)
            chosen.append(unit)
    return chosen
