"""A model as it is evaluated: the same function, with less work."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from colorfast.models.classifier import Classifier
from colorfast.models.cpu_fast.folding import foldable
from colorfast.models.cpu_fast.winograd import WinogradConv2d


class Frozen(nn.Module):
    """A network that is never trained, and always behaves as it does when tested."""

    def __init__(self, fixed: nn.Module) -> None:
        super().__init__()
        self.fixed = fixed.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, x: Any) -> Tensor:
        return self.fixed(x)


def with_tensors(model: nn.Module, replacements: Mapping[Tensor, Tensor]) -> nn.Module:
    """A copy of `model`'s modules that shares its parameters and buffers, but for those replaced."""
    tensors = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    for old, new in replacements.items():
        tensors[id(old)] = nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
    return deepcopy(model, tensors)


def inference_copy(model: nn.Module) -> nn.Module:
    """`model` in eval mode with BatchNorm folded into the convolutions, valid until `model` next changes.

    The modules are copies, so `model` keeps its modes, but tensors that need no folding are shared.
    """
    copy = with_tensors(model, {}).eval()
    fold_for_inference(copy)
    return copy


@torch.no_grad()
def fold_for_inference(copy: nn.Module) -> None:
    """In place, for a model in eval mode that will not be trained again."""
    for pair in foldable(copy):
        pair.conv.weight, pair.conv.bias = (nn.Parameter(tensor, requires_grad=False) for tensor in pair.folded())
        setattr(pair.owner, pair.norm_name, nn.Identity())
    for module in copy.modules():
        if isinstance(module, WinogradConv2d):
            module.final_filters = {}
        elif isinstance(module, Classifier):
            module.folds = False  # nothing is left to fold, so a pass need not look
