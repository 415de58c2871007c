"""A digest of a strategy's code, so that editing it makes a new run."""

import ast
import inspect
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from avalanche.core import BasePlugin

import colorfast.strategies

_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
_SCALARS = (type(None), type(...), bool, int, float, complex, str, bytes, Path)


def source_modules(kind: type) -> list[ModuleType]:
    """The modules that define `kind` and its bases, and those of the user's that they import, in a fixed order."""
    found = [sys.modules[base.__module__] for base in kind.__mro__ if base.__module__ != BasePlugin.__module__]
    found = [module for module in dict.fromkeys(found) if module.__name__ not in sys.stdlib_module_names]
    for module in found:  # the list grows as it is read
        if _is_own(module) and _file(module):
            imported = map(_imported, _imported_names(module))
            found += [other for other in dict.fromkeys(imported) if other and other not in found and _is_own(other)]
    return found


def source_digest(kind: type) -> str:
    """Covers the files, and for a user's class the code as loaded: a notebook has no file, or an outdated import."""
    digest = sha256(kind.__qualname__.encode())
    modules = source_modules(kind)
    for path in filter(None, map(_file, modules)):
        digest.update(decode_source(path.read_bytes()).encode())
    users = {module.__name__ for module in modules if not module.__name__.startswith(("avalanche.", "colorfast."))}
    digest.update(code_digest(kind, users).encode())
    return digest.hexdigest()


def code_digest(kind: type, users: Collection[str]) -> str:
    """Of the class as it is in memory, and of what it reads from the modules named `users`."""
    return sha256("\0".join(_describe(kind, users, set())).encode(errors="backslashreplace")).hexdigest()


def _file(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None


def _is_own(module: ModuleType) -> bool:
    return module.__name__.startswith(f"{colorfast.strategies.__name__}.") or is_users_module(module)


def is_users_module(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] != "colorfast" and _is_users_file(_file(module))


def _is_users_file(path: Path | None) -> bool:
    return path is not None and path.is_file() and not any(map(path.is_relative_to, _LIBRARIES))


def _imported(name: str) -> ModuleType | None:
    """A module of the user's is imported now, if a function would do so only later."""
    package = name.partition(".")[0]
    if name not in sys.modules and package != "colorfast":
        with suppress(ImportError, ValueError):
            if (spec := find_spec(package)) and _is_users_file(Path(spec.origin or "")):
                import_module(name)
    return sys.modules.get(name)


def _imported_names(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _describe(item: Any, users: Collection[str], met: set[int]) -> Iterator[str]:
    """`item` in words that do not depend on the process, following the globals that the user's functions read."""
    if isinstance(item, staticmethod | classmethod | property):
        item = item.fget if isinstance(item, property) else item.__func__
    if isinstance(item, _SCALARS):
        yield repr(item)
    elif isinstance(item, torch.Tensor | np.ndarray):
        yield repr(item.tolist())
    elif isinstance(item, set | frozenset):
        yield from sorted("".join(_describe(member, users, met)) for member in item)
    elif isinstance(item, CodeType):
        yield from (item.co_code.hex(), *item.co_names, *_describe(item.co_consts, users, met))
    elif id(item) in met:
        return
    elif isinstance(item, tuple | list | dict):
        met = met if isinstance(item, tuple) else met | {id(item)}
        for member in item.items() if isinstance(item, dict) else item:
            yield from _describe(member, users, met)
    elif isinstance(item, ModuleType) and item.__name__ in users:
        yield from _describe(_public(vars(item)), users, met | {id(item)})
    elif isinstance(item, type) and item.__module__ in users:
        yield from _describe((item.__bases__, _public(vars(item))), users, met | {id(item)})
    elif isinstance(item := inspect.unwrap(item), FunctionType) and item.__module__ in users:
        read = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        closure = [cell.cell_contents for cell in item.__closure__ or ()]
        parts = (item.__code__, item.__defaults__, item.__kwdefaults__, read, closure)
        yield from _describe(parts, users, met | {id(item)})
    else:
        yield getattr(item, "__qualname__", type(item).__qualname__)


def _names(code: CodeType) -> list[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return sorted(set(code.co_names).union(*nested))


def _public(attributes: Any) -> dict[str, Any]:
    """Without what Python and dataclasses add, which holds line numbers and file names."""
    written = ("__init__", "__post_init__", "__call__")
    return {name: value for name, value in attributes.items() if not name.startswith("__") or name in written}
