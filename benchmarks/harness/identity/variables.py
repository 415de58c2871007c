"""The user's globals and class attributes. Code can keep state in them, so checkpoints and tests must cover them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any


class Unset:
    """The value of a variable that does not exist yet."""


@dataclass(frozen=True, eq=False)
class Variable:
    """An entry of a dict, such as a module's globals, or else an attribute."""

    name: str
    holder: Any
    key: Any

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.key, Unset)
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, Unset)
        try:
            return getattr(self.holder, self.key)
        except ValueError:  # an empty cell
            return Unset

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if isinstance(self.holder, dict):
            if value is Unset:
                del self.holder[self.key]
            else:
                self.holder[self.key] = value
        elif value is Unset:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, value)


@dataclass(frozen=True, eq=False)
class LaterAttributes(Variable):
    """The attributes that a class gains while it runs, as one dict. `key` holds the names that it began with."""

    key: Collection[str]

    def get(self) -> dict[str, Any]:
        attributes = vars(self.holder).items()
        return {name: value for name, value in attributes if name not in self.key and not name.startswith("__")}

    def set(self, value: dict[str, Any]) -> None:
        for name in self.get().keys() - value.keys():
            delattr(self.holder, name)
        for name, attribute in value.items():
            setattr(self.holder, name, attribute)
