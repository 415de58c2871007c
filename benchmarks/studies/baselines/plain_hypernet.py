"""The hypernetwork's penalty, equation 4 of the GQA paper, an object at a time."""

from collections.abc import Iterable, Sequence

from torch import Tensor


def generate(theta: Sequence[Tensor], embedding: Tensor) -> Tensor:
    w1, b1, w2, b2, w3, b3 = theta
    return w3 @ (w2 @ (w1 @ embedding + b1).relu() + b2).relu() + b3


def penalty(theta: Sequence[Tensor], embeddings: Iterable[Tensor], snapshots: Iterable[Tensor]) -> Tensor:
    pairs = zip(embeddings, snapshots, strict=True)
    distances = [(generate(theta, embedding) - old).square().sum() for embedding, old in pairs]
    return sum(distances[1:], distances[0]) / len(distances)
