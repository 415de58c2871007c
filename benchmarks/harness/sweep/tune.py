"""Each strategy's settings, chosen on validation data over the start of the stream, with equal budgets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from scipy.stats.qmc import Halton

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import StrategyChoice
from colorfast.benchmarks.harness.plan.datasets import SCENARIOS, find_scenario
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.sweep.sweep import Sweep, Tuned, check_size, check_used, compose, grid_of, seed_list
from colorfast.benchmarks.harness.sweep.workers import Resources, execute
from colorfast.errors import UserError
from colorfast.reports.metrics import headline
from colorfast.settings import Positive, check
from colorfast.storage import atomic_file, unused_path

Range = tuple[float, float]  # searched evenly in the logarithm
_RATE_SPREAD = 10  # the learning rate is searched this many times up and down from its default
_EARLY_SHARE = 0.3


def tune(
    scenario: str,
    strategies: Sequence[StrategyChoice],
    *,
    model: str | None = None,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 1,
    settings: Mapping[str, object] | None = None,
    trials: int = 8,
    **resources: Any,
) -> tuple[Path | None, Sweep]:
    """Try `trials` settings for each strategy, and write the best to a file for `sweep(tuned=...)`.

    It searches the learning rate and each strategy's `search` ranges. A list among `settings` holds the choices for
    that setting instead, and one value fixes it. Returns the file, or None after a dry run, and the trial runs.
    """
    grid = grid_of({"stream_share": _EARLY_SHARE, "eval_points": 1, **(settings or {})})
    if grid.setdefault("evaluate_on", ["validation"]) != ["validation"]:
        raise UserError("tune judges on validation data only. Leave evaluate_on unset.")
    if scenario == "clevr":
        raise UserError("No strategy plays a part in clevr, so there is nothing to tune. Use cogent.")
    recipe, numbers, compositions = find_scenario(scenario), seed_list(seeds), compose(strategies)
    for name in (name for name in recipe.split_settings() if len(grid.get(name, ())) > 1):
        raise UserError(f"{name} changes the data that is judged, so its values cannot be compared. Give it one.")
    check_size((trials := check("trials", trials, Positive)) * len(numbers) * len(compositions), {})
    found, first_values = recipe.find_data(data), {name: values[0] for name, values in grid.items()}

    candidates: list[tuple[dict[str, Any], Plan]] = []
    for composition in compositions:
        start = plan_for(scenario, composition, model, found, first_values, lenient=True)
        for trial in _trials(start, grid, trials):
            plan = plan_for(scenario, composition, model, found, first_values | trial, lenient=True)
            candidates.append(({name: plan.settings[name] for name in trial if name in plan.settings}, plan))
    check_used(grid, [plan for _, plan in candidates])

    given = Resources(**resources)
    out = Path(given.out).expanduser()
    plans = [replace(plan, seed=seed) for _, plan in candidates for seed in numbers]
    done = Sweep(execute(plans, replace(given, out=out / "tuning")))
    if given.dry_run:
        return None, done
    content = msgspec.json.format(msgspec.json.encode(_choose(scenario, candidates, numbers, done)))
    with atomic_file(path := unused_path(out / "tuned.json", content)) as file:
        file.write(content)
    return path, done


def _trials(start: Plan, grid: Mapping[str, list[Any]], count: int) -> Iterator[dict[str, Any]]:
    """The defaults, then points that fill the space evenly. Fewer than `count` only if the choices run out."""
    rate = SCENARIOS[start.scenario].stream_settings.get("lr", "lr")
    default = start.stream_settings().lr
    ranges: dict[str, Range | None] = {rate: (default / _RATE_SPREAD, default * _RATE_SPREAD)}
    ranges |= {rate if name == "lr" else name: own for name, own in start.strategy.search().items()}
    for name in ranges.keys() - start.settings.keys():
        raise UserError(f"The `search` of {start.strategy.name} names {name}, which is not a setting here. Correct it.")
    space: dict[str, Any] = {name: own for name, own in ranges.items() if own and name not in grid}
    space |= {name: values for name, values in grid.items() if len(values) > 1 and name in start.settings}

    points = Halton(len(space), scramble=False).random(64 * count)[1:].tolist() if space else []
    drawn = ({name: _at(space[name], u) for name, u in zip(space, point, strict=True)} for point in points)
    tried: set[str] = set()
    for trial in chain([{name: start.settings[name] for name in space}], drawn):
        trial = {name: check(name, value, start.hints[name]) for name, value in _whole(trial, start).items()}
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


def _choose(scenario: str, candidates: list[tuple[dict[str, Any], Plan]], seeds: list[int], done: Sweep) -> Tuned:
    outcome_of = {outcome.plan.key: outcome for outcome in done.outcomes}
    tuned = Tuned(scenario, {})
    for trial, plan in candidates:
        outcomes = [outcome_of[replace(plan, seed=seed).key] for seed in seeds]
        scores = [headline(outcome.run.result) if outcome.run else None for outcome in outcomes]
        entry: dict[str, Any] = {"strategy": plan.strategy.name, "settings": trial}
        if None in scores:
            errors = [outcome.error for outcome in outcomes if outcome.error]
            entry["error"] = errors[0] if errors else "Its validation set is empty. Raise validation or stream_share."
        else:
            entry["score"] = fmean(score or 0 for score in scores)
        tuned.trials.append(entry)
    for name in dict.fromkeys(entry["strategy"] for entry in tuned.trials):
        own = [entry for entry in tuned.trials if entry["strategy"] == name]
        best = max(own, key=lambda entry: entry.get("score", -1))  # a tie goes to the earliest, the defaults
        if "error" in best:
            raise UserError(f"No trial of {name} has a score. The first: {best['error']}")
        tuned.settings[name] = best["settings"]
    return tuned
