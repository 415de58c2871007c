"""From a strategy as typed to its classes: a name, file.py:Class, package.module:Class, or several joined by +."""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from avalanche.core import BasePlugin

import colorfast.strategies
from colorfast.errors import UserError, blaming_strategy, unknown_name
from colorfast.strategies import STRATEGIES

ENTRY_POINTS = "colorfast.strategies"
PACKAGE_FOLDER = Path(colorfast.strategies.__file__).resolve().parent
_NOT_STRATEGIES = {"__init__", "base", "memory", "optimizer", "trainer"}

Loader = Callable[[], Any]


class Found(NamedTuple):
    name: str  # as runs and reports show it
    spec: str | None  # as a command would give it; None for a class with no file
    kind: type


def find_strategies(text: str) -> list[Found]:
    return [_find(spec.strip()) for spec in _split(text)]


def found_class(kind: Any) -> Found:
    """A class that was passed from Python."""
    _check_is_plugin(kind, repr(kind))
    for name, own in STRATEGIES.items():
        if own is kind:
            return Found(name, name, kind)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    spec = f"{file}:{kind.__qualname__}" if file and "<" not in file + kind.__qualname__ else None
    return Found(kind.__name__, spec, kind)


def strategy_names() -> dict[str, dict[str, Loader]]:
    """For each name, where it is defined and how to load it. No user's file is run for this."""
    names: dict[str, dict[str, Loader]] = {name: {"colorfast": partial(STRATEGIES.get, name)} for name in STRATEGIES}
    for folder in dict.fromkeys([PACKAGE_FOLDER, Path("strategies").resolve()]):
        is_ours = (folder / "core").exists() and (folder.parent / "cli.py").exists()
        for path in sorted(folder.glob("[!._]*.py")):
            if not is_ours or path.stem not in _NOT_STRATEGIES | STRATEGIES.keys():
                for name, class_name in _dropped_classes(path):
                    names.setdefault(name, {})[str(path)] = partial(_from_file, path, class_name)
    for point in entry_points(group=ENTRY_POINTS):
        names.setdefault(point.name, {})[point.value] = point.load
    return names


def _split(text: str) -> Iterator[str]:
    """A + inside the path of a file that exists is part of that path."""
    pieces = text.split("+")
    while pieces:
        joined = {end: "+".join(pieces[:end]) for end in range(2, len(pieces) + 1)}
        end = next((end for end, own in joined.items() if _path(re.sub(r":[\w.]+$", "", own)).is_file()), 1)
        yield "+".join(pieces[:end])
        del pieces[:end]


def _find(spec: str) -> Found:
    place, _, class_name = spec.rpartition(":")
    if spec.endswith(".py"):
        place, class_name = spec, ""
    if place.endswith(".py"):
        kind = _from_file(_path(place), class_name)
        name, spec = kind.__name__, f"{place}:{kind.__name__}"
    elif place:
        kind, name = _from_module(place, class_name), class_name
    else:
        names = strategy_names()
        if spec not in names:
            cure = f"Choose from: {', '.join(sorted(names))}; or give your own as file.py:Class."
            raise unknown_name("strategy", spec, names, cure)
        if len(places := names[spec]) > 1:
            raise UserError(
                f"The strategy {spec!r} is defined more than once: in {' and in '.join(places)}. "
                "Rename yours, or give it as file.py:Class."
            )
        kind, name = next(iter(places.values()))(), spec
    _check_is_plugin(kind, spec)
    return Found(name, spec, kind)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _dropped_classes(path: Path) -> list[tuple[str, str]]:
    """(name, class) for what looks like a strategy in the file. A lone one also goes by the file's name."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError, ValueError:
        return [(path.stem, "")]  # naming it shows the error
    known = ["Strategy", "Plugin", *(kind.__name__ for kind in STRATEGIES.values())]
    classes = []
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            has_hook = any(getattr(item, "name", "").startswith(("before_", "after_")) for item in node.body)
            if has_hook or any(ast.unparse(base).partition("[")[0].endswith(tuple(known)) for base in node.bases):
                known.append(node.name)
                classes += [] if node.name.startswith("_") else [node.name]
    return [(name.lower(), name) for name in classes] + [(path.stem, name) for name in classes if len(classes) == 1]


def _from_file(path: Path, class_name: str) -> Any:
    if not path.is_file():
        raise UserError(f"The strategy's file {path} does not exist. Give its path from the current folder.")
    path, source = path.resolve(), path.read_bytes()
    # Named by content and run from the source, so that neither an earlier import nor bytecode can be stale.
    name = f"strategy_{re.sub(r'[^A-Za-z0-9]', '_', path.stem)}_{sha256(bytes(path) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        if path.parent == PACKAGE_FOLDER:
            module.__package__ = colorfast.strategies.__name__
        else:
            _search_first(path.parent)  # it may import its neighbours, as a script does
        try:
            with blaming_strategy([str(path)]):
                exec(compile(decode_source(source), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return _class_of(sys.modules[name], class_name, str(path))


def _from_module(name: str, class_name: str) -> Any:
    if not name.startswith(("avalanche.", "colorfast.")):
        _search_first(Path.cwd())
    parts = name.split(".")
    for depth in range(1, len(parts) + 1):
        spec = None
        with suppress(ValueError):
            parent_is_package = depth == 1 or hasattr(import_module(".".join(parts[: depth - 1])), "__path__")
            spec = find_spec(".".join(parts[:depth])) if parent_is_package and parts[depth - 1] else None
        if spec is None:
            raise UserError(f"There is no module {name!r}. Install it, or give the strategy as file.py:Class.")
    with blaming_strategy([str(spec and spec.origin)]):
        return _class_of(import_module(name), class_name, name)


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    invalidate_caches()


def _class_of(module: ModuleType, class_name: str, place: str) -> Any:
    plugins = [name for name, item in vars(module).items() if isinstance(item, type) and issubclass(item, BasePlugin)]
    own = [name for name in plugins if getattr(module, name).__module__ == module.__name__]
    if not class_name and len(own) == 1:
        return getattr(module, own[0])
    try:
        return reduce(getattr, class_name.split("."), module)
    except AttributeError:
        choices: Sequence[str] = own or plugins
        cure = f"Name one of these, as in {place}:Class: {', '.join(choices)}." if choices else "It has no strategy."
        raise unknown_name(f"class in {place}:", class_name, choices, cure) from None


def _check_is_plugin(kind: Any, spec: str) -> None:
    if not isinstance(kind, type) or not issubclass(kind, BasePlugin):
        raise UserError(
            f"{spec} is not a strategy. Give a class derived from colorfast.strategies.Strategy or from "
            "Avalanche's SupervisedPlugin."
        )
