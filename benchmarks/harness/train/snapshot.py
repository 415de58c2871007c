"""Copies of a training's whole state: as bytes for a checkpoint, or in memory for a test.

It is one pickle, so objects that were shared stay shared. Plain pickle would lose what is added here: tensors that
share memory, gradients, hooks, closures, and whatever an optimiser or a layer keeps beside its usual attributes.
"""

import copyreg
import marshal
import pickle
import sys
from annotationlib import ForwardRef
from collections.abc import Callable, Hashable, Mapping
from io import BytesIO, IOBase
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import ReferenceType

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

Shared = Mapping[Hashable, Any]  # objects that are not copied, but stand for themselves on both sides, by name
_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__dict__", "__module__", "__name__", "__qualname__")


def dump(value: Any, file: Any, shared: Shared) -> None:
    Pickler(file, shared).dump(value)


def load(content: bytes | memoryview, shared: Shared) -> Any:
    """Only for bytes that this user wrote: a pickle can run any code."""
    return _Unpickler(BytesIO(content), shared).load()


def clone[Value](value: Value, shared: Shared) -> Value:
    """An independent copy. An object that cannot be copied, such as an open file, is shared with it."""
    pickler = _Cloner(file := BytesIO(), shared)
    pickler.dump(value)
    return load(file.getbuffer(), pickler.shared)


class _Memory(NamedTuple):
    """The bytes under some tensors."""

    content: Tensor


class Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, shared: Shared) -> None:
        super().__init__(file, protocol=5)
        self.shared = dict(shared)
        self._names = {id(item): name for name, item in shared.items()}
        self._memories: dict[int, _Memory] = {}

    def persistent_id(self, item: Any) -> Hashable | None:
        return self._names.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        match item:
            case _Memory():
                return self.reduce_memory(item.content)
            case Tensor() if type(item) in (Tensor, nn.Parameter) and item.layout is torch.strided:
                return self._reduce_tensor(item)
            case np.ndarray() if type(item) is np.ndarray and (view := _reduce_view(item)):
                return view
            case nn.Module() | torch.optim.Optimizer() if _has_only_attributes(item):
                return object.__new__, (type(item),), _attributes(item), None, None, _set_attributes
            case FunctionType() if not _has_a_name(item) and (namespace := self.namespace(item)) is not None:
                attributes = {name: getattr(item, name) for name in _FUNCTION_ATTRIBUTES}
                return _function, (item.__code__, namespace, item.__closure__), attributes, None, None, _set_each
            case ForwardRef():  # a name for type checkers only. It holds its whole namespace
                return ForwardRef, (item.__forward_arg__,)
            case CodeType():
                return marshal.loads, (marshal.dumps(item),)
            case CellType():
                return _empty_cell, (), _cell_content(item), None, None, _set_each
            case ReferenceType() if type(item) is ReferenceType:
                return _weak_reference, (item(),)
            case IOBase() if not isinstance(item, BytesIO) and item not in (sys.stdout, sys.stderr):
                raise TypeError("cannot pickle an open file")
        return super().reducer_override(item)

    def _reduce_tensor(self, tensor: Tensor) -> Any:
        storage = tensor.untyped_storage()
        if storage._cdata not in self._memories:
            content = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._memories[storage._cdata] = _Memory(content)
        place = (tensor.storage_offset(), tensor.shape, tensor.stride())
        # Between two steps, what was computed from the weights has no use for its gradient any more.
        learns = tensor.requires_grad and tensor.is_leaf
        attributes = dict(vars(tensor))
        if tensor.is_leaf:
            names = ("grad", "_backward_hooks", "_post_accumulate_grad_hooks")
            attributes |= {name: value for name in names if (value := getattr(tensor, name)) is not None}
        arguments = (type(tensor), self._memories[storage._cdata], tensor.dtype, place, learns)
        return _tensor, arguments, attributes, None, None, _set_each

    def reduce_memory(self, content: Tensor) -> Any:
        return _memory, (pickle.PickleBuffer(content.cpu().numpy()), content.device.type)

    def namespace(self, function: FunctionType) -> dict[str, Any] | ModuleType | None:
        """The function's globals, or the module that they belong to."""
        if id(function.__globals__) in self._names:
            return function.__globals__
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        return module if module and vars(module) is function.__globals__ else None


class _Cloner(Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type | ModuleType | CodeType):
            return self._share(item)
        try:
            reduced = super().reducer_override(item)
            if reduced is not NotImplemented or isinstance(item, FunctionType) or type(item) in self.dispatch_table:
                return reduced
            return item.__reduce_ex__(5)
        except Exception:  # each kind of object refuses in its own way
            return self._share(item)

    def persistent_id(self, item: Any) -> Hashable | None:
        return item.number if type(item) is _Name else self._names.get(id(item))

    def reduce_memory(self, content: Tensor) -> Any:
        return self._share(content.clone())

    def _share(self, item: Any) -> Any:
        number = len(self.shared)
        self.shared[number] = item
        return _same, (_Name(number),)


class _Name:
    def __init__(self, number: int) -> None:
        self.number = number


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BytesIO, shared: Shared) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, name: Hashable) -> Any:
        return self._shared[name]


def _same(item: Any) -> Any:
    return item


def _memory(content: bytearray, device_type: str) -> Tensor:
    # Copied even for a CPU: torch aligns its own memory, and some kernels round differently on memory that is not.
    return torch.from_numpy(np.frombuffer(content, np.uint8)).to(device_type, copy=True)


def _tensor(kind: type[Tensor], memory: Tensor, dtype: torch.dtype, place: tuple[Any, ...], learns: bool) -> Tensor:
    tensor = torch.empty(0, dtype=dtype, device=memory.device).set_(memory.untyped_storage(), *place)
    return nn.Parameter(tensor, learns) if kind is nn.Parameter else tensor.requires_grad_(learns)


def _reduce_view(array: np.ndarray) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    base: Any = array.base
    if isinstance(base, Tensor) and base.shape == array.shape:
        return _array_of, (base,)
    if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject and array.size:
        offset = array.ctypes.data - base.ctypes.data
        return _view_of, (base, array.shape, array.dtype, offset, array.strides)
    return None


def _array_of(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _view_of(base: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, base.ravel("K").data, offset, strides)


def _has_only_attributes(item: object) -> bool:
    kind = type(item)
    return (
        kind.__new__ is object.__new__ and kind.__reduce__ is object.__reduce__ and kind not in copyreg.dispatch_table
    )


def _attributes(item: object) -> dict[str, Any]:
    attributes = dict(vars(item))
    if attributes.get("_compiled_call_impl"):
        attributes["_compiled_call_impl"] = "to be compiled again"
    return attributes


def _set_attributes(item: Any, attributes: dict[str, Any]) -> None:
    vars(item).update(attributes)
    if isinstance(item, torch.optim.Optimizer):
        item._patch_step_function()  # which makes `step` call its hooks, once in each process
    elif attributes.get("_compiled_call_impl"):
        item.compile(dynamic=True)


def _set_each(item: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(item, name, value)


def _has_a_name(function: FunctionType) -> bool:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _function(code: CodeType, namespace: Any, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(namespace) if isinstance(namespace, ModuleType) else namespace, closure=closure)


def _cell_content(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:  # it is empty
        return {}


def _empty_cell() -> CellType:
    return CellType()


def _weak_reference(target: Any) -> ReferenceType[Any]:
    return ReferenceType(set() if target is None else target)  # the set is freed at once
