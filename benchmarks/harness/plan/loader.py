"""One loader for scenarios, models and strategies: a name, file.py:Name, module:Name, an entry point or an object."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import timm
from avalanche.benchmarks import CLScenario
from avalanche.core import BasePlugin
from avalanche.training.plugins import EvaluationPlugin
from torch import nn

from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.dropped_files import dropped_strategies
from colorfast.benchmarks.scenarios import SCENARIOS
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.errors import UserError, unknown_name
from colorfast.models.backbone import check_timm_name
from colorfast.models.base import Model
from colorfast.models.builtin import Mac, Mlp, SlimResNet, Smac, Timm
from colorfast.storage import exists
from colorfast.strategies import STRATEGIES

BUILT_IN = "colorfast"


@dataclass(frozen=True)
class Located:
    """Text that has been looked up. It finds the same part in a process that has the user's sources but no files."""

    name: str
    spec: str
    place: str | None  # /path/file.py:Name or module:Name; None for a timm name


class Found(NamedTuple):
    name: str  # as runs and reports show it
    spec: str | None  # as a command would give it; None for what has no file
    definition: Any  # a class, a function or an object
    located: Located | None = None


@dataclass(frozen=True)
class Role:
    noun: str
    entry_point_group: str
    built_in: Mapping[str, str | type]  # a class, or module:Name to import it on first use
    bases: tuple[type, ...]
    takes_functions: bool
    expected: str

    def accepts(self, definition: Any) -> bool:
        kind = definition if isinstance(definition, type) else type(definition)
        return issubclass(kind, self.bases) or (self.takes_functions and kind in (FunctionType, partial))


SCENARIO = Role(
    noun="scenario",
    entry_point_group="colorfast.scenarios",
    built_in=SCENARIOS,
    bases=(Scenario, CLScenario),
    takes_functions=True,
    expected="a class derived from colorfast.Scenario, or a function that returns an Avalanche benchmark",
)
MODEL = Role(
    noun="model",
    entry_point_group="colorfast.models",
    built_in={"smac": Smac, "mac": Mac, "mlp": Mlp, "slim-resnet18": SlimResNet},
    bases=(Model, nn.Module),
    takes_functions=True,
    expected="an nn.Module class, or a function that returns an nn.Module",
)
STRATEGY = Role(
    noun="strategy",
    entry_point_group="colorfast.strategies",
    built_in=STRATEGIES,
    bases=(BasePlugin, EvaluationPlugin),
    takes_functions=False,
    expected="a class derived from colorfast.strategies.Strategy or from Avalanche's SupervisedPlugin",
)


def find(role: Role, choice: Any, modules: UserModules) -> Found:
    """`modules` must be active."""
    try:
        match choice:
            case str():
                found = _from_text(role, choice.strip(), modules)
            case Located(name, spec, place):
                definition = _from_place(role, place, modules).definition if place else Timm.named(name)
                found = Found(name, spec, definition, choice)
            case _:
                found = _from_object(role, choice)
    except SystemExit:
        raise UserError(
            f"Importing {choice} ended the program, as argparse does. Put the file's script under "
            '`if __name__ == "__main__":`.'
        ) from None
    if not role.accepts(found.definition):
        raise UserError(f"{found.spec or found.name} is not a {role.noun}. Give {role.expected}.")
    return found


def split_joined(text: str) -> Iterator[str]:
    """The parts of a+b. A + inside the path of a file that exists is part of that path."""
    pieces = text.split("+")
    while pieces:
        count = 1
        for end in range(2, len(pieces) + 1):
            if Path(re.sub(r":[\w.]+$", "", "+".join(pieces[:end]))).expanduser().is_file():
                count = end
                break
        yield "+".join(pieces[:count])
        del pieces[:count]


def named_definitions(role: Role) -> dict[str, dict[str, str | type]]:
    """For each name, the places that define it, each with its class or its spec. No user's file is run for this."""
    names: dict[str, dict[str, str | type]] = {name: {BUILT_IN: target} for name, target in role.built_in.items()}
    if role is STRATEGY:
        for dropped in dropped_strategies():
            names.setdefault(dropped.name, {})[str(dropped.path)] = dropped.spec
    for point in _entry_points(tuple(sys.path)):
        if point.group == role.entry_point_group:
            names.setdefault(point.name, {})[point.value] = f"{point.module}:{point.attr}"
    return names


