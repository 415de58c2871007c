"""A run's strategy: one plugin class or several, checked before any work."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.loader import STRATEGY, find, split_joined
from colorfast.benchmarks.harness.plan.parts import StrategyPart
from colorfast.errors import UserError
from colorfast.strategies.core.base import HOOKS, MemoryStrategy, Strategy, overrides
from colorfast.strategies.core.stock_plugins import stock_refusal

type StrategyChoice = str | type | Strategy | Sequence[str | type | Strategy]

_OVERRIDABLE = [name for name in dir(MemoryStrategy) if callable(getattr(MemoryStrategy, name)) and name[0] != "_"]


class Composition:
    """The parts run in the order given, at every hook."""

    def __init__(self, choice: StrategyChoice, modules: UserModules) -> None:
        self.parts: list[StrategyPart] = []
        for item in choice if isinstance(choice, list | tuple) else [choice]:
            for piece in split_joined(item) if isinstance(item, str) else [item]:
                found = find(STRATEGY, piece, modules)
                _check_stock(found.name, found.definition, has_first_phase=False)
                self.parts.append(StrategyPart(found))
        self.name = "+".join(part.name for part in self.parts)
        self.kinds: list[type] = [part.definition for part in self.parts]
        names = [{part.name for part in self.parts}, {kind.__name__ for kind in self.kinds}]
        if not self.parts or min(map(len, names)) < len(self.parts):
            raise UserError(f"The strategy {self.name!r} must name at least one class, and none twice.")
        if sum(issubclass(kind, MemoryStrategy) and overrides(kind, "remember") for kind in self.kinds) > 1:
            raise UserError(f"In {self.name}, more than one part decides what the one memory keeps. Use one of them.")
        if sum(overrides(kind, "stream_loss") for kind in self.kinds) > 1:
            raise UserError(f"In {self.name}, more than one part replaces the loss. Use one of them.")
        for part in self.parts:
            _check_hooks(part)

    @property
    def spec(self) -> str | None:
        specs = [part.spec for part in self.parts]
        return "+".join(filter(None, specs)) if all(specs) else None

    @property
    def needs_conditions(self) -> bool:
        return any(getattr(kind, "needs_conditions", False) for kind in self.kinds)

    def check_after_first_phase(self) -> None:
        for part in self.parts:
            _check_stock(part.name, part.definition, has_first_phase=True)

    def defaults(self, given: Collection[str]) -> dict[str, object]:
        merged: dict[str, object] = {}
        for kind in self.kinds:
            for name, value in getattr(kind, "defaults", {}).items():
                if merged.setdefault(name, value) != value and name not in given:
                    raise UserError(f"The parts of {self.name} disagree on the default of {name}. Set it.")
        return merged


def declared_privileges(plugins: Sequence[Any]) -> list[str]:
    """What the plugins declare, and `boundaries` if one has a hook that is told of them."""
    boundary_hooks = [name for name in HOOKS if name.endswith(("_exp", "_epoch", "_adaptation"))]
    uses_boundaries = any(overrides(type(plugin), hook) for plugin in plugins for hook in boundary_hooks)
    privileges = ["boundaries"] if uses_boundaries else []
    for plugin in plugins:
        declared = getattr(plugin, "privileges", ())
        privileges += [declared] if isinstance(declared, str) else declared
    return privileges


def _check_stock(name: str, definition: Any, *, has_first_phase: bool) -> None:
    kind = definition if isinstance(definition, type) else type(definition)
    if reason := stock_refusal(kind, has_first_phase=has_first_phase):
        raise UserError(f"{name} cannot run {'after a first phase' if has_first_phase else 'here'}: {reason}.")


def _check_hooks(part: StrategyPart) -> None:
    kind = part.definition
    for name in dir(kind):
        method = getattr(kind, name, None)
        if not callable(method) or name[0] == "_" or getattr(method, "__module__", "").startswith("torch."):
            continue
        is_stock = getattr(method, "__qualname__", "").startswith("GDumbPlugin.")  # its eval hook changes nothing
        if name in HOOKS and "eval" in name and overrides(kind, name) and not is_stock:
            raise UserError(
                f"{part.name} has the hook {name}, which would never run: colorfast tests outside Avalanche's eval. "
                "Return the model to be tested from a Strategy's `tested_model` instead."
            )
        if name not in _OVERRIDABLE:
            looks_like_hook = name.lower().startswith(("before", "after"))
            near = get_close_matches(name.removeprefix("on_"), _OVERRIDABLE, 1, cutoff=0 if looks_like_hook else 0.88)
            if near and (looks_like_hook or "_" in near[0]):
                raise UserError(
                    f"{part.name}.{name} is not a hook, so it would never run. Did you mean {near[0]}? "
                    "If it is a helper, start its name with an underscore."
                )
    if issubclass(kind, Strategy) and not issubclass(kind, MemoryStrategy) and hasattr(kind, "remember"):
        raise UserError(f"{part.name}.remember would never run. Derive the class from MemoryStrategy.")
