"""An image classifier: a timm backbone with a new last layer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from colorfast.errors import UserError, unknown_name
from colorfast.models.winograd import use_winograd
from colorfast.seeding import torch_seed
from colorfast.settings import setting

# torchvision's ImageNet weights, which a bare "resnet34" means in the literature but not in timm.
_WEIGHT_TAGS = {"resnet34": "resnet34.tv_in1k"}


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings:
    """An ImageNet-pretrained backbone with a new last layer."""

    weights: str = setting("pretrained", "`pretrained` (downloaded once), `random`, or the path of a file.")
    batch_norm: Literal["frozen", "update"] = setting(
        "frozen", "Keep BatchNorm's statistics or follow the stream's; `update` with random weights."
    )
    winograd: bool = setting(True, "On a CPU, compute large 3x3 convolutions with fewer multiplications.")

    @property
    def weights_file(self) -> Path | None:
        if self.weights in ("pretrained", "random"):
            return None
        path = Path(self.weights).expanduser()
        if not path.is_file():
            raise UserError(f"weights is {self.weights!r}: not `pretrained`, `random` or an existing file.")
        return path


class Classifier(nn.Module):
    """Logits [N, classes] for RGB images in [0, 1], [N, 3, H, W]."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, *, frozen_statistics: bool) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.frozen_statistics = frozen_statistics
        self._norms = [module for module in network.modules() if isinstance(module, BatchNorm)]
        config = timm.data.resolve_model_data_config(network)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name]).view(3, 1, 1), persistent=False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self._use_batch_statistics(mode and not self.frozen_statistics)
        return self

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if len(images) > 1 or self.frozen_statistics or not self.training:
            return self.network(images)
        # An object's last batch can be one image, which has no batch statistics to speak of.
        self._use_batch_statistics(False)
        try:
            return self.network(images)
        finally:
            self._use_batch_statistics(True)

    def _use_batch_statistics(self, use: bool) -> None:
        for norm in self._norms:
            norm.training = use


def check_model_name(name: str) -> None:
    if not timm.is_model(name):
        raise unknown_name("model", name, timm.list_models(), "Give a name from timm.list_models().")
    if "." in name and name not in timm.list_pretrained():
        raise unknown_name("model", name, timm.list_pretrained(), "Give a name from timm.list_pretrained().")


def build_classifier(
    name: str = "resnet34", *, classes: int, seed: int = 0, settings: ClassifierSettings | None = None
) -> Classifier:
    """A classifier whose initial weights depend on the arguments alone."""
    settings = settings or ClassifierSettings()
    check_model_name(name)
    name = _WEIGHT_TAGS.get(name, name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch_seed(seed, "backbone"))
        network: Any = _pretrained(name) if settings.weights == "pretrained" else timm.create_model(name)
        if path := settings.weights_file:
            _load_file(network, name, path)
        torch.default_generator.manual_seed(torch_seed(seed, "last layer"))
        network.reset_classifier(classes)
    if settings.winograd:
        use_winograd(network)
    return Classifier(network, frozen_statistics=settings.batch_norm == "frozen")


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
