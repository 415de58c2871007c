"""Settings are typed dataclass fields beside the code that uses them. This module checks and fills them."""

import copyreg
import inspect
import json
from annotationlib import Format
from ast import literal_eval
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from enum import EnumType
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    ClassVar,
    ForwardRef,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import Meta

from colorfast.errors import UserError, unknown_name

Positive = Annotated[int, Meta(ge=1)]
NonNegative = Annotated[int, Meta(ge=0)]
Width = Annotated[int, Meta(ge=1, le=2048)]
Rate = Annotated[float, Meta(gt=0, le=1e38)]  # float32 holds nothing much larger
Strength = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]

# A setting's type travels to a sweep's workers, and msgspec does not pickle its ranges.
copyreg.pickle(Meta, lambda limits: (partial(Meta, **dict(limits.__rich_repr__())), ()))

_TYPE_BY_DEFAULT: dict[type, Any] = {int: int | float, float: float, bool: bool, str: str}


class Declared(NamedTuple):
    hint: Any
    default: Any  # MISSING if the setting must be given
    meaning: str = ""
    shared: bool = False
    compared_as: Callable[[Any], object] | None = None


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Configurable:
    """The base of scenarios, models and strategies. A subclass's typed fields are its settings."""

    has_written_constructor: ClassVar[bool] = False

    def __init_subclass__(cls, *, is_base: bool = False, **kwargs: Any) -> None:
        """With `is_base`, the class's own annotations are not settings."""
        super().__init_subclass__(**kwargs)
        if is_base:
            return
        # A constructor that someone wrote is kept, and inherited, in place of one made from the fields.
        cls.has_written_constructor = any(map(_writes_constructor, cls.__mro__))
        dataclass(cls, init=not cls.has_written_constructor, kw_only=True, eq=False)


def setting[Value](
    default: Value, meaning: str, *, shared: bool = False, compared_as: Callable[[Any], object] | None = None
) -> Value:
    """A dataclass field with the sentence that `list` shows for it.

    A `shared` one has the same value as any other of its name in the run. `compared_as` turns the value into what
    tells two runs apart, such as a path into the file's digest. If it returns `...`, the value changes no result.
    """
    return field(default=default, metadata={"meaning": meaning, "shared": shared, "compared_as": compared_as})


def has_fields(owner: object) -> bool:
    """Whether its settings are its fields, and not the arguments of a function or a written constructor."""
    return isinstance(owner, type) and issubclass(owner, Configurable) and not owner.has_written_constructor


def declared(owner: type) -> dict[str, Declared]:
    """The settings of a dataclass: the public fields that its constructor takes."""
    hints = get_type_hints(owner, include_extras=True, format=Format.FORWARDREF)
    settings = {}
    for item in fields(owner):
        if item.init and not item.name.startswith("_"):
            default = item.default if item.default_factory is MISSING else item.default_factory()
            settings[item.name] = Declared(
                hint=_usable_hint(hints[item.name], default),
                default=default,
                meaning=item.metadata.get("meaning", ""),
                shared=item.metadata.get("shared", item.name == "memory"),
                compared_as=item.metadata.get("compared_as"),
            )
    return settings


