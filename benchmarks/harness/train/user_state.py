"""State that the user's code keeps outside the trainer: in globals, class attributes and closures."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from torch.nn.modules import module as torch_module

from colorfast.benchmarks.harness.identity.inputs import MODULE, InputLog
from colorfast.benchmarks.harness.identity.user_code import UserCode
from colorfast.benchmarks.harness.identity.values import Definition, Undescribable, ValueDigest
from colorfast.benchmarks.harness.identity.variables import Variable
from colorfast.benchmarks.harness.train.snapshot import Shared, clone
from colorfast.code_digest import text_digest

# Torch calls these hooks for every layer in the process.
GLOBAL_HOOKS = [
    Variable(name, vars(torch_module), name) for name in ("_global_forward_hooks", "_global_forward_pre_hooks")
]


class UserState:
    """Made just before training. `tested_codes` are those of `codes` that a test may run: not the scenario's."""

    def __init__(self, codes: Sequence[UserCode], tested_codes: Sequence[UserCode], inputs: InputLog) -> None:
        self.inputs = inputs
        self.variables = [variable for code in codes for variable in code.variables]
        self._codes = codes
        self._tested_variables = [*(variable for code in tested_codes for variable in code.variables), *GLOBAL_HOOKS]
        self._initial_values = [variable.get() for variable in self.variables]
        self._initial_digests = [getattr(_describe(value), "text", None) for value in self._initial_values]
        self._initial_cache_sizes = self._cache_sizes()

        self.definitions: dict[Hashable, Any] = {}
        for number, definition in enumerate(definition for code in codes for definition in code.definitions):
            self.definitions["definition", number] = definition
            if isinstance(definition, FunctionType):
                self.definitions["globals", number] = definition.__globals__
                for index, cell in enumerate(definition.__closure__ or ()):
                    self.definitions["cell", number, index] = cell

    @property
    def initial_digest(self) -> str:
        return text_digest(repr(self._initial_digests))

    def why_not_resumable(self) -> str | None:
        """State that would be lost, and whose loss might show only long after a checkpoint."""
        if any(code.uses_addresses for code in self._codes):
            return "its code uses id() or data_ptr(), whose values differ in another process"
        if self._cache_sizes() != self._initial_cache_sizes:
            return "its code keeps values in functools.cache, which cannot be saved"
        if modules := [name for name in self.inputs.digests if name.startswith(MODULE)]:
            return f"its code imports {modules[0]} by a computed name, so that module's variables are not saved"
        return None

    def split(self) -> tuple[dict[int, Any], dict[Hashable, Any]]:
        """The values that training has changed, by variable; and the objects in all other variables, by place.

        A new process has those others already, so a checkpoint only refers to them.
        """
        changed = {}
        unchanged: dict[Hashable, Any] = {}
        for number, variable in enumerate(self.variables):
            value = variable.get()
            description = _describe(value) if value is self._initial_values[number] else None
            if description and description.text == self._initial_digests[number]:
                unchanged |= {("object", number, index): item for index, item in enumerate(description.objects)}
            else:
                changed[number] = value
        return changed, unchanged

    def values(self) -> dict[int, Any]:
        return {number: variable.get() for number, variable in enumerate(self.variables)}

    def assign(self, values: dict[int, Any]) -> None:
        for number, value in values.items():
            self.variables[number].set(value)

    def begin_again(self, values: dict[int, Any]) -> None:
        self.assign(values)
        self._initial_values = [variable.get() for variable in self.variables]
        for code in self._codes:
            for function in code.cached_functions:
                function.cache_clear()

    @contextmanager
    def copy_of[Value](self, value: Value, shared: Shared) -> Iterator[Value]:
        """For a while, a copy of `value` and copies of the variables, so that nothing done there lasts."""
        originals = [variable.get() for variable in self._tested_variables]
        copy, copied_values = clone((value, originals), {**shared, **self.definitions})
        try:
            for variable, copied_value in zip(self._tested_variables, copied_values, strict=True):
                variable.set(copied_value)
            yield copy
        finally:
            for variable, original in zip(self._tested_variables, originals, strict=True):
                variable.set(original)

    def _cache_sizes(self) -> list[int]:
        return [function.cache_info().currsize for code in self._codes for function in code.cached_functions]


@contextmanager
def global_hooks_restored() -> Iterator[None]:
    """A hook that a run puts on every layer in the process must not outlive it."""
    before = [(hooks, dict(hooks)) for name, hooks in vars(torch_module).items() if _is_hook_table(name, hooks)]
    try:
        yield
    finally:
        for hooks, entries in before:
            hooks.clear()
            hooks.update(entries)


def _is_hook_table(name: str, value: object) -> bool:
    return name.startswith("_global_") and isinstance(value, dict)


def _describe(value: Any) -> ValueDigest | None:
    try:
        return ValueDigest(value, _name_of)
    except Undescribable:
        return None


def _name_of(definition: Definition) -> str:
    return getattr(definition, "__qualname__", definition.__name__)
