"""From names and settings as typed to one checked, fully resolved run."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from hashlib import sha256
from typing import Any

from colorfast.benchmarks.data.catalog import Data, DataChoice
from colorfast.benchmarks.harness.datasets import SCENARIOS, find_scenario
from colorfast.benchmarks.harness.evaluation import EvaluationSettings
from colorfast.errors import UserError, unknown_name
from colorfast.models import ClassifierSettings, MacSettings, SmacSettings, mac
from colorfast.models.backbone import check_timm_name, weights_digest
from colorfast.settings import NonNegative, build, check, resolve
from colorfast.strategies import STRATEGIES, Strategy, TrainerSettings

QUESTION_MODELS: dict[str, type[SmacSettings]] = {"smac": SmacSettings, "mac": MacSettings}


@dataclass(frozen=True, kw_only=True)
class Plan:
    scenario: str
    strategy: str
    model: str
    seed: int
    settings: dict[str, Any]
    data: Data

    def identity(self) -> dict[str, Any]:
        """Everything but the data that makes one run differ from another."""
        ancestry = [kind for kind in STRATEGIES[self.strategy].__mro__ if issubclass(kind, Strategy)]
        source = "".join(inspect.getsource(inspect.getmodule(kind) or kind) for kind in ancestry)
        return {
            "scenario": self.scenario,
            "scenario_version": SCENARIOS[self.scenario].version,
            "strategy": self.strategy,
            "strategy_sha256": sha256(source.encode()).hexdigest(),
            "model": self.model,
            "model_version": mac.VERSION if self.model in QUESTION_MODELS else None,
            "weights_sha256": weights_digest(self.settings["weights"]),
            "seed": self.seed,
            "settings": self.settings,
        }

    def folder_name(self, fingerprint: str) -> str:
        parts = [self.scenario, self.strategy, self.model, self.data.name]
        return self._name(parts, [self.identity(), fingerprint])

    def first_phase_name(self, fingerprint: str) -> str:
        """The same for all runs that differ only in what follows the first phase."""
        owners = (SCENARIOS[self.scenario], _model_settings(self.model), TrainerSettings)
        names = {item.name for owner in owners for item in fields(owner)} - {"evaluate_on"}
        settings = {name: self.settings[name] for name in names if not name.startswith("finetune_")}
        identity = self.identity() | {"scenario": None, "strategy": None, "strategy_sha256": None, "settings": settings}
        return self._name([self.data.sets[0], self.model], [identity, fingerprint])

    def stream_settings(self) -> TrainerSettings:
        """How the strategy's phase is trained."""
        others = SCENARIOS[self.scenario].stream_settings.items()
        changed = {name: self.settings[other] for name, other in others if self.settings.get(other) is not None}
        return build(TrainerSettings, self.settings | changed)

    def _name(self, parts: list[str], content: object) -> str:
        digest = sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        return "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", part) for part in [*parts, f"seed{self.seed}", digest[:10]])


def make_plan(
    scenario: str, strategy: str, model: str | None, data: DataChoice, seed: int, given: Mapping[str, object]
) -> Plan:
    recipe = find_scenario(scenario)
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    model = recipe.default_model if model is None else model
    if recipe.default_model in QUESTION_MODELS:
        if model not in QUESTION_MODELS:
            cure = f"{scenario} takes mac or smac. To change the ResNet under them, use --set backbone=NAME."
            raise unknown_name("model", model, QUESTION_MODELS, cure)
    elif model in QUESTION_MODELS:
        raise UserError(f"{model} answers questions, and {scenario} has none. Choose resnet34 or another timm name.")
    else:
        check_timm_name(model)
    found = recipe.find_data(data)

    defaults = recipe.defaults_on(found)
    for name, value in STRATEGIES[strategy].defaults.items():  # a strategy has no say in a first phase
        defaults[recipe.stream_settings.get(name, name)] = value
    if given.get("weights") == "random":  # an untrained network has no statistics worth keeping
        defaults["batch_norm"] = "update"
    owners = [recipe, _model_settings(model), TrainerSettings, EvaluationSettings, STRATEGIES[strategy]]
    return Plan(
        scenario=scenario,
        strategy=strategy,
        model=model,
        seed=check("seed", seed, NonNegative),
        settings=resolve(owners, given, defaults),
        data=found,
    )


def list_components() -> dict[str, dict[str, Any]]:
    """Scenarios, strategies and models by name: a summary, their settings, and the other defaults they change."""
    models: dict[str, type] = {"resnet34, or any timm name": ClassifierSettings, **QUESTION_MODELS}
    kinds: dict[str, Mapping[str, type]] = {
        "scenarios": SCENARIOS,
        "strategies": STRATEGIES,
        "models": models,
        "every run": {"training": TrainerSettings, "evaluation": EvaluationSettings},
    }
    return {kind: {name: _describe(owner) for name, owner in members.items()} for kind, members in kinds.items()}


def _model_settings(model: str) -> type:
    return QUESTION_MODELS.get(model, ClassifierSettings)


def _describe(owner: type) -> dict[str, Any]:
    return {
        "summary": (owner.__doc__ or "").partition("\n")[0],
        "settings": {
            item.name: {"default": item.default, "meaning": item.metadata.get("meaning", "")} for item in fields(owner)
        },
        "defaults": dict(getattr(owner, "defaults", {})),
        "builtin_defaults": dict(getattr(owner, "builtin_defaults", {})),
    }
