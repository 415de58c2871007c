"""Data prepared ahead of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colorfast.benchmarks.data.catalog import Data, DataChoice, as_list, choose_data_sets, find_data, register
from colorfast.benchmarks.data.clevr.reader import SPLITS
from colorfast.benchmarks.data.gqa.crop_store import open_store
from colorfast.settings import build, resolve


def prepare_data(
    data: DataChoice = None,
    *,
    name: str | None = None,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Build the stores of each data set in `data`, or of the one called `name`.

    Data that is named becomes the default of later commands. `settings` and `device` are for CLEVR's features.
    """
    found = {own: find_data(data, [own]) for own in choose_data_sets(data, name)}
    if found.keys() == {"gqa"}:
        resolve([], settings or {})
    prepared = {}
    for own in sorted(found, key="gqa".__eq__):  # features first, so that a bad setting is refused before any work
        if own == "gqa":
            with found[own].source(progress=progress) as source:
                store = open_store(source, progress=progress)
            fingerprint, folders = store.fingerprint, [store.folder]
        else:
            fingerprint, folders = _prepare_features(own, found[own], settings or {}, device, progress)
        if as_list(data):
            register(own, found[own].paths or [])
        prepared[own] = found[own].describe(fingerprint) | {"stores": list(map(str, folders))}
    return {own: prepared[own] for own in found}


def _prepare_features(
    name: str, data: Data, settings: Mapping[str, object], device: str, progress: bool
) -> tuple[str, list[Path]]:
    # These load torch and Avalanche, which would take longer than preparing a sample of GQA.
    from colorfast import runtime
    from colorfast.benchmarks.scenarios.clevr.inputs import FeatureSettings
    from colorfast.benchmarks.scenarios.clevr.scenarios import Clevr
    from colorfast.benchmarks.scenarios.clevr.table import QuestionTable

    features = build(FeatureSettings, resolve([FeatureSettings], settings, Clevr.defaults_on(data)))
    chosen_device = runtime.choose_device(device)
    with data.source(progress=progress) as source, runtime.fast_and_repeatable():
        table = QuestionTable(source, SPLITS[name], progress=progress)
        stores = features.features(source, table, chosen_device, progress)
    return table.fingerprint(), [maps.folder for maps in stores]
