"""The name that each setting has in a run, when several parts use the same one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from colorfast.benchmarks.harness.plan.experiment import Experiment
from colorfast.benchmarks.harness.plan.parts import Part, ScenarioPart, StrategyPart
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.settings import declared

RUN_PREFIX = "run."
# Tuning and reports rely on these, so they mean the same in every run.
_RESERVED = {"lr", "batch_size", "epochs", "clip", "features", "weights"}
_RESERVED |= {*declared(EvaluationSettings), *declared(Scenario)}


def setting_names(parts: Sequence[Part], of_run: Collection[str]) -> tuple[dict[Part, dict[str, str]], dict[str, str]]:
    """The names of each part's settings, and of those that belong to the run or to its built-in parts.

    A user's strategy keeps its names, so that a new setting of colorfast's cannot take one over. The other setting
    becomes `run.name`. Where two parts only share a name, it becomes `Part.name`. A field that clashes with a reserved
    name keeps it, and `resolve` refuses it.
    """
    strategies = [part for part in parts if isinstance(part, StrategyPart)]
    kept = _names_kept_by(strategies)
    ours = {*of_run, *(name for part in parts if part.is_built_in and part not in strategies for name in part.settings)}
    run_names = {name: RUN_PREFIX + name if name in kept else name for name in ours}
    names: dict[Part, dict[str, str]] = {}
    for part in parts:
        clashing = _clashing_names(part, parts, of_run)
        names[part] = {}
        for name, declaration in part.settings.items():
            if name in kept and (part.is_built_in or part in strategies):
                names[part][name] = name if part in strategies else run_names[name]
            else:
                names[part][name] = f"{part.name}.{name}" if name in clashing and not declaration.shared else name
    return names, run_names


def named_for(experiment: Experiment, given: Mapping[str, Any], sweep: Sequence[Experiment] = ()) -> dict[str, Any]:
    """`given`, without what is meant for another strategy of the `sweep`. `run.name` is accepted in every run."""
    kept = _names_kept_by(experiment.strategy.parts)
    for_others = {name for other in sweep for name in _names_kept_by(other.strategy.parts)}
    for_others -= {name for part in experiment.strategy.parts for name in part.settings}
    named = {}
    for name, value in given.items():
        plain_name = name.removeprefix(RUN_PREFIX)
        if name not in for_others:
            named[name if plain_name in kept else plain_name] = value
    return named


def with_plain_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the value of each `run.name` under `name`."""
    renamed = {name: value for name, value in settings.items() if name.startswith(RUN_PREFIX)}
    return {**settings, **{name.removeprefix(RUN_PREFIX): value for name, value in renamed.items()}}


def _names_kept_by(strategies: Sequence[StrategyPart]) -> set[str]:
    return {
        name
        for part in strategies
        if not part.is_built_in
        for name, declaration in part.settings.items()
        if not declaration.shared and name not in _RESERVED and sum(name in other.settings for other in strategies) == 1
    }


def _clashing_names(part: Part, parts: Sequence[Part], of_run: Collection[str]) -> set[str]:
    others = [other for other in parts if other is not part]
    if not part.has_fields:
        clashing = {*of_run, *(name for other in others for name in other.settings)}
    elif part.is_built_in:
        rivals = [other for other in others if isinstance(part, StrategyPart) and isinstance(other, StrategyPart)]
        clashing = {name for other in rivals for name in other.settings}
    else:
        users = [other for other in others if isinstance(other, StrategyPart) or not other.is_built_in]
        clashing = {name for other in users for name in other.settings}
    return clashing - declared(Scenario).keys() if isinstance(part, ScenarioPart) else clashing
