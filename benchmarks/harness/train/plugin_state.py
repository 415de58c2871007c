"""A strategy's attributes as plain tensors, lists and dicts, and back.

Pickle would do this in a line, but would let a stranger's run folder execute code. Here a file cannot
choose what is called: an object comes back by having its state set, and only if its class is in a trusted module.
Tuples in the plain form are tags: ("kind", ...).
"""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from copy import copy, deepcopy
from enum import Enum
from functools import reduce
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from colorfast.errors import UserError

_PLAIN = (type(None), bool, int, float, str, torch.device, torch.dtype, torch.Size)
_MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
_BUILT_IN: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_MAPPINGS, list, deque, set, frozenset, tuple, int, float, torch.zeros, torch.ones)
}
_TRUSTED = ("avalanche.", "colorfast.", "timm.", "torch.nn.", "torch.optim.", "torchvision.transforms.")


class Codec:
    """`live` names the objects that the run saves itself, such as the model: a strategy's link to one stays a link.

    `modules` names the user's own modules, whose classes and functions are trusted too.
    """

    def __init__(self, live: Mapping[str, Any], modules: Mapping[str, ModuleType]) -> None:
        self.live, self.modules = live, modules
        self._live_names = {id(item): name for name, item in live.items()}
        self._storages = {_storage(item): name for name, item in live.items() if isinstance(item, Tensor)}

    def encode(self, value: Any, where: str) -> Any:
        """The plain form, which shares its tensors with `value`. Afterwards `bytes` is the size of those."""
        self._met: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id from being reused
        self._sizes: dict[int, int] = {}
        plain = self._encode(value, where)
        self.bytes = sum(self._sizes.values())
        return plain

    def decode(self, plain: Any) -> Any:
        self._made: list[Any] = []
        return self._decode(deepcopy(plain))

    def _encode(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if id(value) in self._live_names:
            return ("live", self._live_names[id(value)])
        if kind in (tuple, frozenset) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return ("fixed", self._name(kind, where), [self._encode(item, where) for item in value])
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return ("name", self._name(value, where))
        if isinstance(value, Enum):
            return ("member", self._name(kind, where), value.name)
        if isinstance(value, Path):
            return ("path", str(value))
        if id(value) in self._met:
            return ("again", self._met[id(value)][0])
        self._met[id(value)] = (len(self._met), value)
        return self._encode_mutable(value, where)

    def _encode_mutable(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind in (Tensor, nn.Parameter):
            if value.numel() and (name := self._storages.get(_storage(value))):
                return ("view", name, list(value.shape), list(value.stride()), value.storage_offset())
            self._sizes[_storage(value)] = value.untyped_storage().nbytes()
            learns = value.requires_grad and value.is_leaf
            if kind is Tensor and value.is_cpu and not learns:
                return value.detach()
            return ("tensor", value.detach(), not value.is_cpu, kind is nn.Parameter, learns)
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
            self._sizes[id(value)] = value.nbytes
            return ("array", torch.from_numpy(np.array(value)), kind is np.ndarray)
        if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            return ("numpy generator", value.bit_generator.state)
        if kind is np.random.RandomState:
            return ("numpy legacy generator", self._encode(value.get_state(), where))
        if kind is random.Random:
            return ("python generator", self._encode(value.getstate(), where))
        if kind is torch.Generator:
            return ("torch generator", value.device, value.get_state())
        if kind is list:
            return [self._encode(item, where) for item in value]
        if kind in (set, deque):
            return (kind.__name__, getattr(value, "maxlen", None), [self._encode(item, where) for item in value])
        if kind is dict and all(type(key) is str for key in value):
            return {key: self._encode(item, f"{where}.{key}") for key, item in value.items()}
        if kind in _MAPPINGS:
            factory = self._encode(getattr(value, "default_factory", None), where)
            pairs = [[self._encode(part, where) for part in pair] for pair in value.items()]
            return ("mapping", kind.__name__, factory, pairs)
        # Anything with state outside its attributes has a __new__ of its own, or slots.
        if kind.__new__ is not object.__new__ or any(vars(base).get("__slots__") for base in kind.__mro__):
            raise _cannot_save(where, kind)
        return ("object", self._name(kind, where), self._encode(copy(value.__getstate__()), where))

    def _decode(self, plain: Any) -> Any:
        match plain:
            case _ if type(plain) in _PLAIN:
                return plain
            case tuple(("live", name)):
                return self.live[name]
            case tuple(("fixed", name, items)):
                kind, items = self._find(name), list(map(self._decode, items))
                return frozenset(items) if kind is frozenset else tuple.__new__(kind, items)
            case tuple(("name", name)):
                return self._find(name)
            case tuple(("member", name, member)):
                return self._find(name).__members__[member]
            case tuple(("path", text)):
                return Path(text)
            case tuple(("again", number)):
                return self._made[number]
        # Made empty and then filled, so that a value can lead back to itself.
        self._made.append(value := self._make(plain))
        self._fill(value, plain)
        return value

    def _make(self, plain: Any) -> Any:
        match plain:
            case Tensor():
                return plain
            case list() | dict():
                return type(plain)()
            case ("view", name, shape, stride, offset):
                return self.live[name].detach().as_strided(shape, stride, offset)
            case ("tensor", tensor, on_device, is_parameter, learns):
                tensor = tensor.to(self.live["trainer"].device) if on_device else tensor
                return nn.Parameter(tensor, learns) if is_parameter else tensor.requires_grad_(learns)
            case ("array", tensor, is_array):
                return tensor.numpy() if is_array else tensor.numpy()[()]
            case ("numpy generator", _):
                return np.random.default_rng(0)
            case ("numpy legacy generator", _):
                return np.random.RandomState(0)
            case ("python generator", _):
                return random.Random(0)
            case ("torch generator", device, state):
                return torch.Generator(device).set_state(state)
            case ("set", _, _):
                return set()
            case ("deque", longest, _):
                return deque(maxlen=longest)
            case ("mapping", name, _, _) if _BUILT_IN[name] in _MAPPINGS:
                return _BUILT_IN[name]()
            case ("object", name, _):
                return object.__new__(self._find(name))
        raise ValueError("unknown kind of state")

    def _fill(self, value: Any, plain: Any) -> None:
        match plain:
            case list():
                value.extend(map(self._decode, plain))
            case dict():
                value.update({key: self._decode(item) for key, item in plain.items()})
            case ("numpy generator", state):
                value.bit_generator.state = state
            case ("numpy legacy generator", state):
                value.set_state(self._decode(state))
            case ("python generator", state):
                value.setstate(self._decode(state))
            case ("set", _, items):
                value.update(map(self._decode, items))
            case ("deque", _, items):
                value.extend(map(self._decode, items))
            case ("mapping", _, factory, pairs):
                if factory is not None:
                    value.default_factory = self._decode(factory)
                value.update({self._decode(key): self._decode(item) for key, item in pairs})
            case ("object", _, state) if state is not None:
                getattr(value, "__setstate__", vars(value).update)(self._decode(state))

    def _name(self, item: Any, where: str) -> str:
        if _BUILT_IN.get(name := item.__name__) is item:
            return name
        module = next((alias for alias, own in self.modules.items() if own.__name__ == item.__module__), None)
        name = f"{module or item.__module__}:{item.__qualname__}"
        try:
            if self._find(name) is item:
                return name
        except LookupError, AttributeError:
            pass
        raise _cannot_save(where, item)

    def _find(self, name: str) -> Any:
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        alias, _, qualified = name.partition(":")
        module = sys.modules[alias] if alias.startswith(_TRUSTED) else self.modules[alias]
        item: Any = reduce(getattr, qualified.split("."), module)
        if item.__module__ != module.__name__:  # something that the module merely imported
            raise LookupError(name)
        return item


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _cannot_save(where: str, item: Any) -> UserError:
    return UserError(
        f"{where} holds a {item.__qualname__}, which cannot be saved, so the run could not be resumed. Keep numbers, "
        "tensors, arrays, modules and containers of them, or give the strategy `state_dict` and `load_state_dict`."
    )
