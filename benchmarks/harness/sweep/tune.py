"""Each strategy's settings, chosen on validation data over the start of the stream, with equal budgets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
from scipy.stats.qmc import Halton

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import StrategyChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment, ModelChoice, ScenarioChoice
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.sweep.execution import Executor, Resources
from colorfast.benchmarks.harness.sweep.sweep import (
    Grid,
    Sweep,
    check_size,
    check_used,
    choices_of,
    grid_of,
    grids_of,
    seed_list,
)
from colorfast.benchmarks.harness.sweep.tuned import ConditionReader, Tuned
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.errors import UserError, unknown_name
from colorfast.hardware import find_device
from colorfast.reports.description import Description
from colorfast.reports.record import Run
from colorfast.settings import Positive, check, declared
from colorfast.storage import atomic_file, exists, unused_path

Range = tuple[float, float]  # searched evenly in the logarithm
_RATE_SPREAD = 10  # the learning rate is searched this many times up and down from its default
_EARLY_SHARE = 0.3
PAIRS_OR_HEADLINE = "the harmonic mean if there is one"


class Search(NamedTuple):
    trials: int  # for each strategy
    seeds: Sequence[int]
    metric: str | None  # None is the headline

    def metric_in(self, runs: Sequence[Run]) -> str | None:
        if self.metric != PAIRS_OR_HEADLINE:
            return self.metric
        return "harmonic_mean" if any(run.metrics.get("harmonic_mean") is not None for run in runs) else None


class Tuning(NamedTuple):
    trials: Sweep
    tuned: Tuned | None  # None after a dry run
    unscored: dict[str, str]  # the strategies of which no trial has a score, with the first one's reason
    out: Path

    def save(self) -> Path:
        return _write(self.out / "tuned.json", msgspec.json.format(msgspec.json.encode(self.tuned)))


def tune(
    scenario: ScenarioChoice,
    strategies: StrategyChoice | Sequence[StrategyChoice],
    *,
    model: ModelChoice = None,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 1,
    settings: Mapping[str, object] | None = None,
    strategy_settings: Mapping[str, Mapping[str, object]] | None = None,
    trials: int = 8,
    metric: str | None = None,
    **resources: Any,
) -> tuple[Path | None, Sweep]:
    """Try `trials` settings for each strategy, and write the best to a file for `sweep(tuned=...)`.

    It searches the learning rate and each strategy's `search` ranges. A list among `settings` holds the choices for
    that setting instead, and one value fixes it. The best trial has the highest `metric`, by default the headline.
    Returns the file, or None after a dry run, and the trial runs.
    """
    for_each = {name: grid_of(values) for name, values in (strategy_settings or {}).items()}
    choices = choices_of(scenario, model, strategies)
    search = Search(check("trials", trials, Positive), seed_list(seeds), metric)
    count = check_size(search.trials * len(search.seeds) * len(choices))
    with Executor(Resources(**resources), choices, count) as executor:
        tuning = run_search(executor, choices, data, grid_of(settings or {}), for_each, search)
    if tuning.tuned is None:
        return None, tuning.trials
    for name, reason in tuning.unscored.items():
        raise UserError(f"No trial of {name} has a score. The first: {reason}")
    if len(tuning.tuned.undecided) == len(tuning.tuned.settings):
        raise UserError(
            "Tuning cannot choose, because all the trials of each strategy have the same score. The validation set may "
            "be too small: raise stream_share or the scenario's share of validation data, or use more data."
        )
    return tuning.save(), tuning.trials


def run_search(
    executor: Executor,
    choices: Sequence[Choices],
    data: DataChoice,
    given: Grid,
    for_each: Mapping[str, Grid],
    search: Search,
) -> Tuning:
    grid: Grid = {"stream_share": [_EARLY_SHARE], "eval_points": [1], "eval_groups": [False], **given}
    if grid.setdefault("evaluate_on", ["validation"]) != ["validation"]:
        raise UserError("tune judges on validation data only. Leave evaluate_on unset.")
    if shared := {name for values in for_each.values() for name in values} & declared(Scenario).keys():
        raise UserError(f"{min(shared)} must be the same for every strategy that is tuned. Move it to `settings`.")
    experiments = [Experiment(choice) for choice in choices]
    candidates = [
        candidate
        for experiment, its_grid in zip(experiments, grids_of(experiments, choices, grid, for_each), strict=True)
        for candidate in _candidates(experiment, data, its_grid, search.trials)
    ]
    check_used(grid, [plan for _, plan in candidates], for_each)
    resources = executor.resources
    reader = ConditionReader(find_device("auto" if resources.ray else str(resources.device)), resources.progress)
    if search.metric not in (None, PAIRS_OR_HEADLINE):
        _check_metric(search.metric, reader.description_of(candidates[0][1]))
    out = Path(resources.out).expanduser()
    plans = [replace(plan, seed=seed) for _, plan in candidates for seed in search.seeds]
    done = Sweep(executor.execute(plans, out / "tuning"))
    if resources.dry_run:
        return Tuning(done, None, {}, out)
    tuned, unscored = _choose(candidates, search, done, reader)
    for name in tuned.undecided:
        executor.say(f"Tuning cannot choose settings for {name}, because every trial has the same score.")
    return Tuning(done, tuned, unscored, out)


def _check_metric(metric: str, description: Description) -> None:
    if metric not in description.compared:
        raise unknown_name("metric", metric, description.compared)


def _candidates(
    experiment: Experiment, data: DataChoice, grid: Mapping[str, list[Any]], trials: int
) -> Iterator[tuple[dict[str, Any], Plan]]:
    """Each trial's searched settings, and its plan."""
    scenario = experiment.scenario
    if not scenario.kind.has_stream:
        raise UserError(f"No strategy plays a part in {scenario.name}, so there is nothing to tune.")
    split = scenario.kind.split_settings()
    for name in [*declared(Scenario), *(scenario.settings if split is None else split)]:
        if len(grid.get(name, ())) > 1:
            raise UserError(f"{name} changes the data that is judged, so its values cannot be compared. Give it one.")
    found, first_values = scenario.kind.find_data(data), {name: values[0] for name, values in grid.items()}
    start = plan_for(experiment, found, first_values, lenient=True)
    for trial in _trials(start, grid, trials):
        plan = plan_for(experiment, found, first_values | trial, lenient=True)
        yield {name: plan.settings[name] for name in trial if name in plan.settings}, plan


