"""What the strategies keep: its size, and a plain copy for the run's folder."""

import gc
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.benchmarks.utils import AvalancheDataset
from PIL import Image
from torch import Tensor, nn

from colorfast.benchmarks.harness.identity.libraries import is_library
from colorfast.strategies.core.trainer import Trainer

_SHORTEST_TUPLE = 9  # a shorter one is a shape or a setting


class Kept(NamedTuple):
    bytes: int  # beyond those of the model as it was built, and of its optimiser
    rows: set[int]  # in the memory, and in Avalanche datasets
    has_inputs: bool  # whether some of the bytes are examples


def bytes_in(model: nn.Module) -> int:
    return sum(dict(map(_extent, _reachable([model], set()))).values())


def measure_kept(trainer: Trainer, others: Iterable[Any], shared: Iterable[Any], model_bytes: int) -> Kept:
    """`others` are further places where a strategy may keep things, such as the user's changed globals."""
    model, x = trainer.model, trainer.mbatch[0] if trainer.mbatch else None
    of_step = [*_reachable([trainer.mbatch], set()), trainer.mb_output, trainer.mb_features]
    of_step += [parameter.grad for parameter in model.parameters()]
    not_kept = {_address(item) for item in of_step if isinstance(item, Tensor)}
    passed_over = [trainer, trainer.optimizer, trainer.reservoir, trainer.stream_rows, trainer.mb_rows, x, *shared]
    roots = [model, trainer._criterion, *trainer.strategies, *_added_to(trainer.optimizer), *others]
    sizes: dict[int, int] = {}
    rows = set(trainer.reservoir.rows)
    image_sizes = []
    weight_shapes = {parameter.shape for parameter in model.parameters()}  # a copy of a layer can look like images
    for item in _reachable(roots, set(map(id, passed_over))):
        address, size = _extent(item)
        if address in not_kept:
            continue
        sizes[address] = size
        if isinstance(item, AvalancheDataset):
            rows.update(getattr(item, "rows", ()))
        elif isinstance(item, Tensor | np.ndarray):
            if _holds_images_like(item, x) and not isinstance(item, nn.Parameter) and item.shape not in weight_shapes:
                image_sizes.append(size)
        elif type(item) is type(x) and x is not None:
            image_sizes.append(0)
    extra = max(sum(sizes.values()) - model_bytes, 0)
    return Kept(extra, rows, any(size <= extra for size in image_sizes))  # a model may come with an image of its own


def _added_to(optimizer: torch.optim.Optimizer) -> Iterator[Any]:
    """Whatever its state holds besides moments and step counts."""
    for parameter, state in optimizer.state.items():
        for value in state.values() if isinstance(parameter, Tensor) else [state]:
            if not isinstance(value, Tensor) or value.shape not in ((), parameter.shape):
                yield value


def _extent(item: Any) -> tuple[int, int]:
    """Where an object's own data is, and its bytes. A Python number counts as 8."""
    match item:
        case Tensor():
            return _address(item), item.untyped_storage().nbytes() if item.layout is torch.strided else 0
        case np.ndarray() | np.generic():
            return id(item), item.nbytes
        case bytes() | bytearray() | array() | BytesIO():
            return id(item), len(item.getvalue()) if isinstance(item, BytesIO) else memoryview(item).nbytes
        case Image.Image():
            return id(item), item.width * item.height * len(item.getbands())
        case list() | deque() | tuple() if not isinstance(item, tuple) or len(item) >= _SHORTEST_TUPLE:
            return id(item), 8 * sum(type(value) in (int, float) for value in item)
    return id(item), 0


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
        elif not isinstance(item, Tensor | np.ndarray | AvalancheDataset | BytesIO) and not hasattr(item, "f_globals"):
            waiting += gc.get_referents(item)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _holds_images_like(values: Tensor | np.ndarray, x: object) -> bool:
    """In any order of channels and sides, or flattened."""
    if not isinstance(x, Tensor) or x.ndim < 3:
        return False
    image = list(x.shape[1:])
    is_flattened = (
        values.ndim == 2 and values.shape[1] == x[0].numel() != values.shape[0] and x.ndim == 4 and image[0] == 3
    )
    return is_flattened or sorted(values.shape[-len(image) :]) == sorted(image)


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
    if hasattr(value, "__dict__") and (
        module.startswith(("colorfast.models", "colorfast.strategies")) or not is_library(module)
    ):
        return _plain(vars(value), inside)
    return f"<{type(value).__name__}>"
