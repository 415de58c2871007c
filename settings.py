"""Settings are typed dataclass fields beside the code that uses them. This module checks and fills them."""

import copyreg
import json
from ast import literal_eval
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, field, fields
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from colorfast.errors import UserError, unknown_name

Positive = Annotated[int, Meta(ge=1)]
NonNegative = Annotated[int, Meta(ge=0)]
Width = Annotated[int, Meta(ge=1, le=2048)]
Rate = Annotated[float, Meta(gt=0)]
Strength = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]

# A setting's type travels to a sweep's workers, and msgspec does not pickle its ranges.
copyreg.pickle(Meta, lambda limits: (partial(Meta, **dict(limits.__rich_repr__())), ()))

Owner = TypeVar("Owner")
Value = TypeVar("Value")


class Declared(NamedTuple):
    hint: Any
    default: Any  # MISSING if the setting must be given
    meaning: str = ""
    shared: bool = False


def setting[Value](default: Value, meaning: str, *, shared: bool = False) -> Value:
    """A dataclass field with the sentence that `list` shows for it.

    A `shared` one has the same value as any other of its name in the run.
    """
    return field(default=default, metadata={"meaning": meaning, "shared": shared})


def declared(owner: type) -> dict[str, Declared]:
    """The settings of a dataclass: the public fields that its constructor takes."""
    hints = get_type_hints(owner, include_extras=True)
    return {
        item.name: Declared(
            hints[item.name],
            item.default if item.default_factory is MISSING else item.default_factory(),
            item.metadata.get("meaning", ""),
            item.metadata.get("shared", item.name == "memory"),
        )
        for item in fields(owner)
        if item.init and not item.name.startswith("_")
    }


def resolve(
    owners: Iterable[type | Mapping[str, Declared]],
    given: Mapping[str, object],
    defaults: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """A checked value for every setting of `owners`: from `given`, else `defaults`, else its own default."""
    groups = [owner if isinstance(owner, Mapping) else declared(owner) for owner in owners]
    known = sorted(set().union(*groups))
    for name in given:
        if name not in known:
            raise unknown_name("setting", name, known, f"The settings here are: {', '.join(known) or 'none'}.")
    chosen = {**(defaults or {}), **given}
    values: dict[str, Any] = {}
    for group in groups:
        for name, own in group.items():
            if name in values and not own.shared:
                raise UserError(
                    f"The strategy has a setting {name}, and so does the run. Rename the strategy's or, to change "
                    f"the run's default, write defaults = {{{name!r}: ...}} in its class."
                )
            value = chosen.get(name, values.get(name, own.default))
            if value is MISSING:
                raise UserError(f"The setting {name} has no default. Give it, as in --set {name}=VALUE.")
            values[name] = check(name, value, own.hint)
    return values


def build[Owner](owner: type[Owner], values: Mapping[str, Any]) -> Owner:
    """An `owner` made from its own share of the resolved values."""
    return owner(**{item.name: values[item.name] for item in fields(owner)})  # type: ignore[arg-type]


def check(name: str, value: object, hint: Any) -> Any:
    """`value` as the type `hint`. It goes by way of text, so the CLI and Python give one result."""
    parsed: object = str(value)
    if hint is not str and (hint != str | None or parsed == "None"):
        with suppress(ValueError, SyntaxError, TypeError):
            parsed = literal_eval(str(value))
    try:
        checked = msgspec.convert(parsed, hint, strict=False)
        json.dumps(checked, allow_nan=False)
    except msgspec.ValidationError as error:
        is_choice = get_origin(hint) is Literal
        reason = f"Choose from: {', '.join(map(str, get_args(hint)))}" if is_choice else str(error)
        raise UserError(f"{name} cannot be {str(value)!r}. {reason}.") from None
    except ValueError:
        raise UserError(f"{name} cannot be {str(value)!r}. Expected a finite number.") from None
    except TypeError:
        raise UserError(
            f"The setting {name} is of a type that cannot be recorded. Use numbers, text, None, or lists of them."
        ) from None
    return checked
