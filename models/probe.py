"""One linear layer over a frozen network."""

from copy import deepcopy
from typing import Any, Literal

from timm.models.resnet import ResNet
from torch import Tensor, nn

from colorfast.errors import UserError
from colorfast.models.classifier import Classifier
from colorfast.models.inference import Frozen
from colorfast.models.last_layer import BeforeLastLayer, last_linear_layer
from colorfast.models.mac.network import MacNetwork

Stage = Literal["auto", "layer1", "layer2", "layer3", "last"]


class Probe(nn.Module):
    """Takes over `model`. At the stage `last` it starts as the same function; at a ResNet's earlier ones, as zero."""

    def __init__(self, model: Any, stage: Stage) -> None:
        super().__init__()
        if isinstance(model, MacNetwork):
            last = model.output.pop(-1)
        elif not isinstance(model, Classifier):
            last = deepcopy(last_linear_layer(model))
            model = BeforeLastLayer(model)
        else:
            last = model.network.get_classifier()
            if stage != "last" and _is_resnet(model):
                depth = 1 if stage == "auto" else int(stage[-1])
                model.network.prune_intermediate_layers([depth])
                model.network.reset_classifier(0, global_pool="avg")
                last = nn.Linear(model.network.feature_info[depth]["num_chs"], last.out_features)
                for parameter in last.parameters():
                    nn.init.zeros_(parameter)
            else:
                model.network.reset_classifier(0)
        self.trunk = Frozen(model)
        self.last = last.requires_grad_(False)

    def forward(self, x: Any) -> Tensor:
        self.features = self.trunk(x)  # kept, so that a strategy need not compute them again
        return self.last(self.features)


def check_stage(model: Any, stage: Stage) -> None:
    if stage not in ("auto", "last") and not _is_resnet(model):
        raise UserError(f"stage={stage} is a ResNet's, and this model is not one. Use stage=last.")
    if isinstance(model, Classifier) and type(model.network.get_classifier()) is not nn.Linear:
        raise UserError("This model does not end in one linear layer. Choose another, such as resnet34.")


def _is_resnet(model: nn.Module) -> bool:
    return isinstance(model, Classifier) and type(model.network) is ResNet