def _search_ranges(plan: Plan) -> dict[str, Range | None]:
    """The strategy's `search`, by each setting's name in the run."""
    experiment = plan.experiment
    ranges = {}
    for part in experiment.strategy.parts:
        for name, limits in getattr(part.definition, "search", {}).items():
            is_range = isinstance(limits, tuple) and len(limits) == 2 and 0 < limits[0] <= limits[1]
            if limits is not None and not is_range:
                raise UserError(f"The `search` of {part.name} gives {name} {limits!r}. Give (low, high), both above 0.")
            run_name = plan.names[part].get(name, experiment.scenario.kind.stream_settings.get(name, name))
            if run_name not in plan.settings:
                raise UserError(f"The `search` of {part.name} names {name}, which is not a setting here. Correct it.")
            ranges[run_name] = limits
    return ranges


def _trials(start: Plan, grid: Mapping[str, list[Any]], count: int) -> Iterator[dict[str, Any]]:
    """The defaults, then points that fill the space evenly. Fewer than `count` only if the choices run out."""
    rate = start.experiment.scenario.kind.stream_settings.get("lr", "lr")
    default = start.stream_settings().lr
    ranges = {rate: (default / _RATE_SPREAD, default * _RATE_SPREAD), **_search_ranges(start)}
    space: dict[str, Any] = {name: limits for name, limits in ranges.items() if limits and name not in grid}
    unused = {name for name, limits in ranges.items() if limits is None}  # as lr is by a closed-form strategy
    space |= {name: grid[name] for name in grid if len(grid[name]) > 1 and name in start.settings.keys() - unused}

    points = Halton(len(space), scramble=False).random(64 * count)[1:].tolist() if space else []
    drawn = ({name: _at(space[name], u) for name, u in zip(space, point, strict=True)} for point in points)
    tried: set[str] = set()
    for trial in chain([{name: start.settings[name] for name in space}], drawn):
        trial = {
            name: check(name, value, start.declarations[name].hint) for name, value in _whole(trial, start).items()
        }
        key = repr(trial | {rate: trial.get(rate) or default})
        if key not in tried and len(tried) < count:
            tried.add(key)
            yield trial


def _at(choices: list[Any] | Range, share: float) -> Any:
    if isinstance(choices, list):
        return choices[int(share * len(choices))]
    low, high = choices
    return float(f"{low * (high / low) ** share:.2g}")


def _whole(trial: dict[str, Any], start: Plan) -> dict[str, Any]:
    counts = {name for name, value in trial.items() if type(start.settings[name]) is int and type(value) is float}
    return trial | {name: round(trial[name]) for name in counts}


def _choose(
    candidates: Sequence[tuple[dict[str, Any], Plan]], search: Search, done: Sweep, reader: ConditionReader
) -> tuple[Tuned, dict[str, str]]:
    outcome_of, seeds = {outcome.plan.key: outcome for outcome in done.outcomes}, search.seeds
    tuned = Tuned(candidates[0][1].experiment.scenario.name, {}, metric=search.metric_in(done.runs), format=2)
    unscored = {}
    by_strategy: defaultdict[str, list[tuple[dict[str, Any], Plan]]] = defaultdict(list)
    for trial, plan in candidates:
        outcomes = [outcome_of[replace(plan, seed=seed).key] for seed in seeds]
        runs = [outcome.run for outcome in outcomes]
        scores = [run and run.metrics.get(tuned.metric or run.description.headline) for run in runs]
        entry: dict[str, Any] = {"strategy": plan.experiment.strategy.name, "settings": trial}
        if None in scores:
            errors = [outcome.error for outcome in outcomes if outcome.error]
            entry["error"] = errors[0] if errors else "Its validation set is empty. Raise validation or stream_share."
        else:
            entry["score"] = fmean(score or 0 for score in scores)
        tuned.trials.append(entry)
        by_strategy[entry["strategy"]].append((entry, replace(plan, seed=seeds[0])))

    for name, entries in by_strategy.items():
        best, plan = max(entries, key=lambda pair: pair[0].get("score", -1))  # a tie goes to the earliest, the defaults
        if "error" in best:
            unscored[name] = best["error"]
            continue
        scores = [entry["score"] for entry, _ in entries if "score" in entry]
        if len(scores) > 1 and len(set(scores)) == 1:
            tuned.undecided.append(name)
        run = outcome_of[plan.key].run
        assert run
        tuned.settings[name] = best["settings"]
        tuned.conditions[name] = reader.conditions_of(plan, set(best["settings"]), run.result["identity"]["inputs"])
    return tuned, unscored


def _write(path: Path, content: bytes) -> Path:
    """The newest choice has the name that the docs use. An earlier one moves to a numbered file."""
    if exists(path) and (earlier := path.read_bytes()) != content:
        path.replace(unused_path(path.with_stem(f"{path.stem}-earlier"), earlier))
    with atomic_file(path) as file:
        file.write(content)
    return path
