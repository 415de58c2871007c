"""Inputs that come with their object or condition, and the classifier that is told it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data._utils.collate import default_collate_fn_map

from colorfast.models.questions import joins_batches


@dataclass(frozen=True, eq=False)
class Conditioned:
    """The x of a batch. Like a tensor, it has `len`, `to` and `clone`, and can be indexed and joined."""

    inputs: Any  # frozen features [N, width], or `Questions`
    conditions: Tensor  # [N]: on GQA the object; with a first phase, 0 for its kind of data and 1 for B

    def __len__(self) -> int:
        return len(self.conditions)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> Conditioned:
        rows = torch.arange(len(self), device=self.conditions.device)[index].reshape(-1)
        return Conditioned(self.inputs[rows], self.conditions[rows])

    def to(self, device: torch.device | str, **kwargs: Any) -> Conditioned:
        return Conditioned(self.inputs.to(device, **kwargs), self.conditions.to(device, **kwargs))

    def clone(self) -> Conditioned:
        return Conditioned(self.inputs.clone(), self.conditions.clone())

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _join(args[0]) if joins_batches(function, args, kwargs) else NotImplemented


def _join(parts: Sequence[Conditioned], **_: Any) -> Conditioned:
    return Conditioned(torch.cat([part.inputs for part in parts]), torch.cat([part.conditions for part in parts]))


default_collate_fn_map[Conditioned] = _join


class Embeddings(nn.Module):
    """A learned vector for each object.

    One that has not been trained on keeps its word vector if it has one, and otherwise gets the mean of the
    trained objects' vectors.
    """

    trained: Tensor
    has_word: Tensor

    def __init__(self, vectors: Tensor, has_word: Tensor | None = None) -> None:
        super().__init__()
        self.vectors = nn.Parameter(vectors)
        self.register_buffer("trained", torch.zeros(len(vectors), dtype=torch.bool))
        self.register_buffer("has_word", self.trained.clone() if has_word is None else has_word)

    def forward(self, conditions: Tensor) -> Tensor:
        vectors = nn.functional.embedding(conditions, self.vectors)
        if self.training:
            self.trained.index_fill_(0, conditions, True)
            return vectors
        mean = self.trained.to(vectors.dtype) @ self.vectors / self.trained.sum().clamp(min=1)
        return vectors.where((self.trained | self.has_word)[conditions, None], mean)


class ConditionedHead(nn.Module):
    """Three layers over frozen features and the object's embedding."""

    def __init__(self, embeddings: Embeddings, *, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.embeddings = embeddings
        # Added to the first layer's output, which is the same as joining the embedding to its input.
        self.from_object = nn.Linear(embeddings.vectors.shape[1], hidden, bias=False)
        self.layers = nn.Sequential(
            nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, classes)
        )

    def forward(self, x: Conditioned) -> Tensor:
        first, *others = self.layers
        hidden = first(x.inputs) + self.from_object(self.embeddings(x.conditions))
        for layer in others:
            hidden = layer(hidden)
        return hidden


class OverFeatures(nn.Module):
    """A head together with the frozen network whose features it was trained on."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, x: Conditioned | Tensor) -> Tensor:
        if isinstance(x, Tensor):
            return self.head(self.backbone(x).float())
        return self.head(Conditioned(self.backbone(x.inputs).float(), x.conditions))
