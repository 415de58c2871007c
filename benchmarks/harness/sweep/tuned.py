"""What `tune` hands to `sweep`, and when it may be used."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import torch

from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.identity.libraries import NUMERICAL_LIBRARIES
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.scenario import load_planned_scenario
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.code_digest import text_digest
from colorfast.errors import UserError
from colorfast.reports.description import Description
from colorfast.settings import declared


class Conditions(msgspec.Struct):
    """What one strategy's settings were chosen under."""

    required: dict[str, str]  # by readable names: the data, the split, the model, and the code of the three parts
    other_code: dict[str, str]  # colorfast's and the libraries'
    inputs: dict[str, str]  # what the user's code read in the best trial


class Tuned(msgspec.Struct):
    scenario: str
    settings: dict[str, dict[str, Any]]  # by the strategy's name
    trials: list[dict[str, Any]] = []  # strategy, settings, and the validation score or the error
    undecided: list[str] = []  # strategies whose trials all have one score. They keep their first trial's settings
    conditions: dict[str, Conditions] = {}
    metric: str | None = None  # what the scores are; None is the headline
    format: int = 1  # whose files record no conditions


def read_tuned(tuned: Tuned | str | PathLike[str]) -> Tuned:
    if isinstance(tuned, Tuned):
        return tuned
    try:
        return msgspec.json.decode(Path(tuned).expanduser().read_text("utf-8-sig"), type=Tuned)
    except (UnicodeError, msgspec.DecodeError) as error:
        raise UserError(f"{tuned} is not a file that `tune` wrote ({error}). Run `tune` again.") from None


class ConditionReader:
    """It loads each data set once."""

    def __init__(self, device: torch.device, progress: bool) -> None:
        self._device, self._progress = device, progress
        self._known: dict[str, tuple[str, Description]] = {}

    def conditions_of(self, plan: Plan, searched: set[str], inputs: dict[str, str]) -> Conditions:
        """`searched` are the settings that tuning chose, which may differ from its trials' others."""
        experiment = plan.experiment
        scenario = experiment.scenario
        required = {"the data": self._loaded(plan)[0], "the model": experiment.model.name}
        how_it_trains = {*declared(Scenario), *scenario.kind.stream_settings.values()}
        names = [name for name in plan.names[scenario].values() if name not in how_it_trains]
        for name in [*names, *plan.names[experiment.model].values(), "features", "budget_mb"]:
            is_unset_budget = name == "budget_mb" and plan.settings[name] is None
            if name not in searched and name in plan.compared_settings and not is_unset_budget:
                required[f"the setting {name}"] = repr(plan.compared_settings[name])
        code = dict(experiment.code_digests)
        of_parts = {name for part_code in experiment.codes for name in part_code.digests} - set(NUMERICAL_LIBRARIES)
        of_parts |= {name for name in experiment.strategy_code.our_digests if Path(name).parent.name == "strategies"}
        required |= {name: code.pop(name) for name in sorted(of_parts)}
        return Conditions(required, code, inputs)

    def check(self, tuned: Tuned, plan: Plan, tell: Callable[[str], None]) -> None:
        name = plan.experiment.strategy.name
        if name in tuned.undecided:
            tell(f"Tuning could not choose settings for {name}, because every trial had the same score.")
        if not (then := tuned.conditions.get(name)):
            tell(f"The tuning file does not say which data, model and code {name} was tuned on. Check that yourself.")
            return
        now = self.conditions_of(plan, set(tuned.settings[name]), {})
        changes = [key for key in then.required | now.required if then.required.get(key) != now.required.get(key)]
        with plan.experiment.modules.active():
            changes += InputLog([], plan.settings).changed(then.inputs)
        if changes:
            raise UserError(
                f"The settings of {name} were tuned under other conditions. These differ: {', '.join(changes[:8])}. "
                "Give `sweep` the same --data, --model and --set as `tune`, or run `tune` again."
            )
        if then.other_code != now.other_code:
            tell(f"{name} was tuned with other versions of colorfast or its libraries.")

    def description_of(self, plan: Plan) -> Description:
        return self._loaded(plan)[1]

    def _loaded(self, plan: Plan) -> tuple[str, Description]:
        """The data's fingerprint and description as tuning sees it, with seed 0, so that no test example is read."""
        scenario = plan.experiment.scenario
        settings = plan.settings | {"evaluate_on": "validation"}
        key = text_digest(repr([settings[name] for name in plan.names[scenario].values() if name != "stream_share"]))
        if key not in self._known:
            with plan.experiment.modules.active():
                loaded, data = load_planned_scenario(
                    replace(plan, settings=settings, seed=0), self._device, self._progress
                )
                self._known[key] = (data.data["fingerprint"], loaded.describe(data))
        return self._known[key]
