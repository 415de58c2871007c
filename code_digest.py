"""Digests of colorfast's own code, so that nothing made by other code is reused.

A digest covers a module's syntax tree, without comments and docstrings, as it was when the module was imported.
"""

import ast
import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

# These only show results or name errors, so editing them changes no result.
_PRESENTATION = (
    "colorfast.cli",
    "colorfast.code_digest",
    "colorfast.errors",
    "colorfast.home",
    "colorfast.progress",
    "colorfast.reports",
)
# Unparsed code has one statement a line. Walking its tree for imports would nearly double the time.
_IMPORT = re.compile(r"(?m)^ *from (colorfast(?:\.\w+)*) import (.+)")
_imported_source: dict[str, bytes] = {}


class SourceKeeper:
    """An import hook that keeps each module's source. A file may be edited while the code that it held still runs."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("colorfast.") else None
        if spec and spec.origin:
            _imported_source[name] = Path(spec.origin).read_bytes()
        return spec


def code_digest(*modules: str) -> str:
    """One digest of these modules and of all that they import from colorfast."""
    return text_digest(repr(module_digests(*modules)))


def module_digests(*modules: str) -> dict[str, str]:
    """The same, as a digest for each module, by its file's name."""
    digests: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        file_name = f"{name.replace('.', '/')}.py"
        if file_name in digests or name.startswith(_PRESENTATION) or _is_package(name):
            continue
        if name in _imported_source:  # a file that a user has dropped into the package is not
            digests[file_name], imports = _read(_imported_source[name])
            waiting += [_defining_module(module, item) for module, item in imports]
    return dict(sorted(digests.items()))


def source_digest(source: bytes) -> str:
    return _read(source)[0]


def parse_without_docstrings(source: bytes) -> ast.Module:
    return ast.parse(source, optimize=2)


def text_digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@cache
def _read(source: bytes) -> tuple[str, list[tuple[str, str]]]:
    """The digest, and (module, name) for each `from colorfast... import name`."""
    text = ast.unparse(parse_without_docstrings(source))
    imports = [(module, name.split()[0]) for module, names in _IMPORT.findall(text) for name in names.split(",")]
    return text_digest(text), imports


def _defining_module(module: str, name: str) -> str:
    """Our packages only pass names on. Following one name keeps each strategy out of every other's digest."""
    if module.startswith(_PRESENTATION) or not _is_package(module):
        return module
    if module in _imported_source:
        for origin, item in _read(_imported_source[module])[1]:
            if item == name:
                return _defining_module(origin, name)
    return f"{module}.{name}" if find_spec(f"{module}.{name}") else module


def _is_package(name: str) -> bool:
    return hasattr(import_module(name), "__path__")
