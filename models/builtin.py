"""The models that have names: any timm network, MAC, S-MAC, and the two small networks of the literature."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.models.base import Model, ModelRequest
from colorfast.models.classifier import ClassifierSettings, build_classifier
from colorfast.models.mac.network import MacSettings, SmacSettings, build_mac
from colorfast.models.small_networks import perceptron, slim_resnet18
from colorfast.settings import Positive, Width, setting


class Timm(ClassifierSettings, Model):
    """An ImageNet-pretrained backbone with a new last layer."""

    inputs = "images"
    architecture: ClassVar[str] = "resnet34"

    @classmethod
    def named(cls, architecture: str) -> type[Timm]:
        return type(
            cls.__name__, (cls,), {"architecture": architecture, "__module__": __name__, "__doc__": cls.__doc__}
        )

    @classmethod
    def implied_defaults(cls, chosen: Mapping[str, object]) -> Mapping[str, object]:
        # An untrained network has no statistics worth keeping.
        return {"batch_norm": "update"} if chosen.get("weights") == "random" else {}

    def build(self, request: ModelRequest) -> nn.Module:
        images = request.sample
        if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] not in (1, 3):
            raise UserError(
                f"{self.architecture} takes images [3, height, width] or [1, height, width], and the scenario's "
                f"inputs have the sizes {dict(request.input_sizes)}. Give a model for them, as in --model my.py:Net."
            )
        if images.min() < -1e-3 or images.max() > 1 + 1e-3:
            raise UserError(
                f"{self.architecture} takes images in [0, 1] and normalises them itself, but the scenario's go from "
                f"{images.min():.2f} to {images.max():.2f}. Leave out the scenario's normalisation, or give your own "
                "model, as in --model my.py:Net."
            )
        return build_classifier(
            self.architecture,
            classes=request.classes,
            seed=request.seed,
            settings=self,
            image_size=request.input_sizes.get("image_size"),
            fast=True,
        )


class Smac(SmacSettings, Model):
    """Simplified MAC: attends to words, then to the image, for several steps."""

    inputs = "questions"

    def build(self, request: ModelRequest) -> nn.Module:
        return build_mac(self, seed=request.seed, classes=request.classes, **request.input_sizes)


class Mac(MacSettings, Smac):
    """The original MAC cell, with about twice S-MAC's parameters."""


class Mlp(Model):
    """A perceptron with ReLU over the flattened input: on MNIST, 784-100-100-10."""

    widths: Sequence[Positive] | Positive = setting((100, 100), "Of the hidden layers, as in [400,400].")

    inputs = "images"

    def build(self, request: ModelRequest) -> nn.Module:
        hidden = [self.widths] if isinstance(self.widths, int) else self.widths
        return perceptron([request.sample[0].numel(), *hidden, request.classes])


class SlimResNet(Model):
    """The untrained ResNet-18 of online continual learning: for small images, with 20 channels in place of 64."""

    width: Width = setting(20, "Channels of the first stage. Each later stage doubles them.")

    inputs = "images"

    def build(self, request: ModelRequest) -> nn.Module:
        shape = request.sample.shape[1:]
        if len(shape) != 3 or max(shape[1:]) <= 8:
            raise UserError(
                "slim-resnet18 takes images [channels, height, width] with a side of more than 8 pixels, and the "
                f"scenario's inputs are {list(shape)}. Use larger images, or --model mlp."
            )
        return slim_resnet18(shape[0], self.width, request.classes)
