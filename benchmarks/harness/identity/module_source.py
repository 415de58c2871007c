"""Digests of the user's files. They cover what importing a file does, which the loaded functions do not show."""

import ast
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType, ModuleType

import psutil

from colorfast.benchmarks.harness.identity.bytecode import code_digest, nested_code
from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.code_digest import parse_without_docstrings, text_digest
from colorfast.errors import UserError

_PROCESS_START = psutil.Process().create_time() - 1  # the kernel gives it to the second
_MAIN_GUARD = "__name__ == '__main__'"
_Definition = ast.FunctionDef | ast.ClassDef
# For a module that the caller imported: its spec, which a reload replaces, and its statements when first seen.
_first_seen: dict[str, tuple[object, list[str]]] = {}


def source_file(module: ModuleType | None) -> str | None:
    """None for a script or a notebook. Their statements start runs, so only the code that a run reaches counts."""
    file = getattr(module, "__file__", None) or ""
    return file if module and module.__spec__ and module.__name__ != "__main__" and file.endswith(".py") else None


def source_digests(
    reached: Iterable[ModuleType],
    functions: Collection[FunctionType],
    reached_names: Collection[str],
    user_modules: UserModules,
    is_users: Callable[[str], bool],
) -> dict[ModuleType, str]:
    """For the modules `reached`, and those of the user's that they import.

    A function or class that the run does not reach is left out, so two strategies in one file do not share a digest.
    """
    statements: dict[ModuleType, list[ast.stmt]] = {}
    waiting = list(reached)
    while waiting:
        module = waiting.pop()
        if module in statements or not source_file(module):
            continue
        body = _parse(module, functions, user_modules).body
        statements[module] = [node for node in body if not _is_main_block(node)]
        for name in _imported_names(statements[module], module):
            if name in sys.modules and is_users(name):
                user_modules.check_unambiguous(name.partition(".")[0])
                waiting.append(sys.modules[name])

    everything = [node for body in statements.values() for node in body]
    kept: set[ast.stmt] = set()
    names = set(reached_names)
    while added := [node for node in everything if node not in kept and _is_needed(node, names)]:
        kept.update(added)
        names.update(name for node in added for name in _names_in(node))
    return {
        module: text_digest("\n".join(ast.unparse(node) for node in body if node in kept))
        for module, body in statements.items()
    }


def _parse(module: ModuleType, functions: Collection[FunctionType], user_modules: UserModules) -> ast.Module:
    file = str(module.__file__)
    if module.__loader__ is user_modules:
        return parse_without_docstrings(user_modules.sources[file])
    stale = UserError(
        f"{file} has changed since it was imported, so the old code would run. Import it again with "
        "importlib.reload, restart Python, or name your class as text, as in 'file.py:Class'."
    )
    try:
        source = user_modules.get_data(file)
        tree = parse_without_docstrings(source)
    except FileNotFoundError, SyntaxError:
        raise stale from None
    user_modules.paths[module.__name__] = file

    others = [ast.unparse(node) for node in tree.body if not isinstance(node, _Definition) and not _is_main_block(node)]
    spec, first_others = _first_seen.get(file, (None, []))
    if spec is not module.__spec__:
        _first_seen[file] = (module.__spec__, others)
    elif others != first_others:
        raise stale
    if Path(file).stat().st_ctime > _PROCESS_START:
        written = set(map(code_digest, nested_code(compile(source, file, "exec", dont_inherit=True))))
        loaded = [function.__code__ for function in functions if function.__code__.co_filename == file]
        is_rewritten = "@py_builtins" in vars(module)  # by pytest, for its assertions
        if not is_rewritten and not written.issuperset(map(code_digest, loaded)):
            raise stale
    return tree


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == _MAIN_GUARD


def _is_needed(node: ast.stmt, names: Collection[str]) -> bool:
    if not isinstance(node, _Definition):
        return True
    # A decorator may register it somewhere, as timm's `register_model` does.
    return node.name in names or any("dataclass" not in ast.unparse(decorator) for decorator in node.decorator_list)


def _names_in(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                yield name


def _imported_names(body: list[ast.stmt], module: ModuleType) -> Iterator[str]:
    """What importing the module imports. Imports inside functions are followed with the functions."""
    for node in (node for statement in body if not isinstance(statement, _Definition) for node in ast.walk(statement)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
        for name in names:
            yield from with_packages(name)


def with_packages(name: str) -> list[str]:
    """a.b.c gives a, a.b and a.b.c."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
