"""What a data set holds, and how its protocol divides it. Only MNIST and CIFAR need torch for that."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from colorfast.benchmarks.data.catalog import (
    DATA_SETS,
    Data,
    DataChoice,
    as_list,
    choose_data_sets,
    find_data,
    other_json_files,
    split_choice,
)
from colorfast.benchmarks.data.classic import CLASSIC_SETS
from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr.programs import ANSWERS
from colorfast.benchmarks.data.gqa.crop_store import open_store
from colorfast.benchmarks.data.source import Source
from colorfast.benchmarks.scenarios.clevr.table import (
    PAIR_NOVELTY,
    UNKNOWN_WORD,
    FirstPhaseSplit,
    QuestionTable,
    TransferSplit,
)
from colorfast.benchmarks.scenarios.gqa.split import SplitSettings, split_boxes
from colorfast.benchmarks.scenarios.labelled.info import choose_protocol, images_info, pair_lists, split_sizes, tally
from colorfast.settings import build, resolve

_SPLIT_SETTINGS: dict[str, type] = {"gqa": SplitSettings, "clevr": FirstPhaseSplit, "cogent": TransferSplit}


def data_info(
    data: DataChoice = None,
    *,
    name: str | None = None,
    settings: Mapping[str, object] | None = None,
    progress: bool = True,
) -> dict[str, dict[str, Any]]:
    """Counts for each data set in `data`, or for the one called `name`. CLEVR question files can be given alone.

    For your own images, `name` is `attributes` or `classes`. Without it, the settings and the columns decide.
    """
    paths = [Path(path).expanduser() for path in as_list(data)]
    if paths and name is None and all(path.suffix.lower() == ".json" for path in paths):
        resolve([], settings or {})
        return {str(path): _question_file_info(path) for path in paths}

    if protocol := choose_protocol(data, name, settings or {}):
        return {protocol: images_info(protocol, data, settings or {}, progress)}

    names = choose_data_sets(data, name)
    split_settings = _build_split_settings([name for name in names if name not in CLASSIC_SETS], settings or {})
    counts = {}
    for data_set, choice in split_choice(data, names).items():
        if data_set in CLASSIC_SETS:
            from colorfast.benchmarks.scenarios.classic.store import classic_info  # it loads torchvision

            counts[data_set] = classic_info(find_data(choice or data, [data_set]), progress)
            continue
        count = _gqa_info if data_set == "gqa" else _clevr_info
        counts[data_set] = count(find_data(choice or data, [data_set]), split_settings[data_set], progress)
    for path in other_json_files(paths, list(DATA_SETS)):
        counts[str(path)] = _question_file_info(Path(path))
    return counts


def _build_split_settings(names: Sequence[str], given: Mapping[str, object]) -> dict[str, Any]:
    """Each data set takes the settings that it has. One that none of them has is an error."""
    if not names:
        resolve([], given)
    known = {name: {field.name for field in fields(_SPLIT_SETTINGS[name])} for name in names}
    unknown = given.keys() - set().union(*known.values())
    built: dict[str, Any] = {}
    for name in names:
        values = {key: value for key, value in given.items() if key in known[name] | unknown}
        built[name] = build(_SPLIT_SETTINGS[name], resolve([_SPLIT_SETTINGS[name]], values))
    return built


def _gqa_info(data: Data, settings: SplitSettings, progress: bool) -> dict[str, Any]:
    """Every box of the scene graphs is in one of `sizes`, `dropped` and `unused`."""
    with data.source(progress=progress) as source:
        store = open_store(source, progress=progress)
    labelled = store.labelled_images()
    split = split_boxes(store.boxes, settings)
    images = {"with a coloured box": int(store.boxes["image"].nunique())}
    if store.unclear_images:
        images["read as stored, in spite of an EXIF tag"] = len(store.unclear_images)
    return {
        "data": data.describe(store.fingerprint),
        "images": images,
        **split_sizes(labelled, split),
        **pair_lists(labelled, split, "colours"),
    }


def _clevr_info(data: Data, settings: FirstPhaseSplit, progress: bool) -> dict[str, Any]:
    with data.source(progress=progress) as source:
        table = QuestionTable(source, clevr.SPLITS[data.sets[0]], progress=progress)
    sets = dict(zip(("first phase", "validation"), settings.first_phase(table), strict=True))
    if isinstance(settings, TransferSplit):
        sets["second phase"], tested = settings.second_phase(table, validating=False)
        sets |= {"a": table.rows["valA"], "b": tested}
    else:
        sets["clevr"] = table.rows["val"]
    novelty = table.pair_novelty(sets["first phase"])
    return {
        "data": data.describe(table.fingerprint()),
        "images": {store.split: len(store.images) for store in table.stores},
        "sizes": {name: len(rows) for name, rows in sets.items()},
        "pairs": {
            f"{name}, {kind}": count
            for name, rows in sets.items()
            for kind, count in tally(novelty[rows], PAIR_NOVELTY).items()
        },
        "unknown_words": {
            split: int((table.words[rows] == UNKNOWN_WORD).any(axis=1).sum()) for split, rows in table.rows.items()
        },
        "question_types": tally(table.kind, clevr.QUESTION_TYPES),
        "answers": tally(table.answer, ANSWERS),
    }


def _question_file_info(path: Path) -> dict[str, Any]:
    with Source([path]) as source:
        fields = [(item.image, item.kind, item.answer) for item in clevr.read_questions(source, path.name, {})]
    images, kinds, answers = zip(*fields, strict=True)
    return {
        "images": {"asked about": len(set(images))},
        "sizes": {"questions": len(fields)},
        "question_types": tally(np.array(kinds), clevr.QUESTION_TYPES),
        "answers": tally(np.array(answers), ANSWERS),
    }
