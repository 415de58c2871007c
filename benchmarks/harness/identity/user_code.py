"""Everything that a scenario, model or strategy can reach in the user's code, with a digest of each piece."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from colorfast.benchmarks.harness.identity import bytecode
from colorfast.benchmarks.harness.identity.libraries import (
    NUMERICAL_LIBRARIES,
    is_installed,
    is_library,
    library_version,
)
from colorfast.benchmarks.harness.identity.module_source import source_digests, source_file, with_packages
from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.identity.values import (
    SCALARS,
    Definition,
    Undescribable,
    ValueDigest,
    is_cached_function,
)
from colorfast.benchmarks.harness.identity.variables import LaterAttributes, Unset, Variable
from colorfast.code_digest import module_digests, text_digest
from colorfast.errors import UserError

_CODE = (type, FunctionType, ModuleType, staticmethod, classmethod, property)
_READS_ALL_GLOBALS = {"globals", "eval", "exec"}
_READS_THE_COMMAND_LINE = {"parse_args", "parse_known_args"}


class UserCode:
    """The code and the values that `roots` reach: classes, functions or objects.

    `digests` has an entry for each file, variable and library, under a name that a person can read.
    """

    def __init__(self, roots: Iterable[Any], user_modules: UserModules) -> None:
        self.definitions: list[Definition] = []  # the user's, in an order that is the same in every process
        self.variables: list[Variable] = []
        self.cached_functions: list[Any] = []
        self.uses_addresses = False  # `id(x)` means nothing in another process
        self._user_modules = user_modules
        self._parts: defaultdict[str, list[str]] = defaultdict(list)
        self._libraries: set[str] = set()
        self._our_modules: set[str] = set()
        self._known_variables: set[tuple[int, Any]] = set()
        roots = list(roots)
        # An installed package that defines a root is read like the user's files: its version may not have moved.
        packages = {(getattr(root, "__module__", None) or "builtins").partition(".")[0] for root in roots}
        self._root_packages = packages - {*NUMERICAL_LIBRARIES, *sys.stdlib_module_names, "colorfast"}

        for root in roots:
            if isinstance(root, type | FunctionType):
                self._name_of(root)
            else:
                self._add_value(f"the given {type(root).__name__}", root)
        for definition in self.definitions:  # the list grows as it is read
            self._add_definition(definition)
        self._add_files()
        self.digests = {name: text_digest(repr(parts)) for name, parts in self._parts.items()}
        self.digests |= {package: library_version(package) for package in self._libraries}
        self.our_digests = module_digests(*self._our_modules)

    @property
    def functions(self) -> list[FunctionType]:
        return [definition for definition in self.definitions if isinstance(definition, FunctionType)]

    def is_users(self, module_name: str) -> bool:
        return module_name.partition(".")[0] in self._root_packages or not is_library(module_name)

    def _name_of(self, definition: Definition) -> str | None:
        module = _module_name(definition)
        if self.is_users(module):
            numbers = [number for number, known in enumerate(self.definitions) if known is definition]
            if not numbers:
                self.definitions.append(definition)
            return f"definition {numbers[0] if numbers else len(self.definitions) - 1}"
        self._add_library(module)
        if isinstance(definition, FunctionType) and "<locals>" in definition.__code__.co_qualname:
            return None
        return f"{module}:{getattr(definition, '__qualname__', '')}"

    def _add_library(self, module: str) -> None:
        package = module.partition(".")[0]
        if package == "colorfast":
            self._our_modules.add(module)
        elif package not in sys.stdlib_module_names and package in sys.modules:
            self._libraries.add(package)

    def _add_definition(self, definition: Definition) -> None:
        label = _label(definition)
        if isinstance(definition, FunctionType):
            self._add_function(definition, label)
        elif isinstance(definition, type):
            self._add_class(definition, label)
        else:  # a module that is passed around, so that any of its names may be read
            self._add_namespace(vars(definition), label)

    def _add_namespace(self, namespace: dict[str, Any], label: str) -> None:
        for name in sorted(name for name in namespace if not name.startswith(("__", "@"))):
            self._add_variable(Variable(name, namespace, name), label)

    def _add_class(self, kind: type, label: str) -> None:
        self._add_value(label, (kind.__qualname__, kind.__bases__, type(kind)))
        if issubclass(kind, Enum):
            self._add_value(label, {name: member.value for name, member in kind.__members__.items()})
        for name, value in sorted(vars(kind).items()):
            is_bookkeeping = name in ("_abc_impl", "__annotate_func__", "__annotate__") or (
                (name.startswith("__") or issubclass(kind, Enum)) and not isinstance(value, _CODE)
            )
            if not is_bookkeeping and not isinstance(value, GetSetDescriptorType | MemberDescriptorType):
                self._add_variable(Variable(f"{kind.__name__}.{name}", kind, name), label)
        self.variables.append(LaterAttributes(kind.__name__, kind, set(vars(kind))))

    def _add_function(self, function: FunctionType, label: str) -> None:
        code = function.__code__
        self._parts[label].append(bytecode.code_digest(code))
        for attribute in ("__defaults__", "__kwdefaults__", "__dict__"):
            variable = Variable(f"{function.__qualname__}.{attribute}", function, attribute)
            self._add_variable(variable, label, is_code=True)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for use in bytecode.uses(code):
            if isinstance(use, bytecode.Import):
                self._add_import(use, function, label)
            elif not use.is_global:
                self._add_use(Variable(use.name, cells[use.name], "cell_contents"), use.chain, label)
            elif use.name in _READS_ALL_GLOBALS and use.name not in function.__globals__:
                self._add_namespace(function.__globals__, label)
            elif not use.name.startswith("__") or use.name == "__file__":
                self.uses_addresses |= use.name == "id" and "id" not in function.__globals__
                self._add_use(Variable(use.name, function.__globals__, use.name), use.chain, label)
        names = {name for part in bytecode.nested_code(code) for name in part.co_names}
        self.uses_addresses |= "data_ptr" in names
        if names & _READS_THE_COMMAND_LINE:
            self._add_value("the variable sys.argv", sys.argv[1:])

    def _add_use(self, variable: Variable, chain: tuple[str | bytecode.Item, ...], label: str) -> None:
        """Of `args.rate`, only the rate counts, so that `args.seed` may differ between the seeds of one experiment."""
        for depth, step in enumerate(chain):
            holder = variable.get()
            if isinstance(holder, ModuleType) and not self.is_users(holder.__name__):
                self._add_library_state(holder, chain[depth:])
                break
            if isinstance(step, bytecode.Item):
                if type(holder) is not dict or step.key not in holder:
                    break
                variable = Variable(f"{variable.name}[{step.key!r}]", holder, step.key)
            elif isinstance(holder, ModuleType) or _is_plain_attribute(holder, step):
                variable = Variable(f"{variable.name}.{step}", vars(holder), step)
            else:
                break
        self._add_variable(variable, label)

    def _add_library_state(self, module: ModuleType, chain: tuple[str | bytecode.Item, ...]) -> None:
        """Values such as `sys.argv` and `wandb.config.rate`, and the definitions that a chain ends in."""
        value: Any = module
        name = module.__name__
        for step in chain:
            name += f"[{step.key!r}]" if isinstance(step, bytecode.Item) else f".{step}"
            if name in ("os.environ", "sys.path"):
                return
            try:
                value = value[step.key] if isinstance(step, bytecode.Item) else getattr(value, step)
            except Exception:  # it will fail in the run too, or is set later
                return
            if isinstance(value, type | FunctionType):
                self._name_of(value)
                return
            members = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
            if all(type(member) in SCALARS for member in members):
                self._add_value(f"the variable {name}", value)
                return

    def _add_import(self, statement: bytecode.Import, function: FunctionType, label: str) -> None:
        """A module of the user's is imported now, although the function would do so only later."""
        with suppress(ImportError, ValueError):  # an optional import
            name = resolve_name("." * statement.level + statement.module, function.__globals__.get("__package__"))
            package = name.partition(".")[0]
            if package not in sys.modules and package not in sys.stdlib_module_names:
                spec = find_spec(package)
                if spec and spec.origin and is_installed(spec.origin):
                    self._libraries.add(package)
                    return
            __import__(name, fromlist=statement.names)
            if self.is_users(name):
                self._user_modules.check_unambiguous(package)
            module = import_module(name)
            self._parts[label] += [str(self._name_of(sys.modules[part])) for part in _packages_run_by(name, statement)]
            for item in statement.names:
                self._add_use(Variable(name, {name: module}, name), (item,), label)

    def _add_variable(self, variable: Variable, label: str, *, is_code: bool = False) -> None:
        if (id(variable.holder), variable.key) in self._known_variables:
            return
        self._known_variables.add((id(variable.holder), variable.key))
        self.variables.append(variable)
        value = variable.get()
        if is_cached_function(value):
            self.cached_functions.append(value)
        if (
            is_code
            or isinstance(value, _CODE)
            or is_cached_function(value)
            or variable.key == "has_written_constructor"
        ):
            self._add_value(label, (variable.name, value))
        else:
            self._add_value(f"the variable {variable.name}", value)

    def _add_value(self, label: str, value: Any) -> None:
        try:
            self._parts[label].append(ValueDigest(value, self._name_of).text)
        except Undescribable as error:
            kinds = dict.fromkeys(kind.__qualname__ for kind in (type(value), error.args[0]))
            raise UserError(
                f"Your code reads {label}, a {' that holds a '.join(kinds)}. That cannot be compared with "
                "an earlier run's. Create it inside a method, such as before_training, or make it a setting."
            ) from None

    def _add_files(self) -> None:
        names = [name for definition in self.definitions for name in with_packages(_module_name(definition))]
        holders = [variable.holder for variable in self.variables if type(variable.holder) is dict]
        names += [holder["__name__"] for holder in holders if "__spec__" in holder]
        modules = [sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules and self.is_users(name)]
        reached = {getattr(definition, "__qualname__", "").partition(".")[0] for definition in self.definitions}
        digests = source_digests(modules, self.functions, reached, self._user_modules, self.is_users)
        self.files = [str(module.__file__) for module in digests]
        for file, digest in sorted((Path(str(module.__file__)).name, digest) for module, digest in digests.items()):
            self._parts[file].append(digest)


def _module_name(definition: Definition) -> str:
    if isinstance(definition, FunctionType):  # `__module__` is the wrapped function's after functools.wraps
        return definition.__globals__.get("__name__", "__main__")
    return definition.__name__ if isinstance(definition, ModuleType) else definition.__module__


def _label(definition: Definition) -> str:
    if file := source_file(sys.modules.get(_module_name(definition))):
        return Path(file).name
    name = getattr(definition, "__qualname__", definition.__name__)
    return f"the code of {name.rpartition('<locals>.')[2].partition('.')[0]}"


def _is_plain_attribute(holder: object, name: str) -> bool:
    is_object = not isinstance(holder, type | FunctionType) and holder is not Unset
    return is_object and name in getattr(holder, "__dict__", ()) and not hasattr(type(holder), name)


def _packages_run_by(name: str, statement: bytecode.Import) -> list[str]:
    """`import a.b` binds a, through which all of a and a.b can be read."""
    return [] if statement.names else with_packages(name)
