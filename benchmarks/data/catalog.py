"""Which data a command uses: what it names, else what was registered, else the built-in world."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from colorfast.benchmarks.data.clevr import reader as clevr
from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa import reader as gqa
from colorfast.benchmarks.data.gqa import world as gqa_world
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError, unknown_name
from colorfast.storage import atomic_file, build_once, home

BUILTIN = "builtin"
DataChoice = str | PathLike[str] | Sequence[str | PathLike[str]] | None


@dataclass(frozen=True)
class DataSet:
    title: str
    files: Sequence[str]  # the annotation files that it cannot do without
    archives: str
    marker: str  # a file that only its built-in world has
    world_version: int


def _clevr(name: str, title: str, archive: str) -> DataSet:
    files = [clevr.question_file(split) for split in clevr.SPLITS[name]]
    return DataSet(title, files, archive, clevr_world.MARKER, clevr_world.VERSION)


DATA_SETS = {
    "gqa": DataSet(
        "GQA", list(gqa.GRAPH_FILES.values()), "sceneGraphs.zip and images.zip", gqa_world.MARKER, gqa_world.VERSION
    ),
    "clevr": _clevr("clevr", "CLEVR", "CLEVR_v1.0.zip"),
    "cogent": _clevr("cogent", "CLEVR-CoGenT", "CLEVR_CoGenT_v1.0.zip"),
}


@dataclass(frozen=True)
class Data:
    """Data sets that have been found, but not yet read."""

    sets: tuple[str, ...]
    is_builtin: bool
    paths: list[Path] | None  # None for the built-in worlds in their own place

    @property
    def name(self) -> str:
        return BUILTIN if self.is_builtin else "+".join(self.sets)

    def source(self, *, progress: bool = True) -> Source:
        """The files. A built-in world is drawn on first use."""
        return Source(self.paths or [_world(name, progress) for name in self.sets])

    def describe(self, fingerprint: str, is_full: bool | None = None) -> dict[str, Any]:
        """What a record says about its data. `is_full` is whether it has the size of the official release."""
        paths = [BUILTIN] if self.paths is None else [str(path) for path in self.paths]
        titles = " or ".join(DATA_SETS[name].title for name in self.sets)
        origin = f"generated world, not real {titles}" if self.is_builtin else ", ".join(paths)
        described: dict[str, Any] = {"name": self.name, "fingerprint": fingerprint, "origin": origin, "paths": paths}
        return described if is_full is None else described | {"is_full": is_full and not self.is_builtin}


def find_data(choice: DataChoice, needed: Sequence[str], optional: Sequence[str] = ()) -> Data:
    """The data sets `needed`, and those of `optional` that lie with them."""
    named = as_list(choice)
    if not named and any(map(_registry().get, needed)):
        named = [path for name in (*needed, *optional) for path in _registered(name)]
    if named in ([], [BUILTIN]):
        return Data((*needed, *optional), is_builtin=True, paths=None)
    paths = _resolve(named)
    with Source(paths) as source:
        sets = (*needed, *(name for name in optional if _has_part_of(source, name)))
        for data_set in map(DATA_SETS.__getitem__, sets):
            if missing := [name for name in data_set.files if name not in source]:
                raise UserError(
                    f"There is no {missing[0]} in {source}. {data_set.title} is {data_set.archives}, zipped or "
                    "unpacked: name a folder that holds it all, or give --data once for each part."
                )
        return Data(sets, any(DATA_SETS[name].marker in source for name in sets), paths)


def choose_data_sets(choice: DataChoice, name: str | None) -> list[str]:
    """The data sets that a `data` command means: `name`, else those in `choice`, else the registered ones."""
    if name is not None:
        if name not in DATA_SETS:
            raise unknown_name("data set", name, DATA_SETS)
        return [name]
    named = as_list(choice)
    if named in ([], [BUILTIN]):
        return [own for own in DATA_SETS if _registry().get(own)] or ["gqa"]
    with Source(_resolve(named)) as source:
        if found := [own for own in DATA_SETS if _has_part_of(source, own)]:
            return found
        files = " and no ".join(data_set.files[0] for data_set in DATA_SETS.values())
        raise UserError(f"There is no {files} in {source}. Name the folder or the zips of GQA, CLEVR or CoGenT.")


def register(data_set: str, paths: Sequence[Path]) -> None:
    """Make `paths` the default place of a data set. None at all means the built-in world."""
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "registry.lock"), atomic_file(home() / "registry.json") as file:
        file.write(json.dumps(_registry() | {data_set: list(map(str, paths))}).encode())


def as_list(choice: DataChoice) -> list[str | PathLike[str]]:
    return [choice] if isinstance(choice, str | PathLike) else list(choice or ())


def _resolve(named: Sequence[str | PathLike[str]]) -> list[Path]:
    if "" in named:  # an unset shell variable, which would otherwise mean the current folder
        raise UserError("The data path is empty. Name a folder, the zips, or 'builtin'.")
    return list(dict.fromkeys(Path(path).expanduser().resolve() for path in named))


def _has_part_of(source: Source, data_set: str) -> bool:
    return any(name in source for name in DATA_SETS[data_set].files)


def _world(name: str, progress: bool) -> Path:
    write = gqa_world.write_world if name == "gqa" else partial(clevr_world.write_world, name, progress=progress)
    return build_once(home() / "worlds" / f"{name}-v{DATA_SETS[name].world_version}", write)


def _registry() -> dict[str, list[str]]:
    path = home() / "registry.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, list[str]]) if path.exists() else {}
    except msgspec.DecodeError:
        raise UserError(
            f"The list of registered data, {path}, is damaged. Delete it, and run `data prepare --data PATH` again."
        ) from None


def _registered(data_set: str) -> list[str]:
    paths = _registry().get(data_set, [])
    for path in paths:
        if not Path(path).exists():
            raise UserError(
                f"The registered data at {path} is gone. Register it again with `data prepare --data PATH`, "
                "or go back with `data prepare --data builtin`."
            )
    return paths
