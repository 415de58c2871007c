"""From names and settings as typed to one checked, fully resolved run."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from colorfast.benchmarks.data.catalog import Data, DataChoice
from colorfast.benchmarks.harness.plan.composition import Composition, StrategyChoice
from colorfast.benchmarks.harness.plan.datasets import SCENARIOS, find_scenario
from colorfast.benchmarks.harness.plan.strategy_finder import strategy_names
from colorfast.benchmarks.harness.run.frozen_features import FeatureChoice, HeadSettings, glove_path
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.errors import UserError, blaming_strategy, unknown_name
from colorfast.models import ClassifierSettings, MacSettings, SmacSettings
from colorfast.models.backbone import check_timm_name, weights_digest
from colorfast.reports.record import without_implied
from colorfast.settings import Declared, NonNegative, build, check, declared, resolve
from colorfast.storage import remembered_digest
from colorfast.strategies import TrainerSettings

QUESTION_MODELS: dict[str, type[SmacSettings]] = {"smac": SmacSettings, "mac": MacSettings}
_COMPONENTS: dict[str, Mapping[str, type]] = {
    "models": {"resnet34, or any timm name": ClassifierSettings, **QUESTION_MODELS},
    "frozen features": {"choice": FeatureChoice, "classifier": HeadSettings},
    "every run": {"training": TrainerSettings, "evaluation": EvaluationSettings},
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    scenario: str
    strategy: Composition
    model: str
    seed: int
    settings: dict[str, Any]
    data: Data
    given: tuple[str, ...]  # the settings that were not left to their defaults
    hints: dict[str, Any]  # each setting's type

    @cached_property
    def key(self) -> str:
        """Equal for plans of the same run on the same data."""
        return json.dumps(
            [self.scenario, self.strategy.name, self.strategy.digests, self.model, self.seed, self.settings]
        )

    @property
    def label(self) -> str:
        given = "".join(f" {name}={self.settings[name]}" for name in self.given)
        return f"{self.strategy.name} on {self.scenario}, {self.model}, seed {self.seed}{',' * bool(given)}{given}"

    def command(self, paths: Sequence[str]) -> str:
        """What repeats the run: a shell command, or a Python call if the strategy's class has no file."""
        given = {name: self.settings[name] for name in self.given}
        if self.strategy.spec is None:
            parts = ", ".join(repr(part.spec) if part.spec else part.name for part in self.strategy.parts)
            options = f"model={self.model!r}, data={list(paths)!r}, seed={self.seed}, settings={given!r}"
            return f"colorfast.run({self.scenario!r}, [{parts}], {options})"
        words = ["colorfast", "run", "--scenario", self.scenario, "--strategy", self.strategy.spec]
        words += ["--model", self.model, *(word for path in paths for word in ("--data", path))]
        words += ["--seed", str(self.seed), *(word for name in given for word in ("--set", f"{name}={given[name]}"))]
        return shlex.join(words)

    @property
    def features(self) -> str:
        return self.settings.get("features", "none")

    def identity(self) -> dict[str, Any]:
        """Everything but the data that makes one run differ from another."""
        glove = self.settings.get("glove")
        return {
            "scenario": self.scenario,
            "scenario_version": SCENARIOS[self.scenario].version,
            "strategy": self.strategy.name,
            "strategy_sha256": sha256("".join(self.strategy.digests).encode()).hexdigest(),
            "model": self.model,
            "model_version": None,
            "weights_sha256": weights_digest(self.settings["weights"]),
            "seed": self.seed,
            "settings": self.settings,
        } | ({"glove_sha256": remembered_digest(glove_path(glove))} if glove else {})

    def folder_name(self, fingerprint: str) -> str:
        parts = [self.scenario, self.strategy.name[:60], self.model, self.data.name]
        return self._name(parts, self.identity(), fingerprint)

    def first_phase_name(self, fingerprint: str) -> str:
        """The same for all runs that differ only in what follows the first phase."""
        owners = (SCENARIOS[self.scenario], _model_settings(self.model), TrainerSettings)
        names = {item.name for owner in owners for item in fields(owner)} - {"evaluate_on", "stream_share"}
        settings = {name: self.settings[name] for name in names if not name.startswith("finetune_")}
        identity = self.identity() | {"scenario": None, "strategy": None, "strategy_sha256": None, "settings": settings}
        return self._name([self.data.sets[0], self.model], identity, fingerprint)

    def stream_settings(self) -> TrainerSettings:
        """How the strategy's phase is trained."""
        others = SCENARIOS[self.scenario].stream_settings.items()
        changed = {name: self.settings[other] for name, other in others if self.settings.get(other) is not None}
        return build(TrainerSettings, self.settings | changed)

    def _name(self, parts: list[str], identity: dict[str, Any], fingerprint: str) -> str:
        content = [identity | {"settings": without_implied(identity["settings"])}, fingerprint]
        digest = sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", part) for part in [*parts, f"seed{self.seed}", digest[:10]])


