"""A model as it is evaluated: the same function, with less work."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, pairwise

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


@torch.no_grad()
def inference_copy(model: nn.Module) -> nn.Module:
    """`model` in eval mode with BatchNorm folded into the convolutions, valid until `model` next changes.

    The modules are copies, so `model` keeps its modes, but tensors that need no folding are shared.
    """
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    copy = deepcopy(model, shared).eval()
    for owner, conv_name, norm_name in list(_adjacent_layers(copy)):
        conv, norm = getattr(owner, conv_name, None), getattr(owner, norm_name, None)
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            setattr(owner, norm_name, nn.Identity())
    return copy


def _adjacent_layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """Names of layers whose output is known to go straight to the next and nowhere else."""
    for module in model.modules():
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            yield from ((module, f"conv{n}", f"bn{n}") for n in (1, 2, 3))
        elif type(module) is nn.Sequential:
            names = list(module._modules)
            yield from ((module, first, second) for first, second in pairwise(names))
