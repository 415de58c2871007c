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
from colorfast.hardware import find_device
from colorfast.reports.record import Run
from colorfast.settings import NonNegative, Positive, check

MOST_RUNS = 100_000

type Grid = dict[str, list[Any]]  # the values to try for each setting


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
    strategy_settings: Mapping[str, Mapping[str, object]] | None = None,
    tuned: Tuned | str | PathLike[str] | None = None,
    **resources: Any,
) -> Sweep:
    """Run every strategy with every seed and every combination of the `settings` that it has.

    A list among `settings` holds the values to try. `strategy_settings` has more for single strategies, by name.
    `resources` are the fields of `Resources`, such as `out`, `device` and `workers`. Bad input raises `UserError`
    before anything runs. A run that fails later is in the result's `failures`, and does not stop the others.
    """
    choices, grid, numbers = choices_of(scenario, model, strategies), grid_of(settings or {}), seed_list(seeds)
    for_each = {name: grid_of(values) for name, values in (strategy_settings or {}).items()}
    most_values = max(prod(map(len, (grid | values).values())) for values in [{}, *for_each.values()])
    count = check_size(len(choices) * len(numbers) * most_values)
    tuning = None if tuned is None else read_tuned(tuned)
    with Executor(Resources(**resources), choices, count) as executor:
        return run_grid(executor, choices, data, grid, for_each, numbers, tuning)


def run_grid(
    executor: Executor,
    choices: Sequence[Choices],
    data: DataChoice,
    grid: Grid,
    for_each: Mapping[str, Grid],
    seeds: Sequence[int],
    tuned: Tuned | None,
    *,
    checks: bool = True,
) -> Sweep:
    """`checks` are that every setting is used, and that the tuning fits. A study has just made both."""
    experiments = [Experiment(choice) for choice in choices]
    found = experiments[0].scenario.kind.find_data(data)
    plans = [
        plan_for(experiment, found, _tuned_settings(tuned, experiment) | chosen, lenient=True)
        for experiment, its_grid in zip(experiments, grids_of(experiments, choices, grid, for_each), strict=True)
        for chosen in _combinations(its_grid)
    ]
    if checks:
        check_used(grid, plans, for_each)
        if tuned:
            _check_conditions(tuned, plans, executor)
    return Sweep(executor.execute([replace(plan, seed=seed) for plan in plans for seed in seeds]))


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


def grids_of(
    experiments: Sequence[Experiment], choices: Sequence[Choices], grid: Grid, for_each: Mapping[str, Grid]
) -> list[Grid]:
    """The values to try for each experiment."""
    names = [
        (choice.strategy, experiment.strategy.name) for choice, experiment in zip(choices, experiments, strict=True)
    ]
    known = [name for pair in names for name in pair if isinstance(name, str)]
    if unknown := for_each.keys() - known:
        raise unknown_name("strategy in strategy_settings:", min(unknown), set(known))
    grids = []
    for experiment, pair in zip(experiments, names, strict=True):
        special = next((for_each[name] for name in for_each if name in pair), {})
        grids.append(named_for(experiment, grid, experiments) | named_for(experiment, special))
    return grids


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


def check_used(names: Iterable[str], plans: Sequence[Plan], for_each: Mapping[str, Grid] = {}) -> None:
    """Each of `names` must be a setting of some plan, and each of a strategy's grid a setting of that strategy's."""
    for name, grid in for_each.items():
        its_plans = [plan for plan in plans if name in (plan.experiment.strategy.name, plan.experiment.strategy.spec)]
        check_used(grid, its_plans or plans)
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
    reader = ConditionReader(find_device("auto" if resources.ray else str(resources.device)), resources.progress)
    notices: dict[str, None] = {}
    for plan in plans:
        reader.check(tuned, plan, notices.setdefault)
    for notice in notices:
        executor.say(notice)
