"""Loading the scenario of a run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import torch

from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.identity.inputs import paused
from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.experiment import ScenarioChoice, importing
from colorfast.benchmarks.harness.plan.loader import SCENARIO, find
from colorfast.benchmarks.harness.plan.parts import ScenarioPart
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.benchmarks.scenarios.loading import load_scenario
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.hardware import choose_device
from colorfast.settings import NonNegative, check, resolve


def build_scenario(
    name: ScenarioChoice,
    *,
    data: DataChoice = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> ScenarioData:
    """The scenario that `run` would use. Its `benchmark` works with stock Avalanche strategies.

    `device` is where image features are extracted, if they are not stored yet.
    """
    with importing(modules := UserModules(keep_imported=not isinstance(name, str))):
        part = ScenarioPart(find(SCENARIO, name, modules))
        found = part.kind.find_data(data)
        values = resolve([part.settings], part.given | dict(settings or {}), part.kind.defaults_on(found))
        request = LoadRequest(found, check("seed", seed, NonNegative), choose_device(device), progress)
        return load_scenario(part.create(values), request)


def scenario_settings(name: str) -> list[str]:
    with importing(modules := UserModules()):
        return list(ScenarioPart(find(SCENARIO, name, modules)).settings)


def load_planned_scenario(plan: Plan, device: torch.device, progress: bool) -> tuple[Scenario, ScenarioData]:
    """The plan's modules must be active."""
    experiment = plan.experiment
    scenario = experiment.scenario.create(plan.values_of(experiment.scenario))
    data = load_scenario(scenario, LoadRequest(plan.data, plan.seed, device, progress))
    if bool(data.first_phase) != experiment.has_first_phase:
        raise TypeError(f"{experiment.scenario.name} must have both a first phase and `stream_settings`, or neither.")
    if experiment.scenario.is_built_in and experiment.model.is_built_in:
        return scenario, data
    read, is_contiguous = data.examples.inputs, not experiment.model.is_built_in

    @wraps(read, assigned=(), updated=())
    def inputs(rows: np.ndarray, device: torch.device) -> Any:
        with paused():  # the data's fingerprint covers whatever this reads
            x = read(rows, device)
        # Our images are channels-last in memory, and a user's model may call `view` on them.
        return x.contiguous() if is_contiguous and isinstance(x, torch.Tensor) else x

    return scenario, replace(data, examples=replace(data.examples, inputs=inputs))