@cache
def _entry_points(search_path: tuple[str, ...]) -> list[EntryPoint]:
    return [point for point in entry_points() if point.group.startswith("colorfast.")]


def _from_object(role: Role, definition: Any) -> Found:
    named = definition.func if isinstance(definition, partial) else definition
    named = named if isinstance(named, type | FunctionType) else type(named)
    for name, target in role.built_in.items():
        if target is named or target == f"{named.__module__}:{named.__qualname__}":
            return Found(name, name, definition)
    file = getattr(sys.modules.get(named.__module__), "__file__", None)
    spec = None
    is_rebuilt_from_settings = named is definition or isinstance(definition, Scenario | Model | BasePlugin)
    if file and "<" not in file + named.__qualname__ and is_rebuilt_from_settings:
        is_library = named.__module__.startswith(("avalanche.", "timm.", "torchvision."))
        spec = f"{named.__module__ if is_library else file}:{named.__qualname__}"
    return Found(named.__name__, spec, definition)


def _from_text(role: Role, spec: str, modules: UserModules) -> Found:
    if spec.endswith(".py") or ":" in spec:
        return _from_place(role, spec, modules)
    names = named_definitions(role)
    if spec not in names and role is MODEL and (timm.is_model(spec) or "." in spec):
        check_timm_name(spec)
        return Found(spec, spec, Timm.named(spec), Located(spec, spec, None))
    if spec not in names:
        known = [*names, *(timm.list_models() if role is MODEL else [])]
        choices = ", ".join([*sorted(names), *(["any name from timm.list_models()"] if role is MODEL else [])])
        raise unknown_name(role.noun, spec, known, f"Choose from: {choices}; or give your own as file.py:Name.")
    if len(places := names[spec]) > 1:
        raise UserError(
            f"The {role.noun} {spec!r} is defined more than once: in {' and in '.join(places)}. "
            "Rename yours, or give it as file.py:Name."
        )
    [target] = places.values()
    found = _from_place(role, target if isinstance(target, str) else f"{target.__module__}:{target.__name__}", modules)
    assert found.located
    return Found(spec, spec, found.definition, Located(spec, spec, found.located.place))


def _from_place(role: Role, spec: str, modules: UserModules) -> Found:
    place, _, name = (spec, "", "") if spec.endswith(".py") else spec.rpartition(":")
    if place.endswith(".py"):
        path = Path(place).expanduser()
        if str(path) not in modules.sources and (not exists(path) or path.is_dir()):
            raise UserError(f"The {role.noun}'s file {path} does not exist. Give its path from the current folder.")
        absolute = str(path.resolve())
        module = modules.import_file(Path(absolute))
    else:
        absolute = place
        module = _import(role, place, modules.import_module)
    name = name or _only_name(role, module, place)
    try:
        definition = reduce(getattr, name.split("."), module)
    except AttributeError:
        choices = _defined_names(role, module) or [key for key, item in vars(module).items() if role.accepts(item)]
        cure = f"Name one of these, as in {place}:Name: {', '.join(choices)}." if choices else f"It has no {role.noun}."
        raise unknown_name(f"name in {place}:", name, choices, cure) from None
    located = Located(name.rpartition(".")[2], f"{place}:{name}", f"{absolute}:{name}")
    return Found(located.name, located.spec, definition, located)


def _import(role: Role, name: str, import_module: Callable[[str], ModuleType]) -> ModuleType:
    missing = UserError(f"There is no module {name!r}. Install it, or give the {role.noun} as file.py:Name.")
    if not all(part.isidentifier() for part in name.split(".")):
        raise missing
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise  # something that the module imports


def _defined_names(role: Role, module: ModuleType) -> list[str]:
    defined = {name: item for name, item in vars(module).items() if isinstance(item, type | FunctionType)}
    return [name for name, item in defined.items() if item.__module__ == module.__name__ and role.accepts(item)]


def _only_name(role: Role, module: ModuleType, place: str) -> str:
    names = _defined_names(role, module)
    if len(names) != 1:
        cure = f"Name one of these, as in {place}:Name: {', '.join(names)}." if names else f"Write {role.expected}."
        raise UserError(f"{place} does not define exactly one {role.noun}. {cure}")
    return names[0]
