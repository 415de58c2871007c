"""Which data a command uses: what it names, else what was registered, else the built-in world."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from filelock import FileLock

from colorfast.benchmarks.data import gqa_world
from colorfast.benchmarks.data.crop_store import STANDARD_SIDE, CropStore, open_store
from colorfast.benchmarks.data.source import Source
from colorfast.errors import UserError
from colorfast.storage import atomic_file, build_once, home

BUILTIN = "builtin"
DataChoice = str | PathLike[str] | Sequence[str | PathLike[str]] | None


@dataclass(frozen=True)
class Data:
    """A data set that has been found, but not yet read."""

    name: str  # "builtin" or "gqa"
    paths: list[Path]

    def store(self, image_size: int = STANDARD_SIDE, *, progress: bool = True) -> CropStore:
        with Source(self.paths) as source:
            return open_store(source, image_size, progress=progress)

    def describe(self, store: CropStore) -> dict[str, str]:
        """What a record says about its data."""
        origin = ", ".join(map(str, self.paths))
        if self.name == BUILTIN:
            origin = "generated world, not real GQA"
        return {"name": self.name, "fingerprint": store.fingerprint, "origin": origin}


def find_data(choice: DataChoice = None) -> Data:
    named = _as_list(choice) or _registered()
    if named in ([], [BUILTIN]):
        world = home() / "worlds" / f"gqa-v{gqa_world.VERSION}"
        return Data(BUILTIN, [build_once(world, gqa_world.write_world)])
    if "" in named:  # an unset shell variable, which would otherwise mean the current folder
        raise UserError("The data path is empty. Name a folder, the zips, or 'builtin'.")
    paths = [Path(path).expanduser().resolve() for path in named]
    with Source(paths) as source:
        return Data(BUILTIN if gqa_world.MARKER in source else "gqa", paths)


def prepare_data(data: DataChoice = None, *, progress: bool = True) -> dict[str, str]:
    """Decode `data` into its store. Data that is named becomes the default of later commands."""
    found = find_data(data)
    store = found.store(progress=progress)
    if named := _as_list(data):
        paths = [] if named == [BUILTIN] else [str(path) for path in found.paths]
        with FileLock(home() / "registry.lock"), atomic_file(_registry()) as file:
            file.write(json.dumps({"gqa": paths}).encode())
    return found.describe(store) | {"store": str(store.folder)}


def _as_list(choice: DataChoice) -> list[str | PathLike[str]]:
    return [choice] if isinstance(choice, str | PathLike) else list(choice or ())


def _registry() -> Path:
    return home() / "registry.json"


def _registered() -> list[str]:
    if not _registry().exists():
        return []
    cure = "Register it again with `data prepare --data PATH`, or go back with `data prepare --data builtin`."
    try:
        paths: list[str] = json.loads(_registry().read_bytes())["gqa"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"The list of registered data, {_registry()}, is damaged. {cure}") from None
    for path in paths:
        if not Path(path).exists():
            raise UserError(f"The registered data at {path} is gone. {cure}")
    return paths
