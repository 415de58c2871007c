"""Strategies by seeds by settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import Composition, StrategyChoice
from colorfast.benchmarks.harness.plan.datasets import find_scenario
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.sweep.workers import Outcome, Resources, execute
from colorfast.errors import UserError, unknown_name
from colorfast.reports.record import Run
from colorfast.settings import NonNegative, Positive, check

MOST_RUNS = 100_000


class Tuned(msgspec.Struct):
    """What `tune` hands to `sweep`."""

    scenario: str
    settings: dict[str, dict[str, Any]]  # by the strategy's name
    trials: list[dict[str, Any]] = []  # strategy, settings, and the validation score or the error


@dataclass(frozen=True)
class Sweep:
    outcomes: list[Outcome]  # one for each planned run, in order

    @property
    def runs(self) -> list[Run]:
        return [outcome.run for outcome in self.outcomes if outcome.run]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]


def sweep(
    scenario: str,
    strategies: Sequence[StrategyChoice],
    *,
    model: str | None = None,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 3,
    settings: Mapping[str, object] | None = None,
    tuned: Tuned | str | PathLike[str] | None = None,
    **resources: Any,
) -> Sweep:
    """Run every strategy with every seed and every combination of the `settings` that it has.

    A list among `settings` holds the values to try. `resources` are the fields of `Resources`: `out`, `device`,
    `workers`, `threads`, `ray`, `dry_run` and `progress`. Bad input raises `UserError` before anything runs.
    A run that fails later is in the result's `failures`, and does not stop the others.
    """
    compositions, grid = compose(strategies), grid_of(settings or {})
    found, own_settings = find_scenario(scenario).find_data(data), _tuned_settings(tuned, scenario, compositions)
    numbers = seed_list(seeds)
    check_size(len(compositions) * len(numbers), grid)
    plans = [
        plan_for(scenario, composition, model, found, own_settings.get(composition.name, {}) | chosen, lenient=True)
        for composition in compositions
        for chosen in (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    ]
    check_used(grid, plans)
    return Sweep(execute([replace(plan, seed=seed) for plan in plans for seed in numbers], Resources(**resources)))


def compose(strategies: Sequence[StrategyChoice]) -> list[Composition]:
    if not strategies:
        raise UserError("There is no strategy to run. Name at least one.")
    return [Composition(strategies)] if isinstance(strategies, str) else list(map(Composition, strategies))


def grid_of(settings: Mapping[str, object]) -> dict[str, list[Any]]:
    grid = {name: list(own) if isinstance(own, list | tuple | range) else [own] for name, own in settings.items()}
    for name in (name for name, values in grid.items() if not values):
        raise UserError(f"{name} has no value to try. Give it at least one.")
    return grid


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        numbers = [check("seed", seed, NonNegative) for seed in seeds]
        check("the number of seeds", len(numbers), Positive)
        return numbers
    check_size(count := check("seeds", seeds, Positive), {})
    return list(range(count))


def check_size(count: int, grid: Mapping[str, Sequence[object]]) -> None:
    for values in grid.values():
        count *= len(values)
    if count > MOST_RUNS:
        raise UserError(f"That is up to {count:,} runs, and the limit is {MOST_RUNS:,}. Use fewer seeds or values.")


def check_used(names: Iterable[str], plans: Sequence[Plan]) -> None:
    known = set().union(*(plan.settings for plan in plans))
    for name in (name for name in names if name not in known):
        raise unknown_name("setting", name, known, f"The settings here are: {', '.join(sorted(known))}.")


def _tuned_settings(
    tuned: Tuned | str | PathLike[str] | None, scenario: str, compositions: Sequence[Composition]
) -> dict[str, dict[str, Any]]:
    if tuned is None:
        return {}
    if not isinstance(tuned, Tuned):
        try:
            tuned = msgspec.json.decode(Path(tuned).expanduser().read_text("utf-8-sig"), type=Tuned)
        except (UnicodeError, msgspec.DecodeError) as error:
            raise UserError(f"{tuned} is not a file that `tune` wrote ({error}). Run `tune` again.") from None
    if tuned.scenario != scenario:
        raise UserError(f"The settings were tuned on {tuned.scenario}, not {scenario}. Run `tune` on this scenario.")
    for composition in compositions:
        if composition.name not in tuned.settings:
            raise UserError(f"{composition.name} was not tuned, so it would be at a disadvantage. Add it to `tune`.")
    return tuned.settings
