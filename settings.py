"""Settings are typed dataclass fields beside the code that uses them. This module checks and fills them."""

import math
from ast import literal_eval
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import field, fields
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from colorfast.errors import UserError, unknown_name

Positive = Annotated[int, Meta(ge=1)]
NonNegative = Annotated[int, Meta(ge=0)]
Rate = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]

Owner = TypeVar("Owner")
Value = TypeVar("Value")


def setting(default: Value, meaning: str) -> Value:
    """A dataclass field with the sentence that `list` shows for it."""
    return field(default=default, metadata={"meaning": meaning})


def resolve(
    owners: Iterable[type], given: Mapping[str, object], defaults: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """A checked value for every field of `owners`: from `given`, else `defaults`, else the field itself."""
    chosen = {**(defaults or {}), **given}
    values: dict[str, Any] = {}
    for owner in owners:
        hints = get_type_hints(owner, include_extras=True)
        for item in fields(owner):
            default = values.get(item.name, item.default)  # owners that share a name share the first one's value
            values[item.name] = check(item.name, chosen.get(item.name, default), hints[item.name])
    for name in given:
        if name not in values:
            raise unknown_name(
                "setting", name, values, f"The settings here are: {', '.join(sorted(values)) or 'none'}."
            )
    return values


def build(owner: type[Owner], values: Mapping[str, Any]) -> Owner:
    """An `owner` made from its own share of the resolved values."""
    return owner(**{item.name: values[item.name] for item in fields(owner)})  # type: ignore[arg-type]


def check(name: str, value: object, hint: Any) -> Any:
    """`value` as the type `hint`. It goes by way of text, so the CLI and Python give one result."""
    parsed: object = str(value)
    if hint is not str:
        with suppress(ValueError, SyntaxError, TypeError):
            parsed = literal_eval(str(value))
    try:
        checked = msgspec.convert(parsed, hint, strict=False)
    except msgspec.ValidationError as error:
        is_choice = get_origin(hint) is Literal
        reason = f"Choose from: {', '.join(get_args(hint))}" if is_choice else str(error)
        raise UserError(f"{name} cannot be {str(value)!r}. {reason}.") from None
    if isinstance(checked, float) and not math.isfinite(checked):
        raise UserError(f"{name} cannot be {str(value)!r}. Expected a finite number.")
    return checked
