"""Scenarios by name."""

from collections.abc import Mapping

from colorfast import runtime
from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.scenarios.clevr.scenarios import Clevr, ClevrToCogent, Cogent
from colorfast.benchmarks.scenarios.gqa.scenarios import GqaNonstationary, GqaStationary
from colorfast.benchmarks.scenarios.recipe import Recipe
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import unknown_name
from colorfast.settings import NonNegative, build, check, resolve

SCENARIOS: dict[str, type[Recipe]] = {
    "gqa-nonstationary": GqaNonstationary,
    "gqa-stationary": GqaStationary,
    "cogent": Cogent,
    "clevr": Clevr,
    "clevr-to-cogent": ClevrToCogent,
}


def find_scenario(name: str) -> type[Recipe]:
    if name not in SCENARIOS:
        raise unknown_name("scenario", name, SCENARIOS)
    return SCENARIOS[name]


def build_scenario(
    name: str,
    *,
    data: DataChoice = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Scenario:
    """The scenario that `run` would use. Its `benchmark` works with stock Avalanche strategies.

    `device` is where image features are extracted, if they are not stored yet.
    """
    recipe = find_scenario(name)
    found = recipe.find_data(data)
    values = resolve([recipe], settings or {}, recipe.defaults_on(found))
    seed, chosen_device = check("seed", seed, NonNegative), runtime.choose_device(device)
    with runtime.fast_and_repeatable():
        return build(recipe, values).load(found, seed, chosen_device, progress)
