"""Which data a command uses: what it names, else what was registered, else the built-in world."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from colorfast.benchmarks.data.classic import CLASSIC_SETS
from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.data.gqa import world as gqa_world
from colorfast.benchmarks.data.images import DECODER
from colorfast.benchmarks.data.source import Source, unreadable
from colorfast.code_digest import code_digest, text_digest
from colorfast.errors import UserError, unknown_name
from colorfast.storage import atomic_file, build_once, exists, home, locked

BUILTIN = "builtin"
DataChoice = str | PathLike[str] | Sequence[str | PathLike[str]] | None


@dataclass(frozen=True)
class DataSet:
    title: str
    files: Sequence[str]  # the annotation files that it cannot do without
    archives: str
    marker: str  # a file that only its built-in world has
    optional_files: Sequence[str] = ()


def _clevr(name: str, title: str, archive: str) -> DataSet:
    files = [clevr.question_file(split) for split in clevr.SPLITS[name]]
    scene_files = [clevr.scene_file(split) for split in clevr.SPLITS[name]]
    return DataSet(title, files, archive, clevr_world.MARKER, scene_files)


DATA_SETS = {
    "gqa": DataSet("GQA", list(gqa.GRAPH_FILES.values()), "sceneGraphs.zip and images.zip", gqa_world.MARKER),
    "clevr": _clevr("clevr", "CLEVR", "CLEVR_v1.0.zip"),
    "cogent": _clevr("cogent", "CLEVR-CoGenT", "CLEVR_CoGenT_v1.0.zip"),
    **{name: DataSet(classic.title, classic.telltale_names, "", "") for name, classic in CLASSIC_SETS.items()},
}


@dataclass(frozen=True)
class Data:
    """Data sets that have been found, but not yet read."""

    sets: tuple[str, ...]
    is_builtin: bool
    paths: list[Path] | None  # None for the built-in worlds in their own place
    # Question files that were named beside CLEVR or CoGenT, by the name of the test set that each becomes.
    extra_test_sets: dict[str, Path] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return BUILTIN if self.is_builtin else "+".join(self.sets)

    def source(self, *, progress: bool = True) -> Source:
        """The files. A built-in world is drawn on first use."""
        return Source(self.paths or [_world(name, progress) for name in self.sets])

    def describe(self, fingerprint: str, is_full: bool | None = None) -> dict[str, Any]:
        """What a record says about its data. `is_full` is whether it has the size of the official release."""
        paths = [BUILTIN] if self.paths is None else [str(path) for path in self.paths]
        extra_paths = [str(path) for path in self.extra_test_sets.values()]
        titles = " or ".join(DATA_SETS[name].title for name in self.sets)
        origin = f"generated world, not real {titles}" if self.is_builtin else ", ".join(paths)
        described: dict[str, Any] = {
            "name": self.name,
            "fingerprint": fingerprint,
            "origin": ", ".join([origin, *extra_paths]),
            "paths": paths + extra_paths,
        }
        if self.extra_test_sets:
            described["extra_test_sets"] = list(self.extra_test_sets)
        if is_full is not None:
            described["is_full"] = is_full and not self.is_builtin
        return described


def find_data(choice: DataChoice, needed: Sequence[str], optional: Sequence[str] = ()) -> Data:
    """The data sets `needed`, and those of `optional` that lie with them."""
    named = as_list(choice)
    if not named and any(map(_registry().get, needed)):
        named = [path for name in (*needed, *optional) for path in _registered(name)]
    if needed[0] in CLASSIC_SETS:
        return _find_classic(named, needed[0])
    question_files = other_json_files(named, [*needed, *optional])
    extra_test_sets = _name_test_sets(resolve_paths(question_files), needed)
    places = [path for path in named if path not in question_files]
    if question_files and not places:
        raise UserError(
            f"{question_files[0]} can only be a further test set. Name the data too, with another --data: "
            "a folder, the zips, or 'builtin'."
        )
    if places in ([], [BUILTIN]):
        return Data((*needed, *optional), is_builtin=True, paths=None, extra_test_sets=extra_test_sets)
    paths = resolve_paths(places)
    with Source(paths) as source:
        sets = (*needed, *(name for name in optional if has_part_of(source, name)))
        for data_set in map(DATA_SETS.__getitem__, sets):
            if missing := [name for name in data_set.files if name not in source]:
                raise source.missing_file_error(
                    f"There is no {missing[0]} in {source}. {data_set.title} is {data_set.archives}, zipped or "
                    "unpacked: name a folder that holds it all, or give --data once for each part."
                )
        return Data(sets, any(DATA_SETS[name].marker in source for name in sets), paths, extra_test_sets)


def _find_classic(named: Sequence[str | PathLike[str]], name: str) -> Data:
    if not named or BUILTIN in named:
        raise UserError(
            f"{DATA_SETS[name].title} is not built in. Fetch it with `colorfast data download {name}`, "
            "or name your copy with --data PATH."
        )
    with Source(paths := resolve_paths(named)):  # which refuses a path that cannot be read
        return Data((name,), is_builtin=False, paths=paths)


def other_json_files(choice: DataChoice, data_sets: Sequence[str]) -> list[str | PathLike[str]]:
    """The JSON files that `choice` names and that are no part of these data sets."""
    parts = {file for name in data_sets for file in (*DATA_SETS[name].files, *DATA_SETS[name].optional_files)}
    return [path for path in as_list(choice) if Path(path).suffix.lower() == ".json" and Path(path).name not in parts]


def split_choice(choice: DataChoice, data_sets: Sequence[str]) -> dict[str, list[str | PathLike[str]]]:
    """For each data set, the paths of `choice` without the JSON files that are no part of it."""
    return {
        name: [path for path in as_list(choice) if path not in other_json_files(choice, [name])] for name in data_sets
    }


def _name_test_sets(question_files: Sequence[Path], needed: Sequence[str]) -> dict[str, Path]:
    """The prefix keeps these names apart from other test sets and metrics, which also use `_` where these use `-`."""
    if question_files and "gqa" in needed:
        raise UserError(
            f"{question_files[0]} is no part of GQA, whose files are {' and '.join(DATA_SETS['gqa'].files)}. "
            "Only the CLEVR scenarios take a further question file. Leave it out, or give it one of those names."
        )
    test_sets: dict[str, Path] = {}
    for path in question_files:
        name = "-".join(["extra", *re.findall(r"[^\W_]+", path.stem.lower())])
        if name in test_sets:
            raise UserError(f"{test_sets[name]} and {path} would both be the test set {name}. Rename one.")
        test_sets[name] = path
    return dict(sorted(test_sets.items()))


def choose_data_sets(choice: DataChoice, name: str | None) -> list[str]:
    """The data sets that a `data` command means: `name`, else those in `choice`, else the registered ones."""
    if name is not None:
        if name not in DATA_SETS:
            raise unknown_name("data set", name, DATA_SETS)
        return [name]
    named = as_list(choice)
    json_files = other_json_files(named, [])
    if not named or [path for path in named if path not in json_files] == [BUILTIN]:
        return [data_set for data_set in DATA_SETS if _registry().get(data_set)] or ["gqa"]
    with Source(resolve_paths(named)) as source:
        if found := [data_set for data_set in DATA_SETS if has_part_of(source, data_set)]:
            return found
        files = " and no ".join(data_set.files[0] for data_set in DATA_SETS.values())
        raise source.missing_file_error(
            f"There is no {files} in {source}. Name the folder or the zips of GQA, CLEVR, CoGenT, MNIST or CIFAR. "
            "Your own images need a table, a folder for each label, or path_pattern."
        )


def register(data_set: str, paths: Sequence[Path]) -> None:
    """Make `paths` the default place of a data set. None at all means the built-in world."""
    home().mkdir(parents=True, exist_ok=True)
    with locked(home() / "registry.lock"), atomic_file(home() / "registry.json") as file:
        file.write(json.dumps(_registry() | {data_set: list(map(str, paths))}).encode())


def as_list(choice: DataChoice) -> list[str | PathLike[str]]:
    return [choice] if isinstance(choice, str | PathLike) else list(choice or ())


def resolve_paths(named: Sequence[str | PathLike[str]]) -> list[Path]:
    if "" in named:  # an unset shell variable, which would otherwise mean the current folder
        raise UserError("The data path is empty. Name a folder, the zips, or 'builtin'.")
    return list(dict.fromkeys(Path(path).expanduser().resolve() for path in named))


def has_part_of(source: Source, data_set: str) -> bool:
    """A cut-off download of CLEVR or CoGenT counts, so that an optional data set is never left out unnoticed."""
    wanted = DATA_SETS[data_set]
    return any(name in source for name in wanted.files) or wanted.archives in [path.name for path in source.broken_zips]


def _world(name: str, progress: bool) -> Path:
    write = gqa_world.write_world if name == "gqa" else partial(clevr_world.write_world, name, progress=progress)
    module = gqa_world if name == "gqa" else clevr_world
    key = text_digest(repr((code_digest(module.__name__), DECODER, np.__version__)))
    return build_once(home() / "worlds" / f"{name}-{key}", write, progress=progress)


def _registry() -> dict[str, list[str]]:
    path = home() / "registry.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, list[str]]) if exists(path) else {}
    except msgspec.DecodeError:
        raise UserError(
            f"The list of registered data, {path}, is damaged. Delete it, and run `data prepare --data PATH` again."
        ) from None


def _registered(data_set: str) -> list[str]:
    paths = _registry().get(data_set, [])
    for path in paths:
        try:
            is_there = exists(path)
        except OSError as error:
            raise unreadable(path, error) from None
        if not is_there:
            raise UserError(
                f"The registered data at {path} is gone. Register it again with `data prepare --data PATH`, "
                "or go back with `data prepare --data builtin`."
            )
    return paths
