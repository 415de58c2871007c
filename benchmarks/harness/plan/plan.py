"""From names and settings as typed to one checked, fully resolved run."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import normpath
from pathlib import Path
from typing import Any

from colorfast.benchmarks.data.catalog import Data, DataChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, Experiment
from colorfast.benchmarks.harness.plan.feature_settings import FeatureChoice, HeadSettings
from colorfast.benchmarks.harness.plan.loader import MODEL, SCENARIO, find
from colorfast.benchmarks.harness.plan.parts import Part, StrategyPart
from colorfast.benchmarks.harness.plan.setting_names import named_for, setting_names, with_plain_names
from colorfast.benchmarks.harness.train.budget import FITTED, CostSettings
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.code_digest import text_digest
from colorfast.errors import UserError, unknown_name
from colorfast.models.builtin import Timm
from colorfast.runtime import private_randomness
from colorfast.settings import Declared, NonNegative, build, check, declared, resolve
from colorfast.strategies.core.augmentation import CHANGE_COLOURS, transform_names
from colorfast.strategies.core.base import Request, Strategy
from colorfast.strategies.core.recipe import TrainerSettings


@dataclass(frozen=True, kw_only=True)
class Plan:
    experiment: Experiment
    seed: int
    data: Data
    settings: dict[str, Any]
    given: tuple[str, ...]  # the settings that were not left to their defaults
    declarations: dict[str, Declared]
    names: dict[Part, dict[str, str]]  # for each of a part's settings, its name in the run
    compared_settings: dict[str, Any]  # what tells two runs apart: a file by its content, and no test batch size
    file_settings: tuple[str, ...]  # those of the user's that name a file, which counts by what a run reads of it

    @cached_property
    def key(self) -> str:
        """Equal for plans of the same run on the same data."""
        files = [self.settings[name] for name in self.file_settings]
        # A scenario's setting that is not compared, such as image_column, may still choose other data.
        chosen = [self.compared_settings, self.values_of(self.experiment.scenario), files]
        return text_digest(repr([self.titles, self.experiment.code_digests, self.seed, chosen]))

    @property
    def titles(self) -> dict[str, str]:
        experiment = self.experiment
        return {
            "scenario": experiment.scenario.name,
            "strategy": experiment.strategy.name,
            "model": experiment.model.name,
        }

    @property
    def label(self) -> str:
        given = " ".join(f"{name}={self.settings[name]}" for name in self.given)
        label = "{strategy} on {scenario}, {model}".format(**self.titles)
        return ", ".join(filter(None, [label, f"seed {self.seed}", given]))

    @property
    def features(self) -> str:
        return self.settings["features"] if _has_features(self.experiment) else "none"

    @property
    def is_conditioned(self) -> bool:
        """Whether each x comes with its object or condition, as a `Conditioned`."""
        return self.experiment.strategy.needs_conditions or self.features != "none"

    @property
    def fits_memory(self) -> bool:
        return self.compared_settings.get("memory") == FITTED

    def values_of(self, part: Part) -> dict[str, Any]:
        return {name: self.settings[run_name] for name, run_name in self.names[part].items()}

    def compared(self, part: Part, without: Collection[str] = ()) -> dict[str, Any]:
        return {name: self.compared_settings.get(run) for name, run in self.names[part].items() if name not in without}

    def run_settings[Owner](self, owner: type[Owner]) -> Owner:
        """A group of the run's own settings, such as `TrainerSettings`."""
        return build(owner, with_plain_names(self.settings))

    def stream_settings(self) -> TrainerSettings:
        """How the strategy's phase is trained."""
        settings = with_plain_names(self.settings)
        others = self.experiment.scenario.kind.stream_settings.items()
        changed = {name: settings[other] for name, other in others if settings.get(other) is not None}
        return build(TrainerSettings, settings | changed)

    def request_for(self, part: StrategyPart) -> Request:
        experiment, scenario = self.experiment, self.experiment.scenario
        return Request(
            scenario=scenario.name,
            model=experiment.model.name,
            settings=with_plain_names(self.settings),
            partners=[other.name for other in experiment.strategy.parts if other is not part],
            has_first_phase=experiment.has_first_phase,
            labels_are_colours=scenario.kind.has_colour_labels(self.values_of(scenario), self.data),
        )

    def command(self, paths: Sequence[str]) -> str:
        """What repeats the run: a shell command, or a Python call if one of its parts has no file."""
        experiment = self.experiment
        given = {name: self.settings[name] for name in self.given}
        scenario, strategy, model = experiment.scenario.spec, experiment.strategy.spec, experiment.model.spec
        if not (scenario and strategy and model):
            scenario, model, *strategies = map(_as_python, experiment.parts)
            options = f"model={model}, data={list(paths)!r}, seed={self.seed}, settings={given!r}"
            return f"colorfast.run({scenario}, [{', '.join(strategies)}], {options})"
        words = ["colorfast", "run", "--scenario", scenario, "--strategy", strategy, "--model", model]
        words += [word for path in paths for word in ("--data", path)]
        words += ["--seed", str(self.seed), *(word for name in given for word in ("--set", f"{name}={given[name]}"))]
        return shlex.join(words)


def make_plan(choices: Choices, data: DataChoice, seed: int, given: Mapping[str, object]) -> Plan:
    experiment = Experiment(choices)
    plan = plan_for(experiment, experiment.scenario.kind.find_data(data), given)
    return replace(plan, seed=check("seed", seed, NonNegative))


