"""What there is to choose from, with its settings."""

from collections.abc import Mapping
from typing import Any

from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.composition import Composition, StrategyChoice
from colorfast.benchmarks.harness.plan.dropped_files import dropped_strategies
from colorfast.benchmarks.harness.plan.experiment import ModelChoice, ScenarioChoice, importing
from colorfast.benchmarks.harness.plan.feature_settings import FeatureChoice, HeadSettings
from colorfast.benchmarks.harness.plan.loader import BUILT_IN, MODEL, SCENARIO, STRATEGY, Role, find, named_definitions
from colorfast.benchmarks.harness.plan.parts import ModelPart, ScenarioPart, shown_default
from colorfast.benchmarks.harness.train.budget import CostSettings
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.settings import Declared, declared
from colorfast.strategies.core.recipe import TrainerSettings

_OTHER_SETTINGS = {
    "frozen features": {"choice": FeatureChoice, "classifier": HeadSettings},
    "every run": {"training": TrainerSettings, "evaluation": EvaluationSettings, "costs": CostSettings},
}


def list_components(
    *strategies: StrategyChoice, scenario: ScenarioChoice | None = None, model: ModelChoice = None
) -> dict[str, dict[str, Any]]:
    """Scenarios, strategies and models by name: a summary, their settings, and the other defaults they change.

    Given some, such as "my.py:Shrink", it describes those alone. Only then does it run a user's file.
    """
    if strategies or scenario is not None or model is not None:
        chosen = {
            "scenarios": dict([_describe(SCENARIO, scenario)] if scenario is not None else []),
            "strategies": dict(_describe(STRATEGY, strategy) for strategy in strategies),
            "models": dict([_describe(MODEL, model)] if model is not None else []),
        }
        return {kind: members for kind, members in chosen.items() if members}
    listed = {"scenarios": _named(SCENARIO), "strategies": _named(STRATEGY)}
    listed["models"] = {"resnet34, or any timm name": _describe(MODEL, "resnet34")[1], **_named(MODEL)}
    for kind, owners in _OTHER_SETTINGS.items():
        listed[kind] = {name: _entry(owner.__doc__ or "", declared(owner), owner) for name, owner in owners.items()}
    return listed


def _named(role: Role) -> dict[str, Any]:
    summaries = {dropped.name: dropped.summary for dropped in dropped_strategies()} if role is STRATEGY else {}
    members = {}
    for name, places in named_definitions(role).items():
        if len(places) > 1:
            members[name] = _entry(f"Cannot be loaded: it is defined in {' and in '.join(places)}.", {})
        elif BUILT_IN in places:
            members[name] = _describe(role, name)[1]
        else:
            summary = summaries.get(name) or f"From {next(iter(places))}."
            members[name] = _entry(f"{summary} Its settings: colorfast list --{role.noun} {name}", {})
    return members


def _describe(role: Role, choice: Any) -> tuple[str, dict[str, Any]]:
    with importing(modules := UserModules(keep_imported=not isinstance(choice, str))):
        if role is not STRATEGY:
            part = (ScenarioPart if role is SCENARIO else ModelPart)(find(role, choice, modules))
            return part.name, _entry(part.summary, part.settings, part.kind)
        composition = Composition(choice, modules)
    settings = {name: item for member in composition.parts for name, item in member.settings.items()}
    return composition.name, _entry(composition.parts[0].summary, settings) | {"defaults": composition.defaults(())}


def _entry(summary: str, settings: Mapping[str, Declared], owner: object = None) -> dict[str, Any]:
    return {
        "summary": summary.strip().partition("\n")[0],
        "settings": {
            name: {"default": shown_default(item), "meaning": item.meaning} for name, item in settings.items()
        },
        "defaults": dict(getattr(owner, "defaults", {})),
        "builtin_defaults": dict(getattr(owner, "builtin_defaults", {})),
    }
