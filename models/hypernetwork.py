"""A network whose last layers are generated from an embedding of the object or condition."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils import parameters_to_vector

from colorfast.errors import UserError
from colorfast.models.conditioned import Conditioned, ConditionedHead, Embeddings
from colorfast.models.inference import Frozen
from colorfast.models.mac.network import MacNetwork


class Hypernetwork(nn.Module):
    """`layers` over a frozen `trunk`, with their weights made by a 3-layer MLP.

    At first it makes the weights that `layers` has, whatever the embedding, so it starts as the same function.
    """

    def __init__(self, trunk: nn.Module, layers: nn.Sequential, embeddings: Embeddings, width: int) -> None:
        super().__init__()
        self.trunk = Frozen(trunk)
        self.embeddings = embeddings
        self.shapes = [list(layer.weight.shape) for layer in layers if isinstance(layer, nn.Linear)]
        self.activation = layers[1]
        initial = parameters_to_vector(layers.parameters()).detach()
        last = nn.Linear(width, len(initial))
        last.weight, last.bias = nn.Parameter(torch.zeros_like(last.weight)), nn.Parameter(initial)
        self.generator = nn.Sequential(
            nn.Linear(embeddings.vectors.shape[1], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last
        )

    def forward(self, x: Conditioned) -> Tensor:
        features = self.trunk(x.inputs)
        # Grouping would wait for a GPU, which instead generates weights for every example.
        return (self.by_condition if features.is_cpu else self.by_example)(features, x.conditions)

    def by_example(self, features: Tensor, conditions: Tensor) -> Tensor:
        return torch.vmap(self._classify)(features, self.generator(self.embeddings(conditions)))

    def by_condition(self, features: Tensor, conditions: Tensor) -> Tensor:
        conditions, which = conditions.unique(return_inverse=True)
        logits = features.new_empty(len(features), self.shapes[-1][0])
        for index, weights in enumerate(self.generator(self.embeddings(conditions))):
            logits[which == index] = self._classify(features[which == index], weights)
        return logits

    def _classify(self, hidden: Tensor, weights: Tensor) -> Tensor:
        pieces = iter(weights.split([size for outputs, inputs in self.shapes for size in (outputs * inputs, outputs)]))
        for depth, shape in enumerate(self.shapes):
            hidden = linear(self.activation(hidden) if depth else hidden, next(pieces).view(shape), next(pieces))
        return hidden


def hypernetwork_over(model: nn.Module, width: int) -> Hypernetwork:
    """A hypernetwork that takes over the three layers of a head, or a trained MAC's output unit."""
    if isinstance(model, ConditionedHead):
        return Hypernetwork(nn.Identity(), model.layers, model.embeddings, width)
    if not isinstance(model, MacNetwork):
        raise UserError(f"hypernet cannot generate the layers of a {type(model).__name__}. Put it first in a+b.")
    layers, model.output = model.output, nn.Sequential()
    embeddings = Embeddings(torch.randn(2, width))
    embeddings.trained[0] = True  # by the first phase
    return Hypernetwork(model, layers, embeddings, width)