def plan_for(experiment: Experiment, data: Data, given: Mapping[str, object], *, lenient: bool = False) -> Plan:
    """The run with seed 0. If `lenient`, given settings that it does not have are passed over."""
    scenario, strategy = experiment.scenario.kind, experiment.strategy
    strategy_defaults = strategy.defaults(given)
    defaults = scenario.defaults_on(data) | dict(experiment.model.defaults)
    owners: list[type] = [TrainerSettings, EvaluationSettings, CostSettings]
    if _has_features(experiment):
        owners.append(FeatureChoice)
        if str({**defaults, **strategy_defaults, **given}.get("features", "none")).lower() != "none":
            owners.append(HeadSettings)
            if data.is_builtin and not strategy.needs_conditions:  # a hypernetwork replaces the head
                defaults |= HeadSettings.builtin_defaults
    names, run_names = setting_names(experiment.parts, set().union(*map(declared, owners)))
    run_settings = [{run_names[name]: declaration for name, declaration in declared(owner).items()} for owner in owners]
    scenario_settings, model_settings, *strategy_settings = (
        {names[part][name]: declaration for name, declaration in part.settings.items()} for part in experiment.parts
    )
    groups = [scenario_settings, model_settings, *run_settings, *strategy_settings]
    declarations = {name: declaration for group in reversed(groups) for name, declaration in group.items()}
    for part in experiment.parts:
        _check_defaults(part, declarations, experiment)

    of_objects = {names[part][name]: value for part in experiment.parts for name, value in part.given.items()}
    given = of_objects | named_for(experiment, given)
    given = {name: value for name, value in given.items() if name in declarations or not lenient}
    # Where a first phase has the trainer's lr and epochs, a strategy's defaults are for those that take their place.
    chosen = {scenario.stream_settings.get(name, name): value for name, value in strategy_defaults.items()}
    implied = experiment.model.kind.implied_defaults(defaults | chosen | given)
    all_defaults = {run_names.get(name, name): value for name, value in {**implied, **defaults, **chosen}.items()}
    settings = resolve(groups, given, all_defaults)

    users = [names[part][name] for part in experiment.parts if not part.is_built_in for name in part.arguments]
    compared, file_settings = _compared(settings, declarations, users)
    has_memory = any(names[part].get("memory") == "memory" for part in strategy.parts)
    if with_plain_names(settings)["budget_mb"] and has_memory and "memory" not in given:
        compared["memory"] = FITTED
    plan = Plan(
        experiment=experiment,
        seed=0,
        data=data,
        settings=settings,
        given=tuple(given),
        declarations=declarations,
        names=names,
        compared_settings=compared,
        file_settings=file_settings,
    )
    _check_sense(plan)
    return plan


def _as_python(part: Part) -> str:
    if part.is_finished_object:
        return f"<the {part.name} object>"
    return repr(part.spec) if part.spec else part.name


def _has_features(experiment: Experiment) -> bool:
    return experiment.scenario.kind.inputs == "images" and not experiment.has_first_phase


def _check_defaults(part: Part, declarations: Collection[str], experiment: Experiment) -> None:
    """A default may be meant for another scenario or model, but not for none."""
    unknown = part.defaults.keys() - declarations
    if not unknown or part.is_built_in:
        return
    with experiment.modules.active():
        built_in = [
            find(role, name, experiment.modules).definition for role in (SCENARIO, MODEL) for name in role.built_in
        ]
    known = set(declarations).union(*map(declared, [*built_in, Timm, FeatureChoice, HeadSettings]))
    if unknown := unknown - known:
        raise unknown_name("setting", min(unknown), known, f"Correct the `defaults` of {part.name}.")


def _compared(
    settings: Mapping[str, Any], declarations: Mapping[str, Declared], users: Collection[str]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    compared, file_settings = {}, []
    for name, value in settings.items():
        if compared_as := declarations[name].compared_as:
            value = compared_as(value)
        elif name in users and isinstance(value, str) and value:
            path = Path(value).expanduser()
            if path.is_dir():
                value = normpath(value)
            elif path.is_file() or (path.name != value and path.parent.is_dir()):  # it may be an output, not yet there
                value = path.name
                file_settings.append(name)
        if value is not ...:
            compared[name] = value
    return dict(sorted(compared.items())), tuple(file_settings)


def _check_sense(plan: Plan) -> None:
    experiment, settings = plan.experiment, plan.settings
    scenario = experiment.scenario
    if settings["stream_share"] < 1 and settings["evaluate_on"] == "test":
        raise UserError("stream_share is for choosing settings. Use it with evaluate_on=validation.")
    if transforms := transform_names(plan.stream_settings().augment):
        if scenario.kind.inputs != "images":
            raise UserError(
                f"{scenario.name} trains on stored features of its images, and a flip or a crop could change the "
                f"answer to its {scenario.kind.inputs}. Leave augment unset."
            )
        if plan.features != "none":
            raise UserError("Frozen features are computed once, so they cannot be augmented. Leave augment unset.")
        changing = [name for name in transforms if name in CHANGE_COLOURS]
        if changing and scenario.kind.has_colour_labels(plan.values_of(scenario), plan.data):
            raise UserError(
                f"{changing[0]} changes colours, which are the labels here. Use flip, crop or resized_crop."
            )
    with experiment.modules.active(), private_randomness():
        for part in experiment.strategy.parts:
            if not issubclass(part.definition, Strategy) or part.definition.refusal is Strategy.refusal:
                continue
            supplied = {"model": None} if part.takes("model") else {}
            if reason := part.call(plan.values_of(part), **supplied).refusal(plan.request_for(part)):
                raise UserError(f"{part.name} cannot run like this on {scenario.name}: {reason}.")
