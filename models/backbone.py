"""timm networks, with pretrained weights, a file's or none."""

import warnings
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from importlib import import_module
from typing import Any

import timm
import torch
from torch import Tensor, nn

from colorfast.errors import UserError, unknown_name
from colorfast.models.weights import StateDict, load_weights, weights_choice, weights_file
from colorfast.storage import remembered_digest

# torchvision's first ImageNet weights, which these bare names mean in the literature but not in timm.
_WEIGHT_TAGS = {f"resnet{depth}": f"resnet{depth}.tv_in1k" for depth in (18, 34, 50, 101, 152)}
_POSITION_TENSORS = ("pos_embed", "rel_pos", "relative_position", "attention_biases")
_ADDED_HEAD = "added_head"

# Resampling a Swin's position tables sets off two of torch's notices about timm's own code.
warnings.filterwarnings("ignore", category=UserWarning, module="timm.layers.interpolate")


class PooledEncoder(nn.Module):
    """A timm encoder that has no classifier, with a linear layer over the mean of its output."""

    def __init__(self, encoder: Any, image_size: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.pretrained_cfg = encoder.pretrained_cfg
        self.reset_classifier(0)
        with torch.no_grad():
            self.num_features = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        self.train()

    def get_classifier(self) -> nn.Module:
        return self.encoder.get_submodule(_ADDED_HEAD)

    def reset_classifier(self, classes: int) -> None:
        # It is kept inside the encoder, so that a file loads into the encoder with or without a head.
        self.encoder.add_module(_ADDED_HEAD, nn.Linear(self.num_features, classes) if classes else nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        if features.ndim == 4 and getattr(self.encoder, "output_fmt", "NCHW") == "NCHW":
            features = features.permute(0, 2, 3, 1)
        positions = features.reshape(len(features), -1, features.shape[-1])
        return self.get_classifier()(positions.mean(dim=1))


def check_timm_name(name: str, kind: str = "model") -> None:
    if not timm.is_model(name):
        raise unknown_name(kind, name, timm.list_models(), "Give a name from timm.list_models().")
    if "." in name and name not in timm.list_pretrained():
        raise unknown_name(kind, name, timm.list_pretrained(), "Give a name from timm.list_pretrained().")


def weights_digest(weights: str) -> str | None:
    """The SHA-256 of the file that the setting `weights` names, if it names one, and of the part that it chooses."""
    path = weights_file(weights)
    if path is None:
        return None
    digest = remembered_digest(path)
    choice = weights_choice(weights)
    return sha256(f"{digest}:{choice}".encode()).hexdigest() if choice else digest


def compared_weights(weights: str) -> str:
    """What tells two values of the setting apart: a file's content, and not its path."""
    return weights_digest(weights) or weights


def load_backbone(
    name: str, weights: str, *, image_size: int | None = None, replace_head: Callable[[Any], object] | None = None
) -> Any:
    """`weights` is `pretrained`, `random` (drawn from torch's generator) or a path.

    `replace_head` is called with the network before a file is loaded, so that the file's head can fill the new one.
    """
    check_timm_name(name)
    name = _WEIGHT_TAGS.get(name, name)
    path = weights_file(weights)
    network = _create(name, weights == "pretrained", image_size)
    if not hasattr(network, "reset_classifier"):
        network = PooledEncoder(network, _native_size(name))
    filled = network.encoder if isinstance(network, PooledEncoder) else network
    before = filled.state_dict(keep_vars=True)
    if replace_head:
        replace_head(network)
    if path:
        # A head can be more than the layer that timm names: LeViT's has a BatchNorm too.
        after = filled.state_dict(keep_vars=True)
        replaced = [key for key in before | after if before.get(key) is not after.get(key)]
        named = network.pretrained_cfg["classifier"] or []
        heads = (*replaced, *([named] if isinstance(named, str) else named))
        load_weights(filled, path, heads, choice=weights_choice(weights), adapt=partial(_resample_positions, filled))
    return network


def wrong_image_size(name: str, image_size: int, error: Exception) -> UserError:
    return UserError(
        f"{name} cannot take images of {image_size} px ({_first_line(error)}). "
        f"Set image_size={_native_size(name)}, which it was made for, or choose another model."
    )


def _native_size(name: str) -> int:
    config = timm.get_pretrained_cfg(name)
    return config.input_size[-1] if config else 224


def _create(name: str, pretrained: bool, image_size: int | None) -> Any:
    config = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    # This flag marks the models that need `img_size`, and also CrossViT, which resizes its inputs itself.
    needs_size = config and config.fixed_input_size and not name.startswith("crossvit")
    if needs_size and image_size not in (None, _native_size(name)):
        options["img_size"] = (image_size, image_size)
    if pretrained and not (config and config.has_weights):
        raise UserError(f"timm has no pretrained weights for {name}. Pass --set weights=PATH or --set weights=random.")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client, its transport and each architecture have their own kinds
        if image_size and options and (not pretrained or _is_about_shapes(error)):
            raise wrong_image_size(name, image_size, error) from None
        if not pretrained:
            raise
        assert config
        place = f"https://huggingface.co/{config.hf_hub_id}" if config.hf_hub_id else config.url
        raise UserError(
            f"Cannot get the pretrained weights of {name} ({_first_line(error)}). Download them from {place} and "
            "pass --set weights=PATH, or ask for an untrained network with --set weights=random."
        ) from None


def _is_about_shapes(error: Exception) -> bool:
    return isinstance(error, AssertionError | ZeroDivisionError) or "size mismatch" in str(error)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _resample_positions(network: nn.Module, state: StateDict) -> StateDict:
    """Position embeddings that were learned at another image size, resampled as timm does for pretrained ones."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    resized = [
        name
        for name, tensor in state.items()
        if shapes.get(name, tensor.shape) != tensor.shape and any(word in name for word in _POSITION_TENSORS)
    ]
    convert = getattr(import_module(type(network).__module__), "checkpoint_filter_fn", None)
    if not resized or convert is None:
        return state
    try:
        converted = convert(dict(state), network)
    except AssertionError, AttributeError, LookupError, RuntimeError, ValueError:
        return state  # another architecture's file, which `load_weights` refuses by the tensor's name
    return state | {name: converted[name] for name in resized if name in converted}
