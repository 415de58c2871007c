"""A run's strategy: one plugin class or several, with their settings, checked before any work."""

import inspect
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import MISSING
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate
from types import ModuleType
from typing import Any

from avalanche.core import BasePlugin, SupervisedPlugin

from colorfast.benchmarks.harness.plan.strategy_finder import Found, find_strategies, found_class
from colorfast.benchmarks.harness.plan.strategy_source import (
    code_digest,
    is_users_module,
    source_digest,
    source_modules,
)
from colorfast.errors import UserError
from colorfast.settings import Declared, declared
from colorfast.strategies import MemoryStrategy, Request, Strategy
from colorfast.strategies.core.trainer import has_own_memory_policy

StrategyChoice = str | type | Strategy | Sequence[str | type | Strategy]

_HOOKS = [name for name in dir(SupervisedPlugin) if name.startswith(("before_", "after_"))]
_OVERRIDABLE = [name for name in dir(MemoryStrategy) if callable(getattr(MemoryStrategy, name)) and name[0] != "_"]
_BOUNDARY_HOOKS = [name for name in _HOOKS if name.endswith(("_exp", "_epoch", "_adaptation"))]
_GUESSED_TYPES: dict[type, Any] = {int: int | float, float: float, bool: bool, str: str}


class Composition:
    """The parts run in the order given, at every hook."""

    def __init__(self, choice: StrategyChoice) -> None:
        self.parts: list[Found] = []
        instances = []
        for item in choice if isinstance(choice, list | tuple) else [choice]:
            if isinstance(item, BasePlugin) and not _has_fields(type(item)):
                raise UserError(f"Pass the class {type(item).__name__}, with its arguments in `settings`.")
            if isinstance(item, Strategy):
                self.parts.append(found_class(type(item)))
                instances.append((self.parts[-1], item))
            else:
                self.parts += find_strategies(item) if isinstance(item, str) else [found_class(item)]
        self.name = "+".join(part.name for part in self.parts)
        names = [{part.name for part in self.parts}, {part.kind.__name__ for part in self.parts}]
        if not self.parts or min(map(len, names)) < len(self.parts):
            raise UserError(f"The strategy {self.name!r} must name at least one class, and none twice.")
        if sum(has_own_memory_policy(part.kind) for part in self.parts) > 1:
            raise UserError(f"In {self.name}, more than one part decides what the one memory keeps. Use one of them.")
        for part in self.parts:
            _check_hooks(part)
        self.digests = [source_digest(part.kind) for part in self.parts]
        self._keys = {part.name: self._setting_names(part) for part in self.parts}
        loaded = {sys.modules.get(name) for own in self.modules.values() for name in _lineage(own.__name__)}
        # What another machine may not have.
        self.portable_modules = [own for own in loaded if own and own.__name__ != "__main__" and is_users_module(own)]
        self._planned_code = self._loaded_code()
        # An instance stands for its class with these settings.
        self.given = {
            key: getattr(item, name) for part, item in instances for name, key in self._keys[part.name].items()
        }

    @property
    def spec(self) -> str | None:
        specs = [part.spec for part in self.parts]
        return "+".join(filter(None, specs)) if all(specs) else None

    @cached_property
    def modules(self) -> dict[str, ModuleType]:
        """The modules of the parts' code, under names that do not depend on how they were loaded."""
        found = dict.fromkeys(module for part in self.parts for module in source_modules(part.kind))
        return {f"module {index}": module for index, module in enumerate(found)}

    @cached_property
    def settings(self) -> dict[str, Declared]:
        """All the parts' settings. Two that only share a name become `part.name`."""
        found: dict[str, Declared] = {}
        for part in self.parts:
            for name, own in _settings(part.kind).items():
                found.setdefault(self._keys[part.name][name], own)
        return found

    @property
    def users_files(self) -> list[str]:
        modules = self.modules.values()
        return [str(getattr(own, "__file__", "")) for own in modules if not own.__name__.startswith("colorfast.")]

    def differs_from_its_files(self) -> bool:
        """In a worker, which imports the user's files afresh: is that other code than was planned?"""
        return self._loaded_code() != self._planned_code

    def search(self) -> dict[str, Any]:
        """The ranges that `tune` searches, by each setting's name in the run."""
        ranges = ((part, getattr(part.kind, "search", {})) for part in self.parts)
        found = {self._keys[part.name].get(name, name): own[name] for part, own in ranges for name in own}
        for name, own in found.items():
            if own is not None and not (isinstance(own, tuple) and len(own) == 2 and 0 < own[0] <= own[1]):
                raise UserError(f"The `search` of {self.name} gives {name} {own!r}. Give (low, high), both above 0.")
        return found

    @property
    def needs_conditions(self) -> bool:
        return any(getattr(part.kind, "needs_conditions", False) for part in self.parts)

    def defaults(self, given: Collection[str]) -> dict[str, object]:
        merged: dict[str, object] = {}
        for part in self.parts:
            for name, value in getattr(part.kind, "defaults", {}).items():
                if merged.setdefault(name, value) != value and name not in given:
                    raise UserError(f"The parts of {self.name} disagree on the default of {name}. Set it.")
        return merged

    def build(self, settings: Mapping[str, Any]) -> list[Any]:
        return [
            part.kind(**{name: deepcopy(settings[key]) for name, key in self._keys[part.name].items()})
            for part in self.parts
        ]

    def check(self, scenario: str, model: str, settings: Mapping[str, Any]) -> None:
        for part, plugin in zip(self.parts, self.build(settings), strict=True):
            partners = [other.name for other in self.parts if other is not part]
            if isinstance(plugin, Strategy) and (
                reason := plugin.refusal(Request(scenario, model, settings, partners))
            ):
                raise UserError(f"{part.name} cannot run like this on {scenario}: {reason}.")

    def _loaded_code(self) -> list[str]:
        names = [module.__name__ for module in self.portable_modules]
        return [code_digest(part.kind, names) for part in self.parts]

    def _setting_names(self, part: Found) -> dict[str, str]:
        """For each of the part's settings, its name in the run."""
        others = [_settings(other.kind) for other in self.parts if other is not part]
        return {
            name: f"{part.name}.{name}" if not own.shared and any(name in theirs for theirs in others) else name
            for name, own in _settings(part.kind).items()
        }


