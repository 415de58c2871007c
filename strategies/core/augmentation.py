"""Data augmentation of whole batches of images. Each image gets a random draw of its own."""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms import v2

from colorfast.devices import to_device
from colorfast.errors import UserError, unknown_name

Transform = Callable[[Tensor, np.random.Generator], Tensor]  # images are [examples, channels, height, width]


def flip(images: Tensor, random: np.random.Generator) -> Tensor:
    """Mirror half of the images from left to right."""
    is_flipped = to_device(random.random(len(images)) < 0.5, images.device)
    return torch.where(is_flipped.view(-1, 1, 1, 1), v2.functional.horizontal_flip(images), images)


def crop(images: Tensor, random: np.random.Generator) -> Tensor:
    """Shift by up to an eighth of the shorter side. The border is a reflection, so that it adds no new colour."""
    count, _, height, width = images.shape
    margin = min(height, width) // 8
    padded = v2.functional.pad(images, [margin], padding_mode="reflect")
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # [examples, channels, top, left, height, width]
    top, left = to_device(random.integers(2 * margin + 1, size=(2, count)), images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def resized_crop(images: Tensor, random: np.random.Generator) -> Tensor:
    """Enlarge a box with 50 to 100% of the area, and 3/4 to 4/3 of the image's aspect ratio."""
    count, _, height, width = images.shape
    area = random.uniform(0.5, 1, count)
    aspect = np.exp(random.uniform(log(3 / 4), log(4 / 3), count))
    sides = np.sqrt([area * aspect, area / aspect]).clip(max=1).T * (width, height)
    corners = random.random((count, 2)) * ((width, height) - sides)
    boxes = to_device(np.column_stack([np.arange(count), corners, corners + sides]).astype(np.float32), images.device)
    return roi_align(images, boxes.to(images.dtype), (height, width), sampling_ratio=1, aligned=True)


def _image_by_image(transform: v2.Transform, images: Tensor, random: np.random.Generator) -> Tensor:
    """Given a batch, torchvision would make one draw for all of it, from torch's global generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(2**63)))
        return torch.stack([transform(image) for image in images])


TRANSFORMS: dict[str, Transform] = {
    "flip": flip,
    "crop": crop,
    "resized_crop": resized_crop,
    "jitter": partial(_image_by_image, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "randaugment": partial(_image_by_image, v2.RandAugment()),
}
CHANGE_COLOURS = ("jitter", "randaugment")


def transform_names(augment: str) -> list[str]:
    """The steps of the setting `augment`, in order."""
    names = [name.strip() for name in augment.lower().split("+")]
    if names in (["none"], [""]):
        return []
    for name in names:
        if name not in TRANSFORMS:
            raise unknown_name("augmentation", name, TRANSFORMS)
    return names


def check_images(names: list[str], images: object) -> None:
    if not names:
        return
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        raise UserError("augment needs images [channels, height, width], and these inputs are not. Leave it unset.")
    is_normalised = images.min() < -1e-3 or images.max() > 1 + 1e-3
    if is_normalised and set(names) & set(CHANGE_COLOURS):
        raise UserError("jitter and randaugment need images in [0, 1]. Normalise them in the model instead.")


def augmented(images: Tensor, names: list[str], random: np.random.Generator) -> Tensor:
    for name in names:
        images = TRANSFORMS[name](images, random).contiguous()
    return images
