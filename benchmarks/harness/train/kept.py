"""What the strategies keep at the end of training: its size, and a plain copy for the run's folder."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.benchmarks.utils import AvalancheDataset
from torch import Tensor, nn

from colorfast.benchmarks.harness.identity.libraries import is_library
from colorfast.strategies.core.trainer import Trainer


class Kept(NamedTuple):
    bytes: int  # in tensors and arrays, without the model and its optimiser
    rows: set[int]  # in Avalanche datasets
    has_inputs: bool  # whether some of the tensors are examples


def measure_kept(trainer: Trainer, variables: Iterable[Any], shared: Iterable[Any]) -> Kept:
    """`variables` are the values of the user's globals and class attributes that training has changed."""
    model, x = trainer.model, trainer.mbatch[0] if trainer.mbatch else None
    in_use = [*model.parameters(), *model.buffers(), *(parameter.grad for parameter in model.parameters())]
    in_use += _reachable([trainer.mbatch, trainer.mb_output], set())
    not_kept = {_address(item) for item in in_use if isinstance(item, Tensor)}
    passed_over = [trainer, trainer.optimizer, x, trainer.stream_rows, *model.modules(), *shared]
    sizes: dict[int, int] = {}
    rows: set[int] = set()
    has_inputs = False
    weight_shapes = {parameter.shape for parameter in model.parameters()}  # a copy of a layer can look like images
    for item in _reachable([*trainer.strategies, *variables], set(map(id, passed_over))):
        if isinstance(item, AvalancheDataset):
            rows.update(getattr(item, "rows", ()))
        elif isinstance(item, np.ndarray):
            sizes[id(item)] = item.nbytes
            has_inputs |= _holds_images_like(item, x) and item.shape not in weight_shapes
        elif isinstance(item, Tensor):
            if _address(item) not in not_kept:
                sizes[_address(item)] = item.untyped_storage().nbytes() if item.layout is torch.strided else 0
                has_inputs |= _holds_images_like(item, x) and not item.requires_grad and item.shape not in weight_shapes
        elif type(item) is type(x) and x is not None:
            has_inputs = True
    return Kept(sum(sizes.values()), rows, has_inputs)


def plain_state(trainer: Trainer) -> dict[str, Any]:
    """Tensors, numbers and text, in lists and dicts. Any other object is replaced by the name of its type."""
    model = trainer.model
    passed_over = set(map(id, [trainer, trainer.optimizer, *model.modules(), *model.parameters(), *model.buffers()]))
    states = {}
    for plugin in trainer.strategies:
        state = plugin.state_dict() if hasattr(plugin, "state_dict") else vars(plugin)
        states[type(plugin).__name__] = _plain(state, passed_over)
    return {"strategies": states, "memory": {"rows": [int(row) for row in trainer.reservoir.rows]}}


def _reachable(roots: list[Any], passed_over: set[int]) -> Iterator[Any]:
    met, waiting = set(passed_over), list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) in met or isinstance(item, type | ModuleType | np.random.Generator | int | float | str):
            continue
        met.add(id(item))
        yield item
        if isinstance(item, FunctionType):  # not its globals
            waiting += chain(item.__closure__ or (), item.__defaults__ or ())
        elif not isinstance(item, Tensor | np.ndarray | AvalancheDataset) and not hasattr(item, "f_globals"):
            waiting += gc.get_referents(item)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _holds_images_like(array: Tensor | np.ndarray, x: object) -> bool:
    """In any order of channels and sides, or flattened."""
    if not isinstance(x, Tensor) or x.ndim < 3:
        return False
    image = list(x.shape[1:])
    is_flattened = (
        array.ndim == 2 and array.shape[1] == x[0].numel() != array.shape[0] and x.ndim == 4 and image[0] == 3
    )
    return is_flattened or sorted(array.shape[-len(image) :]) == sorted(image)


def _plain(value: Any, passed_over: set[int]) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if id(value) in passed_over:
        return f"<{type(value).__name__}>"
    inside = passed_over | {id(value)} if not isinstance(value, Tensor) else passed_over
    match value:
        case Tensor():
            return value.detach().cpu().as_subclass(Tensor)
        case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
            return torch.from_numpy(np.array(value))
        case nn.Module() | torch.optim.Optimizer():
            return _plain(value.state_dict(), inside)
        case Mapping():
            keys = [key if type(key) in (int, str) else f"{number}" for number, key in enumerate(value)]
            return {key: _plain(item, inside) for key, item in zip(keys, value.values(), strict=True)}
        case list() | tuple() | deque() | set():
            return [_plain(item, inside) for item in value]
    module = type(value).__module__
    if hasattr(value, "__dict__") and (module.startswith("colorfast.models") or not is_library(module)):
        return _plain(vars(value), inside)
    return f"<{type(value).__name__}>"
