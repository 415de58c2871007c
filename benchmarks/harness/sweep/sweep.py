"""Strategies by seeds by settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from os import PathLike
from typing import Any

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import StrategyChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment, ModelChoice, ScenarioChoice
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.plan.setting_names import RUN_PREFIX, named_for
from colorfast.benchmarks.harness.sweep.execution import Executor, Outcome, Resources
from colorfast.benchmarks.harness.sweep.tuned import ConditionReader, Tuned, read_tuned
from colorfast.errors import UserError, unknown_name
from colorfast.reports.record import Run
from colorfast.runtime import choose_device
from colorfast.settings import NonNegative, Positive, check

MOST_RUNS = 100_000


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
    scenario: ScenarioChoice,
    strategies: StrategyChoice | Sequence[StrategyChoice],
    *,
    model: ModelChoice = None,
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
    choices, grid, numbers = choices_of(scenario, model, strategies), grid_of(settings or {}), seed_list(seeds)
    count = check_size(len(choices) * len(numbers) * prod(map(len, grid.values())))
    tuning = None if tuned is None else read_tuned(tuned)
    with Executor(Resources(**resources), choices, count) as executor:
        experiments = [Experiment(choice) for choice in choices]
        found = experiments[0].scenario.kind.find_data(data)
        plans = [
            plan_for(experiment, found, _tuned_settings(tuning, experiment) | chosen, lenient=True)
            for experiment in experiments
            for chosen in _combinations(named_for(experiment, grid, experiments))
        ]
        check_used(grid, plans)
        if tuning:
            _check_conditions(tuning, plans, executor)
        return Sweep(executor.execute([replace(plan, seed=seed) for plan in plans for seed in numbers]))


def choices_of(scenario: ScenarioChoice, model: ModelChoice, strategies: Any) -> list[Choices]:
    if isinstance(model, list | tuple) or isinstance(scenario, list | tuple):
        raise UserError("A sweep has one scenario and one model. Use one sweep for each, with the same `out`.")
    if not isinstance(strategies, list | tuple):
        return [Choices(scenario, model, strategies)]
    if not strategies:
        raise UserError("There is no strategy to run. Name at least one.")
    return [Choices(scenario, model, strategy) for strategy in strategies]


def grid_of(settings: Mapping[str, object]) -> dict[str, list[Any]]:
    grid = {}
    for name, values in settings.items():
        grid[name] = list(values) if isinstance(values, list | tuple | range) else [values]
        if not grid[name]:
            raise UserError(f"{name} has no value to try. Give it at least one.")
    return grid


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        numbers = [check("seed", seed, NonNegative) for seed in seeds]
        check("the number of seeds", len(numbers), Positive)
        return numbers
    return list(range(check_size(check("seeds", seeds, Positive))))


def check_size(count: int) -> int:
    if count > MOST_RUNS:
        raise UserError(f"That is up to {count:,} runs, and the limit is {MOST_RUNS:,}. Use fewer seeds or values.")
    return count


def check_used(names: Iterable[str], plans: Sequence[Plan]) -> None:
    known = set().union(*(plan.settings for plan in plans))
    if unknown := [name for name in names if name.removeprefix(RUN_PREFIX) not in known]:
        raise unknown_name("setting", unknown[0], known, f"The settings here are: {', '.join(sorted(known))}.")


def _combinations(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _tuned_settings(tuned: Tuned | None, experiment: Experiment) -> dict[str, Any]:
    if tuned is None:
        return {}
    scenario, strategy = experiment.scenario.name, experiment.strategy.name
    if tuned.scenario != scenario:
        raise UserError(f"The settings were tuned on {tuned.scenario}, not {scenario}. Run `tune` on this scenario.")
    if strategy not in tuned.settings:
        raise UserError(f"{strategy} was not tuned, so it would be at a disadvantage. Add it to `tune`.")
    return tuned.settings[strategy]


def _check_conditions(tuned: Tuned, plans: Sequence[Plan], executor: Executor) -> None:
    resources = executor.resources
    reader = ConditionReader(choose_device("auto" if resources.ray else str(resources.device)), resources.progress)
    notices: dict[str, None] = {}
    for plan in plans:
        reader.check(tuned, plan, notices.setdefault)
    for notice in notices:
        executor.say(notice)
