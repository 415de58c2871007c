"""Frozen image features: a ResNet through `layer3`."""

from functools import cached_property

import numpy as np
import timm
import torch
from timm.models.resnet import ResNet
from torch import nn

from colorfast.code_digest import code_digest
from colorfast.errors import UserError
from colorfast.models.backbone import check_timm_name, load_backbone, weights_digest
from colorfast.models.classifier import Classifier
from colorfast.models.inference import inference_copy


class FeatureExtractor:
    """From uint8 images [N, size, size, 3] to float16 maps [N, size / 16, size / 16, channels].

    The network is loaded on the first call, so a run whose features are stored never needs it.
    """

    def __init__(self, backbone: str, weights: str, device: torch.device) -> None:
        check_timm_name(backbone, "backbone")
        self.backbone, self.weights, self.device = backbone, weights, device
        code = f"{code_digest(__name__)} torch {torch.__version__} timm {timm.__version__}"
        self.identity = f"{backbone} {weights_digest(weights) or weights} {code}"

    @cached_property
    def _network(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # random weights are the same for every run
            network = load_backbone(self.backbone, self.weights)
        if type(network) is not ResNet:
            raise UserError(f"The backbone {self.backbone} has no `layer3`. Choose a ResNet, such as resnet50.")
        network.layer4 = nn.Identity()
        network.reset_classifier(0, global_pool="")
        return inference_copy(Classifier(network, frozen_statistics=True).to(self.device))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        network = self._network
        with torch.inference_mode():
            features = network(torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255).half()
        if not features.isfinite().all():
            raise UserError(f"The features of {self.backbone} do not fit in half precision. Use other weights.")
        return features.permute(0, 2, 3, 1).cpu().numpy()
