"""Data prepared ahead of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from colorfast.benchmarks.data.catalog import (
    DATA_SETS,
    Data,
    DataChoice,
    as_list,
    choose_data_sets,
    find_data,
    other_json_files,
    register,
    split_choice,
)
from colorfast.benchmarks.data.classic import CLASSIC_SETS
from colorfast.benchmarks.data.clevr.reader import SPLITS
from colorfast.benchmarks.data.gqa.crop_store import open_store
from colorfast.benchmarks.scenarios.labelled.info import choose_protocol, prepare_images
from colorfast.errors import UserError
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

    An official data set becomes the default of later commands. `settings` name the columns of your own images, or
    describe CLEVR's features, which are extracted on `device`.
    """
    if protocol := choose_protocol(data, name, settings or {}):
        return {protocol: prepare_images(protocol, data, settings or {}, progress)}
    if question_files := other_json_files(data, list(DATA_SETS)):
        raise UserError(
            f"{question_files[0]} is no part of GQA, CLEVR or CoGenT, so it cannot become a default. "
            "To test on a CLEVR question file, give it to `run` as one more --data."
        )
    choices = split_choice(data, choose_data_sets(data, name))
    found = {data_set: find_data(choice or data, [data_set]) for data_set, choice in choices.items()}
    if found.keys() <= {"gqa", *CLASSIC_SETS}:
        resolve([], settings or {})
    prepared = {}
    # GQA comes last, so that a bad setting of the features is refused before any work.
    for data_set in sorted(found, key=lambda data_set: data_set == "gqa"):
        if data_set == "gqa":
            with found[data_set].source(progress=progress) as source:
                store = open_store(source, progress=progress)
            about, folders = found[data_set].describe(store.fingerprint), [store.folder]
        elif data_set in CLASSIC_SETS:
            from colorfast.benchmarks.scenarios.classic.store import describe_images, open_images  # it loads torch

            images, folder = open_images(found[data_set], progress=progress)
            about, folders = describe_images(found[data_set], images), [folder]
        else:
            fingerprint, folders = _prepare_features(data_set, found[data_set], settings or {}, device, progress)
            about = found[data_set].describe(fingerprint)
        if as_list(data):
            register(data_set, found[data_set].paths or [])
        prepared[data_set] = about | {"stores": list(map(str, folders))}
    return {data_set: prepared[data_set] for data_set in found}


def _prepare_features(
    name: str, data: Data, settings: Mapping[str, object], device: str, progress: bool
) -> tuple[str, list[Path]]:
    # These load torch and Avalanche, which would take longer than preparing a sample of GQA.
    from colorfast import runtime
    from colorfast.benchmarks.scenarios.clevr.inputs import FeatureSettings
    from colorfast.benchmarks.scenarios.clevr.scenarios import Clevr
    from colorfast.benchmarks.scenarios.clevr.table import QuestionTable
    from colorfast.hardware import choose_device

    features = build(FeatureSettings, resolve([FeatureSettings], settings, Clevr.defaults_on(data)))
    chosen_device = choose_device(device)
    with data.source(progress=progress) as source, runtime.fast_and_repeatable(chosen_device):
        table = QuestionTable(source, SPLITS[name], progress=progress)
        stores = features.features(source, table, chosen_device, progress)
    return table.fingerprint(), [maps.folder for maps in stores]
