"""A network without its weights, as a pickle that another process can load with no trainer and no data."""

from annotationlib import Format, get_annotations
from collections.abc import Hashable, Iterable, Mapping
from io import BytesIO
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from avalanche.benchmarks.utils import AvalancheDataset
from torch import Tensor, nn

from colorfast.benchmarks.harness.train import snapshot
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.strategies.core.trainer import Trainer


class _Slot(NamedTuple):
    """How a tensor of the state dict was held."""

    is_parameter: bool
    requires_grad: bool
    is_channels_last: bool


class PackedModel(NamedTuple):
    content: bytes
    slots: dict[str, _Slot]

    def unpack(self, weights: Mapping[str, Tensor]) -> nn.Module:
        """On the CPU. Only for a pickle that is trusted."""
        tensors: dict[Hashable, Tensor] = {}
        for name, slot in self.slots.items():
            tensor = weights[name].clone(
                memory_format=torch.channels_last if slot.is_channels_last else torch.contiguous_format
            )
            tensors[name] = nn.Parameter(tensor, slot.requires_grad) if slot.is_parameter else tensor
        return snapshot.load(self.content, tensors)


def pack_model(model: nn.Module) -> PackedModel:
    tensors = {name: item for name, item in model.state_dict(keep_vars=True).items() if isinstance(item, Tensor)}
    slots = {
        name: _Slot(isinstance(tensor, nn.Parameter), tensor.requires_grad, _is_channels_last(tensor))
        for name, tensor in tensors.items()
    }
    return PackedModel(pack(model, tensors), slots)


def pack(value: Any, shared: Mapping[Any, Any] = {}) -> bytes:
    _Packer(file := BytesIO(), shared).dump(value)
    return file.getvalue()


def settle_annotations(definitions: Iterable[Any]) -> None:
    """Cloudpickle evaluates annotations, which fails on a name that was imported only for type checkers."""
    for definition in definitions:
        if isinstance(definition, type | FunctionType):
            try:
                get_annotations(definition)
            except NameError:
                definition.__annotations__ = get_annotations(definition, format=Format.STRING)


class _Packer(snapshot.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Trainer | Examples | AvalancheDataset):  # a hook's strategy refers to them
            return type(None), ()
        return super().reducer_override(item)

    def reduce_memory(self, content: Tensor) -> Any:
        return super().reduce_memory(content.cpu())

    def namespace(self, function: FunctionType) -> dict[str, Any] | ModuleType | None:
        """The process that loads it has another `__main__`."""
        return None if function.__globals__.get("__name__") == "__main__" else super().namespace(function)


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.ndim == 4 and tensor.stride(1) == 1 and tensor.is_contiguous(memory_format=torch.channels_last)
