"""A fair comparison in one call: one budget, equal tuning on validation data, then the seeds and a report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import StrategyChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment, ModelChoice, ScenarioChoice
from colorfast.benchmarks.harness.plan.plan import plan_for
from colorfast.benchmarks.harness.sweep.execution import Executor, Resources
from colorfast.benchmarks.harness.sweep.sweep import Grid, Sweep, check_size, choices_of, grid_of, run_grid, seed_list
from colorfast.benchmarks.harness.sweep.tune import PAIRS_OR_HEADLINE, Search, run_search
from colorfast.errors import OVER_BUDGET, UserError
from colorfast.reports.report import report
from colorfast.settings import Positive, Rate, check

_COLOUR_BASELINE = "histogram"
_ONLY_FOR_TUNING = ("stream_share",)


@dataclass(frozen=True)
class Study:
    trials: Sweep  # on validation data
    seeds: Sweep  # on the test data, with each strategy's chosen settings
    left_out: dict[str, str]  # the strategies of which no trial finished, with the reason
    metric: str | None = None  # what was tuned for, and what the report ranks by
    report: Path | None = None

    @property
    def has_faults(self) -> bool:
        """Whether anything has no result for another reason than the budget."""
        reasons = [*self.left_out.values(), *(outcome.error or "" for outcome in self.seeds.failures)]
        return any(not reason.startswith(OVER_BUDGET) for reason in reasons)


def study(
    scenario: ScenarioChoice,
    strategies: StrategyChoice | Sequence[StrategyChoice],
    *,
    budget_mb: float | None = None,
    model: ModelChoice = None,
    data: DataChoice = None,
    seeds: int | Iterable[int] = 3,
    trials: int = 8,
    metric: str | None = None,
    settings: Mapping[str, object] | None = None,
    strategy_settings: Mapping[str, Mapping[str, object]] | None = None,
    **resources: Any,
) -> Study:
    """Tune every strategy with `trials` trials, run its `seeds`, and report, all within `budget_mb`.

    `settings` are as for `tune`. `metric` is by default the harmonic mean, where there is one, or else the headline.
    Where the labels are colours, the strategy `histogram` joins in. The same call again resumes the study.
    """
    grid = grid_of(settings or {})
    for_each = {name: grid_of(values) for name, values in (strategy_settings or {}).items()}
    if budget_mb is None or any("budget_mb" in values for values in (grid, *for_each.values())):
        raise UserError("A study has one budget for all its strategies. Give it only as --budget-mb, as in 10.")
    if "evaluate_on" in grid:
        raise UserError("A study tunes on validation data, and then uses the test data. Leave evaluate_on unset.")
    budget = check("budget_mb", budget_mb, Rate)
    grid["budget_mb"] = [budget]
    choices, numbers = choices_of(scenario, model, strategies), seed_list(seeds)
    search = Search(check("trials", trials, Positive), seeds=[0], metric=metric or PAIRS_OR_HEADLINE)
    given = Resources(**resources)
    with Executor(given, choices, check_size((search.trials + len(numbers)) * (len(choices) + 1))) as executor:
        names = [Experiment(choice).strategy.name for choice in choices]
        if _COLOUR_BASELINE not in names and _has_colour_labels(choices[0], data, grid):
            choices.append(Choices(scenario, model, _COLOUR_BASELINE))
            names.append(_COLOUR_BASELINE)
            for_each[_COLOUR_BASELINE] = {"features": ["none"]}
        executor.say("Tuning, on validation data.")
        # On the start of a stream alone, a memory never fills its budget, and few combinations are novel yet.
        tuning = run_search(executor, choices, data, {"stream_share": [1.0]} | grid, for_each, search)
        if tuning.tuned is None:
            return Study(tuning.trials, Sweep([]), {})
        if not tuning.tuned.settings:
            raise UserError(f"No strategy has a finished trial. {names[0]}: {tuning.unscored[names[0]]}")
        tuning.save()

        executor.say("Running the seeds, on the test data.")
        kept = [(choice, name) for choice, name in zip(choices, names, strict=True) if name in tuning.tuned.settings]
        known = {key for choice, name in kept for key in (choice.strategy, name) if isinstance(key, str)}
        fixed = {name: _fixed(values) for name, values in for_each.items() if name in known}
        done = run_grid(
            executor, [choice for choice, _ in kept], data, _fixed(grid), fixed, numbers, tuning.tuned, checks=False
        )

    failures = [(outcome.plan.label, outcome.error or "") for outcome in done.failures if not outcome.folder]
    path = report(
        [outcome.folder for outcome in done.outcomes if outcome.folder],
        Path(given.out).expanduser() / f"study-{budget:g}mb.html",
        rank_by=tuning.tuned.metric,
        failures=[*tuning.unscored.items(), *failures],
    )
    return Study(tuning.trials, done, tuning.unscored, tuning.tuned.metric, path)


def _has_colour_labels(choice: Choices, data: DataChoice, grid: Grid) -> bool:
    experiment = Experiment(choice._replace(strategy="naive"))
    scenario = experiment.scenario
    first_values = {name: values[0] for name, values in grid.items() if name not in _ONLY_FOR_TUNING}
    plan = plan_for(experiment, scenario.kind.find_data(data), first_values, lenient=True)
    return scenario.kind.inputs == "images" and scenario.kind.has_colour_labels(plan.values_of(scenario), plan.data)


def _fixed(grid: Grid) -> Grid:
    """Without what tuning has chosen."""
    return {name: values for name, values in grid.items() if len(values) == 1 and name not in _ONLY_FOR_TUNING}
