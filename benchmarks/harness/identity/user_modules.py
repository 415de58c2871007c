"""Importing the user's files for one run alone, so that no earlier import, and no other run's, can stand in."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from colorfast.benchmarks.harness.identity.libraries import NUMERICAL_LIBRARIES, is_installed, is_library
from colorfast.errors import UserError, blaming_user_code


class UserModules(SourceLoader):
    """The modules of one run. They are in `sys.modules` only inside `active`.

    `sources` holds the text of files by path, and `paths` the file of each module, as another process found them.
    With `keep_imported`, modules that the caller has imported are used as they are, since its objects refer to them.
    """

    def __init__(
        self,
        sources: Mapping[str, bytes] | None = None,
        paths: Mapping[str, str] | None = None,
        *,
        keep_imported: bool = False,
    ) -> None:
        self.sources = dict(sources or {})
        self.paths = dict(paths or {})
        self.keep_imported = keep_imported
        self.folders: list[Path] = []
        self._modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        self._is_active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        search_path = list(sys.path)
        self._is_active = True
        sys.meta_path.insert(0, self)
        for folder in self.folders:
            self._search_first(folder)
        self._hide(
            [
                name
                for name in (self._modules if self.keep_imported else self._modules | self.paths)
                if name in sys.modules
            ]
        )
        sys.modules.update(self._modules)
        try:
            with blaming_user_code(self.sources):
                yield
        finally:
            self._is_active = False
            sys.meta_path.remove(self)
            self._modules = {name: sys.modules.pop(name) for name in list(sys.modules) if self._is_ours(name)}
            sys.modules.update(self._hidden)
            self._hidden.clear()
            # A file may have added a folder of its own, which its functions need later.
            self.folders = [Path(entry) for entry in reversed(sys.path) if entry not in search_path] + self.folders
            self.folders = list(dict.fromkeys(self.folders))
            sys.path[:] = search_path

    def import_file(self, path: Path) -> ModuleType:
        """The file may import its neighbours, as a script does."""
        self.add_folder(path.parent)
        for module in map(sys.modules.get, [*self.paths, path.stem]):
            if module and getattr(module, "__file__", None) == str(path):
                return module
        name = re.sub(r"\W", "_", path.stem)
        while name in sys.modules or name in sys.stdlib_module_names or self.paths.get(name, str(path)) != str(path):
            name += "_"
        self.paths[name] = str(path)
        spec = spec_from_loader(name, self)
        assert spec
        module = sys.modules[name] = module_from_spec(spec)
        self.exec_module(module)
        return module

    def import_module(self, name: str) -> ModuleType:
        if name.partition(".")[0] not in (*NUMERICAL_LIBRARIES, "colorfast"):
            self.add_folder(Path.cwd())
        return import_module(name)

    def add_folder(self, folder: Path) -> None:
        if folder not in self.folders:
            self.folders.append(folder)
            self._search_first(folder)

    def check_unambiguous(self, name: str) -> None:
        """Python has one module of each name, so two folders in one run cannot each have their own."""
        specs = (PathFinder.find_spec(name, [str(folder)]) for folder in self.folders)
        files = sorted({spec.origin for spec in specs if spec and spec.origin})
        if len(files) > 1 and len({Path(file).read_bytes() for file in files}) > 1:
            raise UserError(f"This run imports {name}, which could be {' or '.join(files)}. Rename one of them.")

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package in (*NUMERICAL_LIBRARIES, "colorfast") or package in sys.stdlib_module_names:
            return None
        if name not in self.paths:
            spec = PathFinder.find_spec(name, path)
            if not spec or not isinstance(spec.loader, SourceFileLoader) or is_installed(spec.loader.path):
                if spec is None and any(known.startswith(f"{name}.") for known in self.paths):
                    return ModuleSpec(name, None, is_package=True)  # a folder that this machine does not have
                return None
            self.paths[name] = str(Path(spec.loader.path).resolve())
        return spec_from_loader(name, self)

    def get_filename(self, name: str) -> str:
        return self.paths[name]

    def get_data(self, path: str) -> bytes:
        """Always from the source: cached bytecode misses an edit made within a second of the last one."""
        if path not in self.sources:
            self.sources[path] = Path(path).read_bytes()
        return self.sources[path]

    def _is_ours(self, name: str) -> bool:
        if name in self.paths:
            return getattr(sys.modules[name], "__loader__", None) is self
        is_folder = any(known.startswith(f"{name}.") for known in self.paths)
        return is_folder and not getattr(sys.modules[name], "__file__", None)

    def _search_first(self, folder: Path) -> None:
        """Hide the modules that were imported earlier under the names of this folder's files."""
        sys.path.insert(0, str(folder))
        invalidate_caches()
        names = {entry.stem for entry in folder.iterdir()} if folder.is_dir() else set()
        namesakes = [name for name in sys.modules if name.partition(".")[0] in names and name != "__main__"]
        namesakes = [name for name in namesakes if not is_library(name) and not self._is_ours(name)]
        self._hide([name for name in namesakes if not (self.keep_imported and _is_in(sys.modules[name], folder))])

    def _hide(self, names: list[str]) -> None:
        for name in names:
            self._hidden.setdefault(name, sys.modules.pop(name))


def _is_in(module: ModuleType, folder: Path) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return Path(place).resolve().is_relative_to(folder)