def make_plan(
    scenario: str, strategy: StrategyChoice, model: str | None, data: DataChoice, seed: int, given: Mapping[str, object]
) -> Plan:
    recipe, composition = find_scenario(scenario), Composition(strategy)
    plan = plan_for(scenario, composition, model, recipe.find_data(data), given)
    return replace(plan, seed=check("seed", seed, NonNegative))


def plan_for(
    scenario: str,
    composition: Composition,
    model: str | None,
    found: Data,
    given: Mapping[str, object],
    *,
    lenient: bool = False,
) -> Plan:
    """The run with seed 0. If `lenient`, given settings that it does not have are passed over."""
    recipe, given = SCENARIOS[scenario], {**composition.given, **given}
    model = recipe.default_model if model is None else model
    if recipe.default_model in QUESTION_MODELS:
        if model not in QUESTION_MODELS:
            cure = f"{scenario} takes mac or smac. To change the ResNet under them, use --set backbone=NAME."
            raise unknown_name("model", model, QUESTION_MODELS, cure)
    elif model in QUESTION_MODELS:
        raise UserError(f"{model} answers questions, and {scenario} has none. Choose resnet34 or another timm name.")
    else:
        check_timm_name(model)

    own_defaults = composition.defaults(given)
    _check_known(own_defaults, composition)
    defaults = recipe.defaults_on(found)
    owners: list[type] = [recipe, _model_settings(model), TrainerSettings, EvaluationSettings]
    if model not in QUESTION_MODELS:
        owners.append(FeatureChoice)
        if {**own_defaults, **given}.get("features", "none") != "none":
            owners.append(HeadSettings)
            if found.is_builtin and not composition.needs_conditions:  # a hypernetwork replaces the head
                defaults |= HeadSettings.builtin_defaults
    for name, value in own_defaults.items():  # a strategy has no say in a first phase
        defaults[recipe.stream_settings.get(name, name)] = value
    if given.get("weights") == "random":  # an untrained network has no statistics worth keeping
        defaults["batch_norm"] = "update"
    groups = [*map(declared, owners), composition.settings]
    hints = {name: own.hint for group in reversed(groups) for name, own in group.items()}
    given = {name: value for name, value in given.items() if name in hints or not lenient}
    settings = resolve(groups, given, defaults)
    with blaming_strategy(composition.users_files):
        composition.check(scenario, model, settings)
    if settings["stream_share"] < 1 and settings["evaluate_on"] == "test":
        raise UserError("stream_share is for choosing settings. Use it with evaluate_on=validation.")
    return Plan(
        scenario=scenario,
        strategy=composition,
        model=model,
        seed=0,
        settings=settings,
        data=found,
        given=tuple(given),
        hints=hints,
    )


def list_components(*strategies: StrategyChoice) -> dict[str, dict[str, Any]]:
    """Scenarios, strategies and models by name: a summary, their settings, and the other defaults they change.

    Given strategies, such as "my.py:Shrink", it describes those alone.
    """
    if strategies:
        return {"strategies": {own.name: _describe_strategy(own) for own in map(Composition, strategies)}}
    named = {}
    for name in strategy_names():
        try:
            named[name] = _describe_strategy(Composition(name))
        except Exception as error:  # a user's file can raise anything, and should not hide the rest
            named[name] = _describe(type(None), {}) | {"summary": f"Cannot be loaded: {error}"}
    kinds = {"scenarios": SCENARIOS, **_COMPONENTS}
    found = {kind: {name: _describe(own, declared(own)) for name, own in kinds[kind].items()} for kind in kinds}
    return {"scenarios": found.pop("scenarios"), "strategies": named, **found}


def _check_known(defaults: Mapping[str, object], composition: Composition) -> None:
    """A default may be meant for another scenario, but not for none."""
    owners = [owner for members in (SCENARIOS, *_COMPONENTS.values()) for owner in members.values()]
    known = {item.name for owner in owners for item in fields(owner)} | composition.settings.keys()
    for name in defaults.keys() - known:
        raise unknown_name("setting", name, known, f"Correct the `defaults` of {composition.name}.")


def _model_settings(model: str) -> type:
    return QUESTION_MODELS.get(model, ClassifierSettings)


def _describe_strategy(composition: Composition) -> dict[str, Any]:
    return _describe(composition.parts[0].kind, composition.settings) | {"defaults": composition.defaults(())}


def _describe(owner: type, settings: Mapping[str, Declared]) -> dict[str, Any]:
    return {
        "summary": (owner.__doc__ or "").strip().partition("\n")[0],
        "settings": {
            name: {"default": "(required)" if own.default is MISSING else own.default, "meaning": own.meaning}
            for name, own in settings.items()
        },
        "defaults": dict(getattr(owner, "defaults", {})),
        "builtin_defaults": dict(getattr(owner, "builtin_defaults", {})),
    }
