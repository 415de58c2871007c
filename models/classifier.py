"""An image classifier: a timm backbone with a new last layer."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

from colorfast.devices import call_in_precision
from colorfast.models.backbone import compared_weights, load_backbone, wrong_image_size
from colorfast.models.cpu_fast import accelerate, guard_strided_convolutions
from colorfast.models.cpu_fast.folding import folded_for_a_pass
from colorfast.seeding import torch_seed
from colorfast.settings import setting


@dataclass(kw_only=True, eq=False)
class ClassifierSettings:
    """An ImageNet-pretrained backbone with a new last layer."""

    weights: str = setting(
        "pretrained",
        "`pretrained` (downloaded once), `random`, a file or a run's folder.",
        compared_as=compared_weights,
    )
    batch_norm: Literal["frozen", "update"] = setting(
        "frozen", "Keep BatchNorm's statistics or follow the stream's; `update` with random weights."
    )
    winograd: bool = setting(True, "On a CPU, compute convolutions with less work. It changes the rounding.")
    bfloat16: bool = setting(False, "Compute the network in bfloat16, with float32 weights. It changes the numbers.")
    torch_compile: bool = setting(False, "Train through torch.compile. It changes the rounding.")


class Classifier(nn.Module):
    """Logits [N, classes] for RGB images in [0, 1], [N, 3, H, W]."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: Any,
        *,
        frozen_statistics: bool,
        bfloat16: bool = False,
        folds: bool = False,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        self.channels_last = channels_last
        self.network = network.to(memory_format=torch.channels_last) if channels_last else network
        guard_strided_convolutions(network)
        self.frozen_statistics = frozen_statistics
        self.in_bfloat16 = bfloat16
        self.folds = folds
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
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        output = self._apply_network(((images - self.mean) / self.std).contiguous(memory_format=layout))
        # While training, a network with an auxiliary or a distillation head may return that head's logits too.
        return output[0] if isinstance(output, tuple | list) else output

    def _apply_network(self, images: Tensor) -> Any:
        if self.folds and self.frozen_statistics and images.is_cpu:
            with folded_for_a_pass(self.network, images):
                return self.network(images)
        if len(images) > 1 or self.frozen_statistics or not self.training:
            return call_in_precision(self.network, images, self.in_bfloat16)
        # An object's last batch can be one image, which has no batch statistics to speak of.
        self._use_batch_statistics(False)
        try:
            return call_in_precision(self.network, images, self.in_bfloat16)
        finally:
            self._use_batch_statistics(True)

    def _use_batch_statistics(self, use: bool) -> None:
        for norm in self._norms:
            norm.training = use


def build_classifier(
    name: str = "resnet34",
    *,
    classes: int,
    seed: int = 0,
    settings: ClassifierSettings | None = None,
    image_size: int | None = None,
    fast: bool = False,
) -> Classifier:
    """A classifier whose initial weights depend on the arguments alone.

    Models such as ViTs are built for one `image_size`, by default the one that they were made for. `fast` turns on
    channels-last weights and the CPU's short cuts, as in colorfast's runs. Leave it off for code that calls `.view` on
    gradients, such as Avalanche's AGEM and GSS.
    """
    settings = settings or ClassifierSettings()

    def replace_head(network: Any) -> None:
        torch.default_generator.manual_seed(torch_seed(seed, "last layer"))
        network.reset_classifier(classes)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch_seed(seed, "backbone"))
        network = load_backbone(name, settings.weights, image_size=image_size, replace_head=replace_head)
        if image_size:
            _check_image_size(network, name, image_size)
    if settings.torch_compile:
        network.compile(dynamic=True)  # batches differ in size. Copies, such as those that are tested, stay uncompiled
    short_cuts = fast and settings.winograd and not (settings.torch_compile or settings.bfloat16)
    if short_cuts:
        accelerate(network)
    return Classifier(
        network,
        frozen_statistics=settings.batch_norm == "frozen",
        bfloat16=settings.bfloat16,
        folds=short_cuts,
        channels_last=fast,
    )


@torch.no_grad()
def _check_image_size(network: nn.Module, name: str, image_size: int) -> None:
    try:
        network.eval()(torch.zeros(1, 3, image_size, image_size))
    except (AssertionError, RuntimeError, ValueError, ZeroDivisionError) as error:
        raise wrong_image_size(name, image_size, error) from None
