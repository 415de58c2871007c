"""A model as it is evaluated: the same function, with less work."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import chain, pairwise
from typing import Any, Self

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from colorfast.models.small_maps import SmallMapConv2d
from colorfast.models.winograd import WinogradConv2d

_PLAIN_CONVS = (nn.Conv2d, SmallMapConv2d, WinogradConv2d)  # other subclasses may transform their weights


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


@torch.no_grad()
def inference_copy(model: nn.Module) -> nn.Module:
    """`model` in eval mode with BatchNorm folded into the convolutions, valid until `model` next changes.

    The modules are copies, so `model` keeps its modes, but tensors that need no folding are shared.
    """
    copy = with_tensors(model, {}).eval()
    for owner, conv_name, norm_name in list(_adjacent_layers(copy)):
        conv, norm = getattr(owner, conv_name, None), getattr(owner, norm_name, None)
        if isinstance(conv, nn.Conv2d) and type(conv) in _PLAIN_CONVS and type(norm) is nn.BatchNorm2d:
            assert norm.running_mean is not None and norm.running_var is not None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            setattr(owner, norm_name, nn.Identity())
    for module in copy.modules():
        if isinstance(module, WinogradConv2d):
            module.final_filters = {}
    return copy


def _adjacent_layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """Names of layers whose output is known to go straight to the next and nowhere else."""
    for module in model.modules():
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            yield from ((module, f"conv{n}", f"bn{n}") for n in (1, 2, 3))
        elif type(module) is nn.Sequential:
            names = list(module._modules)
            yield from ((module, first, second) for first, second in pairwise(names))
