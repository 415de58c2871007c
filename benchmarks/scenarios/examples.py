"""A scenario's examples, as a table. Streams, test sets and the replay memory are all lists of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.models.conditioned import Conditioned


def row_numbers(rows: np.ndarray) -> list[str]:
    return [str(row) for row in rows.tolist()]


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    inputs: Callable[[np.ndarray, torch.device], Any]  # the x of many rows, in one call
    bytes_each: int  # what keeping one example would take
    labels: np.ndarray  # each is an index into label_names
    label_names: Sequence[str]
    groups: np.ndarray  # what forgetting is measured on, such as the object; an index into group_names
    group_names: Sequence[str]
    flops_each: int = 0  # what a frozen network has spent on an input, if the inputs are its features
    ids: Callable[[np.ndarray], Sequence[str]] = row_numbers
    pictures: Callable[[np.ndarray], list[Image.Image]] | None = None  # for people to look at
    keys: Callable[[np.ndarray], Sequence[str]] | None = None  # equal for the same example in any copy of the data
    vocabulary: Sequence[str] = ()  # of the questions, if there are any
    facets: Mapping[str, tuple[np.ndarray, Sequence[str]]] = field(default_factory=dict)  # further groupings, by name
    images: np.ndarray | None = None  # where rows share images, each one's: such rows are tested together
    # Equal for rows that come from one photograph, and so are no independent tests. By default it is `images`.
    photographs: np.ndarray | None = None
    conditions: np.ndarray | None = None  # what a privileged model may be told about each row
    tasks: np.ndarray | None = None  # Avalanche's task labels; 0 without them

    @classmethod
    def from_arrays(
        cls,
        inputs: ArrayLike | Tensor,
        labels: ArrayLike,
        *,
        label_names: Sequence[str] | None = None,
        groups: ArrayLike | None = None,
        group_names: Sequence[str] | None = None,
    ) -> Self:
        """From one input and one label for each example. `groups` are by default the labels.

        Images are [examples, channels, height, width]. Those of type uint8 are divided by 255.
        """
        array = inputs.detach().cpu().numpy() if isinstance(inputs, Tensor) else np.asarray(inputs)
        if array.dtype.kind not in "biuf" or array.ndim < 2:
            raise UserError(f"The inputs are {array.dtype} {list(array.shape)}. Give numbers, as [examples, ...].")
        if array.ndim == 4 and array.shape[3] in (1, 3) and array.shape[1] > 4:
            raise UserError(f"The images {list(array.shape)} have channels last. Use .transpose(0, 3, 1, 2).")
        label_numbers, label_names = _numbered(labels, label_names, len(array), "label")
        group_numbers, group_names = (
            (label_numbers, label_names) if groups is None else _numbered(groups, group_names, len(array), "group")
        )
        read = partial(_read_array, array)
        return cls(
            inputs=read,
            bytes_each=array[:1].nbytes + 1,
            labels=label_numbers,
            label_names=label_names,
            groups=group_numbers,
            group_names=group_names,
            pictures=partial(pictures_of, read) if is_picture(array.shape[1:]) else None,
        )

    def with_conditions(self) -> Self:
        """The same table, with each x a `Conditioned`. Where the scenario has no conditions, they are all 0."""
        conditions = np.zeros(len(self), int) if self.conditions is None else self.conditions

        def inputs(rows: np.ndarray, device: torch.device) -> Conditioned:
            return Conditioned(self.inputs(rows, device), to_device(conditions[rows].astype(np.int64), device))

        return replace(self, inputs=inputs)

    def batch(self, rows: np.ndarray, device: torch.device) -> list[Any]:
        """Avalanche's [x, y, t]."""
        x = self.inputs(rows, device)
        labels = to_device(self.labels[rows].astype(np.int64), device)
        tasks = torch.zeros_like(labels) if self.tasks is None else to_device(self.tasks[rows].astype(np.int64), device)
        return [x, labels, tasks]

    # Access by item, for Avalanche's loaders.
    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.inputs(np.array([row]), torch.device("cpu"))[0], int(self.labels[row])


def is_picture(shape: Sequence[int]) -> bool:
    return (len(shape) == 3 and shape[0] in (1, 3)) or (len(shape) == 2 and min(shape) >= 8)


def pictures_of(inputs: Callable[[np.ndarray, torch.device], Tensor], rows: np.ndarray) -> list[Image.Image]:
    pictures = []
    for row in rows:
        image = inputs(np.array([row]), torch.device("cpu"))[0].float()
        if image.min() < 0 or image.max() > 1:  # it was normalised
            image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
        pixels = (255 * image).byte().expand(3, -1, -1).permute(1, 2, 0)
        pictures.append(Image.fromarray(pixels.numpy()))
    return pictures


def _read_array(array: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    return as_network_input(to_device(np.ascontiguousarray(array[rows]), device))


def as_network_input(batch: Tensor) -> Tensor:
    """Pixels and real numbers become float32. Other whole numbers stay, since they may be tokens."""
    if batch.dtype == torch.uint8:
        return batch.float().div_(255)
    return batch.float() if batch.is_floating_point() else batch


def _numbered(values: ArrayLike, names: Sequence[str] | None, count: int, noun: str) -> tuple[np.ndarray, list[str]]:
    """Each value as an index into the names. Without names, the values that occur are the names."""
    array = np.asarray(values)
    if array.shape != (count,):
        raise UserError(f"There are {count:,} inputs, and the {noun}s are {list(array.shape)}. Give one for each.")
    if names is None:
        occurring, numbers = np.unique(array, return_inverse=True)
        return numbers, [str(value) for value in occurring]
    if array.dtype.kind not in "iu":
        raise UserError(f"With {noun}_names, each {noun} must be a whole number: an index into them.")
    return array.astype(np.int64), [str(name) for name in names]
