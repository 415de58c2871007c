"""Loading a scenario, with the checks that keep a mistake in it from becoming a wrong number."""

from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import CLScenario

from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.from_avalanche import from_benchmark
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.errors import UserError
from colorfast.runtime import CPU, fast_and_repeatable, private_randomness, seed_globals
from colorfast.seeding import generator

VALIDATION_SHARE = 0.1
_ROWS_AT_A_TIME = 256


def load_scenario(scenario: Scenario, request: LoadRequest, learned: Learned | None = None) -> ScenarioData:
    """With `learned`, only to test the model of a finished run."""
    with fast_and_repeatable(request.device), private_randomness(request.device):
        seed_globals(request.seed, "scenario")
        loaded = scenario.load_for_test(request, learned) if learned else scenario.load(request)
        if isinstance(loaded, CLScenario):
            loaded = from_benchmark(loaded, request.progress)
        if not isinstance(loaded, ScenarioData):
            raise UserError(
                f"The scenario returned {type(loaded).__name__}. Return a ScenarioData or an Avalanche benchmark."
            )
        if not len(loaded.experiences) and not loaded.first_phase and not learned:
            raise UserError("The scenario has no experience. Give it at least one.")
        loaded = _with_checked_rows(loaded)
        if scenario.evaluate_on == "validation":
            loaded = _for_validation(loaded)
        if not len(joined(loaded.test_sets.values())):
            raise UserError(f"The scenario's {scenario.evaluate_on} sets are empty, so nothing could be measured.")
        paths = [str(path) for path in request.data.paths or ()]
        about: dict[str, Any] = {"name": "custom", "origin": ", ".join(paths) or "made by the scenario", "paths": paths}
        about |= {"is_full": False, "fingerprint": loaded.data.get("fingerprint") or _fingerprint(loaded)}
        return replace(loaded, data=about | loaded.data)


def _with_checked_rows(data: ScenarioData) -> ScenarioData:
    count = len(data.examples)
    experiences = [_rows(rows, count, f"Experience {index}") for index, rows in enumerate(data.experiences)]
    for index, rows in enumerate(experiences):
        if not len(rows):
            raise UserError(f"Experience {index} of the scenario is empty. Leave it out.")
    data = replace(data, experiences=experiences)
    trained = joined(data.train_stream)

    def checked(sets: dict[str, Any]) -> dict[str, np.ndarray]:
        for name in sets:
            if not isinstance(name, str) or not name or name == "train":
                raise UserError(f"A test set cannot be named {name!r}. Choose another name, such as 'test'.")
        sets = {name: _rows(rows, count, f"The set {name}") for name, rows in sets.items()}
        for name, rows in sets.items():
            if len(leaked := rows[np.isin(rows, trained)]):
                raise UserError(
                    f"The set {name} has {len(leaked):,} rows that are also trained on, such as row {leaked[0]}. "
                    "Give the stream and the test sets different rows of one table of examples."
                )
        return sets

    test_sets = checked(data.test_sets)
    validation_sets = None if data.validation_sets is None else checked(data.validation_sets)
    used = joined([trained, *test_sets.values(), *(validation_sets or {}).values()])
    examples = data.examples
    for noun, numbers, names in (
        ("label", examples.labels, examples.label_names),
        ("group", examples.groups, examples.group_names),
    ):
        if numbers[used].min() < 0 or numbers[used].max() >= len(names) or len(set(names)) < len(names):
            raise UserError(
                f"The scenario's {noun}s go from {numbers[used].min()} to {numbers[used].max()}, and it has "
                f"{len(set(names))} different {noun} names. Number them from 0, with a different name for each."
            )
    return replace(data, test_sets=test_sets, validation_sets=validation_sets)


def _rows(rows: Any, count: int, what: str) -> np.ndarray:
    array = np.asarray(rows)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UserError(f"{what} must be a list of row numbers. For a mask, give np.flatnonzero(mask).")
    if array.size and not 0 <= array.min() <= array.max() < count:
        raise UserError(f"{what} has rows from {array.min()} to {array.max()}, and there are {count:,} examples.")
    return array.astype(np.int64, copy=False)


def _for_validation(data: ScenarioData) -> ScenarioData:
    """The scenario without its test sets, so that choosing settings cannot read them."""
    if data.validation_sets is not None:
        return replace(data, test_sets=data.validation_sets)
    trained = np.unique(joined(data.experiences))
    held_out = np.sort(generator(0, "validation").permutation(trained)[: round(VALIDATION_SHARE * len(trained))])
    experiences = [rows[~np.isin(rows, held_out)] for rows in data.experiences]
    return replace(data, experiences=[rows for rows in experiences if len(rows)], test_sets={"validation": held_out})


def _fingerprint(data: ScenarioData) -> str:
    """A digest of every example that the run uses, as the model gets it."""
    examples, digest = data.examples, sha256()
    seed_globals(0, "fingerprint")
    used = np.unique(joined([*data.train_stream, *data.test_sets.values()]))
    digest.update(examples.labels[used].astype("<i8").tobytes() + repr(list(examples.label_names)).encode())
    for start in range(0, len(used), _ROWS_AT_A_TIME):
        x = examples.inputs(used[start : start + _ROWS_AT_A_TIME], CPU)
        for tensor in [x] if isinstance(x, torch.Tensor) else vars(x).values():
            digest.update(tensor.contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
