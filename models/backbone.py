"""timm networks, with pretrained weights, a file's or none."""

from pathlib import Path
from typing import Any

import timm

from colorfast.errors import UserError, unknown_name
from colorfast.storage import remembered_digest

# torchvision's first ImageNet weights, which these bare names mean in the literature but not in timm.
_WEIGHT_TAGS = {f"resnet{depth}": f"resnet{depth}.tv_in1k" for depth in (18, 34, 50, 101, 152)}


def check_timm_name(name: str, kind: str = "model") -> None:
    if not timm.is_model(name):
        raise unknown_name(kind, name, timm.list_models(), "Give a name from timm.list_models().")
    if "." in name and name not in timm.list_pretrained():
        raise unknown_name(kind, name, timm.list_pretrained(), "Give a name from timm.list_pretrained().")


def weights_digest(weights: str) -> str | None:
    """The SHA-256 of the file that the setting `weights` names, if it names one."""
    path = _weights_file(weights)
    return remembered_digest(path) if path else None


def load_backbone(name: str, weights: str) -> Any:
    """`weights` is `pretrained`, `random` (drawn from torch's generator) or a path."""
    check_timm_name(name)
    name = _WEIGHT_TAGS.get(name, name)
    network = _pretrained(name) if weights == "pretrained" else timm.create_model(name)
    if path := _weights_file(weights):
        _load_file(network, name, path)
    return network


def _weights_file(weights: str) -> Path | None:
    if weights in ("pretrained", "random"):
        return None
    path = Path(weights).expanduser()
    if not path.is_file():
        raise UserError(f"weights is {weights!r}: not `pretrained`, `random` or an existing file.")
    return path


def _pretrained(name: str) -> Any:
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client, its transport and timm each have their own kinds
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot get the pretrained weights of {name} ({reason}). Download model.safetensors from "
            f"https://huggingface.co/timm/{name} and pass --set weights=PATH, or ask for an untrained "
            "network with --set weights=random."
        ) from None


def _load_file(network: Any, name: str, path: Path) -> None:
    """Every tensor but the last layer's must be there and fit: a part left random would go unnoticed."""
    cure = f"Give a .safetensors or .pth file that holds the state dict of {name}."
    heads = network.pretrained_cfg["classifier"]
    head_prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    try:
        stored = timm.models.load_state_dict(str(path), weights_only=True)
        backbone = {key: tensor for key, tensor in stored.items() if not key.startswith(head_prefixes)}
        missing, unexpected = network.load_state_dict(backbone, strict=False)
    except Exception as error:  # each file format fails in its own way
        raise UserError(f"Cannot load {path} into {name} ({type(error).__name__}). {cure}") from None
    if wrong := [key for key in missing if not key.startswith(head_prefixes)] + unexpected:
        raise UserError(f"{path} does not fit {name}: {len(wrong)} tensors differ, such as {wrong[0]}. {cure}")