def declared_arguments(function: Callable[..., Any], supplied: Collection[str] = ()) -> dict[str, Declared]:
    """The settings of a function or constructor: the arguments that can be written down, except those `supplied`."""
    source = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    namespace = getattr(inspect.unwrap(source), "__globals__", {})
    settings = {}
    for name, parameter in parameters_of(function).items():
        default = MISSING if parameter.default is parameter.empty else parameter.default
        is_plain = default is MISSING or isinstance(default, bool | int | float | str | Path | list | tuple | None)
        is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_plain or not is_named or name in supplied:
            continue
        hint = parameter.annotation
        if hint is not parameter.empty:
            holder = SimpleNamespace(__annotations__={name: hint})
            hint = get_type_hints(holder, namespace, include_extras=True, format=Format.FORWARDREF)[name]
        hint = _usable_hint(hint, default)
        settings[name] = Declared(hint | None if default is None and hint is not Any else hint, default)
    return settings


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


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
        for name, declaration in group.items():
            if name in values and not declaration.shared:
                raise UserError(
                    f"Your class has a setting {name}, and so does the run. Rename yours or, to change "
                    f"the run's default, write defaults = {{{name!r}: ...}} in the class."
                )
            value = chosen.get(name, values.get(name, declaration.default))
            if value is MISSING:
                raise UserError(f"The setting {name} has no default. Give it, as in --set {name}=VALUE.")
            values[name] = check(name, value, declaration.hint)
    return values


def build[Owner](owner: type[Owner], values: Mapping[str, Any]) -> Owner:
    """An `owner` made from its share of the resolved values."""
    return owner(**{item.name: values[item.name] for item in fields(owner)})  # type: ignore[arg-type]


def check(name: str, value: object, hint: Any) -> Any:
    """`value` as the type `hint`. It goes by way of text, so the CLI and Python give one result.

    A path stays text, so that it can be recorded. `as_argument` turns it back.
    """
    text, options = str(value), _options(hint)
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    matching = [choice for choice in choices if str(choice) == text]
    matching += [choice for choice in choices if str(choice).lower() == text.lower()]
    if matching:
        return matching[0]
    if type(None) in options and (text == "None" or (text.lower() == "none" and str not in options)):
        return None
    is_text = options - {type(None)} <= {str, Path}
    if Path in options and is_text:
        return text
    parsed: object = text
    if not is_text:
        with suppress(ValueError, SyntaxError, TypeError):
            parsed = literal_eval(text)
    try:
        checked = msgspec.convert(parsed, hint, strict=False)
        json.dumps(checked, allow_nan=False)
    except msgspec.ValidationError as error:
        reason = f"Choose from: {', '.join(map(str, choices))}" if choices else str(error)
        raise UserError(f"{name} cannot be {text!r}. {reason}.") from None
    except ValueError:
        raise UserError(f"{name} cannot be {text!r}. Expected a finite number.") from None
    except TypeError:
        raise UserError(
            f"The setting {name} is of a type that cannot be recorded. Use numbers, text, None, or lists of them."
        ) from None
    return checked


def as_argument(value: Any, hint: Any) -> Any:
    return Path(value).expanduser() if isinstance(value, str) and Path in _options(hint) else value


def is_enumeration(hint: Any) -> bool:
    return any(isinstance(option, EnumType) for option in _options(hint))


def _writes_constructor(kind: type) -> bool:
    constructor = vars(kind).get("__init__")
    is_generated = getattr(getattr(constructor, "__code__", None), "co_filename", "") == "<string>"
    if is_generated and "__dataclass_params__" in vars(kind) and vars(kind)["__dataclass_params__"].init:
        return False
    return constructor is not None and kind.__module__ not in ("builtins", "avalanche.core")


def _options(hint: Any) -> set[Any]:
    """The types that a value may have, with aliases, ranges and unions unpacked."""
    if isinstance(hint, TypeAliasType):
        return _options(hint.__value__)
    if get_origin(hint) is Annotated:
        return _options(get_args(hint)[0])
    if get_origin(hint) is Union:
        return set().union(*map(_options, get_args(hint)))
    return {hint}


def _usable_hint(hint: Any, default: object) -> Any:
    """Where there is no type, or it was imported only for type checkers, the default's type stands in."""
    if hint is inspect.Parameter.empty or _is_unresolved(hint):
        return Path if isinstance(default, Path) else _TYPE_BY_DEFAULT.get(type(default), Any)
    return hint


def _is_unresolved(hint: Any) -> bool:
    return isinstance(hint, ForwardRef) or any(map(_is_unresolved, get_args(hint)))
