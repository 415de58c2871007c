"""Scenarios by name, and data prepared ahead of a run."""

from collections.abc import Mapping
from typing import Any

from colorfast.benchmarks.data.catalog import DataChoice, as_list, choose_data_sets, find_data, register
from colorfast.benchmarks.data.clevr import SPLITS
from colorfast.benchmarks.data.crop_store import open_store
from colorfast.benchmarks.harness import runtime
from colorfast.benchmarks.scenarios.clevr import Clevr, ClevrToCogent, Cogent
from colorfast.benchmarks.scenarios.clevr_inputs import FeatureSettings
from colorfast.benchmarks.scenarios.clevr_table import QuestionTable
from colorfast.benchmarks.scenarios.gqa import GqaNonstationary, GqaStationary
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


def prepare_data(
    data: DataChoice = None,
    *,
    name: str | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Build the stores of each data set in `data`, or of the one called `name`.

    Data that is named becomes the default of later commands. `settings` choose CLEVR's features.
    """
    found = {own: find_data(data, [own]) for own in choose_data_sets(data, name)}
    owners = [FeatureSettings] if found.keys() - {"gqa"} else []
    resolve(owners, settings or {})
    chosen_device = runtime.choose_device(device)
    prepared = {}
    for own, place in found.items():
        with place.source(progress=progress) as source, runtime.fast_and_repeatable():
            if own == "gqa":
                store = open_store(source, progress=progress)
                fingerprint, folders = store.fingerprint, [store.folder]
            else:
                features = build(FeatureSettings, resolve(owners, settings or {}, Clevr.defaults_on(place)))
                table = QuestionTable(source, SPLITS[own], progress=progress)
                stores = features.features(source, table, chosen_device, progress)
                fingerprint, folders = table.fingerprint(), [maps.folder for maps in stores]
        if as_list(data):
            register(own, place.paths or [])
        prepared[own] = place.describe(fingerprint) | {"stores": list(map(str, folders))}
    return prepared
