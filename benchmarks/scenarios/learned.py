"""What a run was trained on, as far as testing its model on other data needs to know."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np

from colorfast.benchmarks.data.tables.spelling import label_key
from colorfast.benchmarks.scenarios.readers import Reader
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined


@dataclass(frozen=True, kw_only=True, eq=False)
class Learned:
    label_names: list[str]
    group_names: list[str]
    condition_names: list[str]  # empty unless the model is told each example's condition
    pairs: set[tuple[str, str]]  # the (group, label) of each training example, by `label_key`
    keys: np.ndarray  # a hash of each stream example's key
    reader: Reader | None

    @classmethod
    def from_data(cls, data: ScenarioData, condition_names: Sequence[str], reader: Reader | None) -> Learned:
        examples, trained = data.examples, joined(data.train_stream)
        pairs = set(zip(examples.groups[trained].tolist(), examples.labels[trained].tolist(), strict=True))
        return cls(
            label_names=list(examples.label_names),
            group_names=list(examples.group_names),
            condition_names=list(condition_names),
            pairs={(label_key(examples.group_names[g]), label_key(examples.label_names[n])) for g, n in pairs},
            keys=_hashed(examples.keys(joined(data.experiences)) if examples.keys else ()),
            reader=reader,
        )

    def fitted(self, data: ScenarioData, condition_names: Sequence[str]) -> tuple[ScenarioData, Counter[str]]:
        """Other data, with labels and conditions numbered as the model knows them. It also counts what is special.

        A label that the model does not know stays, and is always answered wrongly.
        """
        examples, remarks = data.examples, Counter[str]()
        numbers = _numbers(examples.label_names, self.label_names)
        unknown = np.flatnonzero(numbers < 0)
        numbers[unknown] = len(self.label_names) + np.arange(len(unknown))
        names = [*self.label_names, *(examples.label_names[number] for number in unknown.tolist())]
        examples = replace(examples, labels=numbers[examples.labels], label_names=names)
        if self.condition_names and examples.conditions is not None:
            examples = replace(
                examples, conditions=_numbers(condition_names, self.condition_names)[examples.conditions]
            )

        test_sets = {}
        for name, rows in data.test_sets.items():
            if examples.keys:
                was_trained = np.isin(_hashed(examples.keys(rows)), self.keys)
                remarks["left out, because the run trained on them"] += int(was_trained.sum())
                rows = rows[~was_trained]
            if self.condition_names and examples.conditions is not None:
                is_new = examples.conditions[rows] < 0
                remarks["left out, because the model must be told their object and does not know it"] += int(
                    is_new.sum()
                )
                rows = rows[~is_new]
            has_new_label = examples.labels[rows] >= len(self.label_names)
            remarks["counted as wrong, because the model has no output for their label"] += int(has_new_label.sum())
            test_sets[name] = rows
        return replace(data, examples=examples, test_sets=test_sets), +remarks


def _numbers(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's place among the `known` ones, or -1. Case and spacing count only where they must."""
    place = {label_key(name): number for number, name in enumerate(known)}
    place |= {name: number for number, name in enumerate(known)}
    return np.array([place.get(name, place.get(label_key(name), -1)) for name in names], int)


def _hashed(keys: Sequence[str]) -> np.ndarray:
    digests = (blake2b(key.encode(errors="backslashreplace"), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), np.uint64)
