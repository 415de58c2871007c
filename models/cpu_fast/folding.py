"""BatchNorm with fixed statistics is a scale and a shift, which the convolution before it can take over."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import NamedTuple

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from colorfast.models.cpu_fast.small_maps import SmallMapConv2d
from colorfast.models.cpu_fast.winograd import WinogradConv2d

_PLAIN_CONVS = (nn.Conv2d, SmallMapConv2d, WinogradConv2d)  # other subclasses may transform their weights


class Pair(NamedTuple):
    conv: nn.Conv2d
    norm: nn.BatchNorm2d
    owner: nn.Module
    norm_name: str

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that does both. Gradients reach the parameters of each."""
        conv, norm = self.conv, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
        return conv.weight * scale.view(-1, 1, 1, 1), shift * scale + norm.bias


def foldable(model: nn.Module) -> list[Pair]:
    """Each convolution whose output is known to go to a BatchNorm with fixed statistics, and nowhere else."""
    uses = Counter(module for _, module in model.named_modules(remove_duplicate=False))
    pairs = []
    for owner in uses:
        names: Iterable[tuple[str, str]] = ()
        if type(owner) in (ResNet, BasicBlock, Bottleneck):
            names = [(f"conv{n}", f"bn{n}") for n in (1, 2, 3)]
        elif type(owner) is nn.Sequential:
            names = pairwise(owner._modules)
        for conv_name, norm_name in names:
            conv, norm = owner._modules.get(conv_name), owner._modules.get(norm_name)
            if isinstance(conv, nn.Conv2d) and type(conv) in _PLAIN_CONVS and type(norm) is nn.BatchNorm2d:
                is_fixed = norm.affine and norm.running_var is not None and not norm.training
                if is_fixed and all(uses[layer] == 1 and not _is_watched(layer) for layer in (conv, norm)):
                    pairs.append(Pair(conv, norm, owner, norm_name))
    return pairs


@contextmanager
def folded_for_a_pass(model: nn.Module, x: Tensor) -> Iterator[None]:
    """Where maps are larger than filters, this spares a step their passes through BatchNorm, and half its memory."""
    # A hook on any layer might read the others' weights.
    has_global_hooks = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
    is_watched = has_global_hooks or any(map(_is_watched, model.modules()))
    pairs = [] if is_watched else foldable(model)
    with ExitStack() as undoing:
        for pair in pairs:
            if 4 * pair.conv.weight.numel() <= x.numel():
                weight, bias = pair.folded()
                # An instance's own attributes hide its parameters and methods, and leave those in place.
                vars(pair.conv).update(weight=weight, bias=bias)
                vars(pair.norm).update(forward=lambda y: y)
                for layer, name in ((pair.conv, "weight"), (pair.conv, "bias"), (pair.norm, "forward")):
                    undoing.callback(vars(layer).pop, name)
        yield


def _is_watched(layer: nn.Module) -> bool:
    """Whether a strategy hooks or patches the layer, and so must see its own values."""
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    return any(hooks) or "forward" in vars(layer)
