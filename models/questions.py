"""The x of a batch of visual questions: several inputs in one object, as Avalanche's [x, y, t] requires."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data._utils.collate import default_collate_fn_map

PADDING = 0  # the word number that fills a short question's row


@dataclass(frozen=True, eq=False)
class Questions:
    """N questions about I images. Questions about one image share its features.

    Like a tensor, it has `len`, `to` and `clone`, and can be indexed and joined with `torch.cat`.
    """

    features: Tensor  # [I, channels, height, width]
    words: Tensor  # [N, longest question]
    # These two stay on the host, where they steer the computation without waiting for the device.
    image_of: Tensor  # [N]
    lengths: Tensor  # [N]

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> Questions:
        rows = torch.arange(len(self))[index.cpu() if isinstance(index, Tensor) else index].reshape(-1)
        images, image_of = self.image_of[rows].unique(return_inverse=True)
        return Questions(self.features[images], self.words[rows], image_of, self.lengths[rows])

    def to(self, *args: Any, **kwargs: Any) -> Self:
        features = self.features.to(*args, **kwargs)
        return replace(self, features=features, words=self.words.to(features.device))

    def clone(self) -> Self:
        return replace(self, features=self.features.clone(), words=self.words.clone())

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _join(args[0]) if joins_batches(function, args, kwargs) else NotImplemented


def joins_batches(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> bool:
    """Whether this call is `torch.cat` along the first dimension."""
    return function is torch.cat and args[1:] in ((), (0,)) and (kwargs or {}) in ({}, {"dim": 0})


def _join(parts: Sequence[Questions], **_: Any) -> Questions:
    width = max(part.words.shape[1] for part in parts)
    first_images = accumulate((len(part.features) for part in parts), initial=0)
    return Questions(
        features=torch.cat([part.features for part in parts]),
        words=torch.cat([pad(part.words, (0, width - part.words.shape[1]), value=PADDING) for part in parts]),
        image_of=torch.cat([part.image_of + first for part, first in zip(parts, first_images, strict=False)]),
        lengths=torch.cat([part.lengths for part in parts]),
    )


# Torch's documented way to teach a DataLoader a new type. Stock Avalanche strategies rely on it.
default_collate_fn_map[Questions] = _join
