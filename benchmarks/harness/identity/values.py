"""A digest of any value, which is the same in every process."""

import copyreg
import io
import os
import random
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any
from weakref import ReferenceType

import numpy as np
import torch

Definition = type | FunctionType | ModuleType
SCALARS = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes)
# The run seeds these generators, and watches the environment as it is read.
_MANAGED_BY_THE_RUN = (random.random.__self__, np.random.mtrand._rand, torch.default_generator, os.environ)  # type: ignore[attr-defined]

# They only record what they are given. By package and class name, so that none has to be imported.
_RECORDERS = {
    ("_csv", "writer"),
    ("tensorboardX", "SummaryWriter"),
    ("torch", "SummaryWriter"),
    ("tqdm", "tqdm"),
    ("wandb", "Run"),
}


class Undescribable(Exception):
    """Its argument is the type of what could not be described."""


class ValueDigest:
    """`name_of` gives the text that stands for a class, function or module. `objects` are the mutable ones met."""

    def __init__(self, value: Any, name_of: Callable[[Definition], str | None]) -> None:
        self.objects: list[Any] = []
        self._name_of = name_of
        self._numbers: dict[int, int] = {}
        self._digest = sha256()
        try:
            self._add(value)
        except RecursionError:
            raise Undescribable(type(value)) from None
        self.text = self._digest.hexdigest()[:16]

    def _write(self, *parts: object) -> None:
        self._digest.update(repr(parts).encode(errors="backslashreplace"))

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in SCALARS or isinstance(value, PurePath):
            self._write(value)
        elif isinstance(value, type | FunctionType | ModuleType):
            self._add_definition(value)
        elif kind is tuple:
            self._add_items(kind, value)
        elif id(value) in self._numbers:
            self._write("again", self._numbers[id(value)])
        else:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
            self._add_object(value)

    def _add_items(self, kind: type, items: Any) -> None:
        self._write(kind.__name__, len(items))
        for item in items:
            self._add(item)

    def _add_definition(self, definition: Definition) -> None:
        if name := self._name_of(definition):
            self._write(name)
        elif id(definition) not in self._numbers:
            # A library made this function, as `torch.no_grad()` does. It may hold the user's function and arguments.
            assert isinstance(definition, FunctionType)
            self._numbers[id(definition)] = -1
            self._write(definition.__code__.co_qualname)
            self._add(getattr(definition, "__wrapped__", None))
            for cell in definition.__closure__ or ():
                with suppress(Undescribable, ValueError):  # the library's own machinery, or an empty cell
                    self._add(cell.cell_contents)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._add_items(kind, value)
        elif kind in (dict, MappingProxyType):
            self._add_items(dict, [part for pair in value.items() for part in pair])
        elif isinstance(value, set | frozenset):
            self._write("set", sorted(ValueDigest(member, self._name_of).text for member in value))
        elif isinstance(value, torch.Tensor):
            dense = value.detach().to_dense().cpu().resolve_conj().contiguous()
            self._write(value.dtype, value.shape, value.requires_grad)
            self._digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject and not np.ma.isMaskedArray(value):
            self._write(value.dtype, value.shape)
            self._digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, torch.Generator) and value is not torch.default_generator:
            self._add(value.get_state())
        elif _cannot_change_a_result(value):
            self._write("without effect")
        else:
            self._add(_parts(value))


def _parts(value: Any) -> Any:
    """What the object is made of. For most, that is what pickle would store."""
    match value:
        case staticmethod() | classmethod():
            return type(value), value.__func__
        case property():
            return value.fget, value.fset
        case cached_property():
            return value.func
        case ReferenceType():
            return value()
    if is_cached_function(value):
        return value.__wrapped__
    if hasattr(type(value), "__func__"):  # a bound method
        return value.__func__, value.__self__
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # each kind of object refuses in its own way
        raise Undescribable(type(value)) from None
    if isinstance(reduced, str):
        return type(value), str(getattr(value, "__module__", "")), reduced
    return *reduced[:3], *(list(items or ()) for items in reduced[3:5])


def is_cached_function(value: object) -> bool:
    return hasattr(type(value), "cache_clear")


def _cannot_change_a_result(value: object) -> bool:
    if any(value is other for other in (*_MANAGED_BY_THE_RUN, sys.stdout, sys.stderr)):
        return True
    if any((kind.__module__.partition(".")[0], kind.__name__) in _RECORDERS for kind in type(value).__mro__):
        return True
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return isinstance(value, type(threading.Lock()) | type(threading.RLock()))
