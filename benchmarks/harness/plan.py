"""From names and settings as typed to one checked, fully resolved run."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from hashlib import file_digest, sha256
from typing import Any

from colorfast.benchmarks.data.catalog import Data, DataChoice, find_data
from colorfast.benchmarks.harness.evaluation import EvaluationSettings
from colorfast.benchmarks.scenarios.gqa import SCENARIOS, data_defaults, find_scenario
from colorfast.errors import unknown_name
from colorfast.models.classifier import ClassifierSettings, check_model_name
from colorfast.settings import NonNegative, build, check, resolve
from colorfast.strategies import STRATEGIES, Strategy, TrainerSettings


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
        weights_digest = None
        if path := build(ClassifierSettings, self.settings).weights_file:
            with path.open("rb") as file:
                weights_digest = file_digest(file, "sha256").hexdigest()
        return {
            "scenario": self.scenario,
            "scenario_version": SCENARIOS[self.scenario].version,
            "strategy": self.strategy,
            "strategy_sha256": sha256(source.encode()).hexdigest(),
            "model": self.model,
            "weights_sha256": weights_digest,
            "seed": self.seed,
            "settings": self.settings,
        }

    def folder_name(self, fingerprint: str) -> str:
        digest = sha256(json.dumps([self.identity(), fingerprint], sort_keys=True).encode()).hexdigest()
        parts = [self.scenario, self.strategy, self.model, self.data.name, f"seed{self.seed}", digest[:10]]
        return "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", part) for part in parts)


def make_plan(
    scenario: str, strategy: str, model: str | None, data: DataChoice, seed: int, given: Mapping[str, object]
) -> Plan:
    recipe = find_scenario(scenario)
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    model = recipe.default_model if model is None else model
    check_model_name(model)
    found = find_data(data)

    defaults = data_defaults(recipe, found) | dict(STRATEGIES[strategy].defaults)
    if given.get("weights") == "random":  # an untrained network has no statistics worth keeping
        defaults["batch_norm"] = "update"
    owners = [recipe, ClassifierSettings, TrainerSettings, EvaluationSettings, STRATEGIES[strategy]]
    return Plan(
        scenario=scenario,
        strategy=strategy,
        model=model,
        seed=check("seed", seed, NonNegative),
        settings=resolve(owners, given, defaults),
        data=found,
    )


def list_components() -> dict[str, dict[str, Any]]:
    """Scenarios, strategies and models by name, each with a summary and its settings."""
    strategies = {name: _describe(kind) for name, kind in STRATEGIES.items()}
    for name, kind in STRATEGIES.items():
        for key, value in kind.defaults.items():
            strategies[name]["settings"][key] = _describe(TrainerSettings)["settings"][key] | {"default": value}
    return {
        "scenarios": {name: _describe(recipe) for name, recipe in SCENARIOS.items()},
        "strategies": strategies,
        "models": {"resnet34, or any timm name": _describe(ClassifierSettings)},
        "every run": {"training": _describe(TrainerSettings), "evaluation": _describe(EvaluationSettings)},
    }


def _describe(owner: type) -> dict[str, Any]:
    builtin = {name: value for recipe in SCENARIOS.values() for name, value in recipe.builtin_defaults}
    settings = {
        item.name: {"default": item.default, "meaning": item.metadata.get("meaning", "")}
        | ({"builtin": builtin[item.name]} if item.name in builtin else {})
        for item in fields(owner)
    }
    return {"summary": (owner.__doc__ or "").partition("\n")[0], "settings": settings}