def privileges(plugins: Sequence[Any]) -> list[str]:
    """What the plugins declare, and `boundaries` if one has a hook that is told of them."""
    found = ["boundaries"] * any(map(_uses_boundaries, plugins))
    return [*found, *(name for plugin in plugins for name in getattr(plugin, "privileges", ()))]


def _lineage(module: str) -> Iterator[str]:
    return accumulate(module.split("."), "{}.{}".format)


def _uses_boundaries(plugin: Any) -> bool:
    return any(_overrides(type(plugin), hook) for hook in _BOUNDARY_HOOKS)


def _overrides(kind: type, hook: str) -> bool:
    return getattr(kind, hook, None) not in (None, getattr(SupervisedPlugin, hook))


def _settings(kind: type) -> dict[str, Declared]:
    if _has_fields(kind):
        return declared(kind)
    # The settings of a class with a constructor of its own are those arguments that can be written down.
    found = {}
    for name, parameter in inspect.signature(kind, eval_str=True).parameters.items():
        default = MISSING if parameter.default is parameter.empty else parameter.default
        is_plain = default is MISSING or isinstance(default, bool | int | float | str | list | tuple | None)
        if is_plain and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            hint = parameter.annotation
            hint = _GUESSED_TYPES.get(type(default), Any) if hint is parameter.empty else hint
            found[name] = Declared(hint | None if default is None and hint is not Any else hint, default)
    return found


def _has_fields(kind: Any) -> bool:
    return issubclass(kind, Strategy) and not kind.has_own_constructor


def _check_hooks(part: Found) -> None:
    for name in dir(part.kind):
        if name in _HOOKS and "eval" in name and _overrides(part.kind, name):
            raise UserError(
                f"{part.name} has the hook {name}, which would never run: colorfast tests outside Avalanche's eval. "
                "Return the model to be tested from a Strategy's `tested_model` instead."
            )
        if name not in _OVERRIDABLE and name[0] != "_" and callable(getattr(part.kind, name, None)):
            looks_like_hook = name.lower().startswith(("before", "after"))
            near = get_close_matches(name.removeprefix("on_"), _OVERRIDABLE, 1, cutoff=0 if looks_like_hook else 0.88)
            if near and (looks_like_hook or "_" in near[0]):
                raise UserError(
                    f"{part.name}.{name} is not a hook, so it would never run. Did you mean {near[0]}? "
                    "If it is a helper, start its name with an underscore."
                )
    if issubclass(part.kind, Strategy) and not issubclass(part.kind, MemoryStrategy) and hasattr(part.kind, "remember"):
        raise UserError(f"{part.name}.remember would never run. Derive the class from MemoryStrategy.")
