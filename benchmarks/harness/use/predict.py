"""A finished run's answers about new pictures."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from colorfast.benchmarks.data.images import as_shown, decode_as_shown
from colorfast.benchmarks.data.source import LARGEST_FILE
from colorfast.benchmarks.data.store import clip
from colorfast.benchmarks.data.tables.files import is_image
from colorfast.benchmarks.data.tables.spelling import label_key, natural_order
from colorfast.benchmarks.harness.use.saved_model import RunChoice, SavedModel, opened
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.errors import UserError, unknown_name
from colorfast.settings import NonNegative, Positive, check
from colorfast.storage import exists

type Picture = str | PathLike[str] | Image.Image


def predict(
    run: RunChoice,
    images: Picture | Sequence[Picture],
    *,
    question: str | None = None,
    box: Sequence[int] | str | None = None,
    condition: str | None = None,
    task: int | None = None,
    top: int = 1,
    device: str = "auto",
    trust: bool = False,
) -> pd.DataFrame:
    """The `top` answers for each image, as rows with `image`, `predicted` and `confidence`.

    An image is a file, a folder of files or a PIL image. `box` is left, top, right, bottom, in pixels. MAC needs a
    `question`. A model that was told the object needs a `condition`, and one with several heads a `task`.
    """
    pictures = list(_listed([images] if isinstance(images, str | PathLike | Image.Image) else images))
    corners = None if box is None else check("box", box, tuple[int, int, int, int])
    top = check("top", top, Positive)
    if not pictures:
        raise UserError("There is no image to predict. Name image files, or a folder that holds some.")
    with opened(run, device, trust) as saved:
        reader, label_names = saved.learned.reader, saved.learned.label_names
        if reader is None:
            raise UserError(
                f"The inputs of {saved.run.result['scenario']} are not plain pictures in [0, 1], so colorfast cannot "
                "prepare one. Prepare the input as your scenario does, and give it to colorfast.load_model(run)."
            )
        if reader.takes_question != (question is not None):
            raise UserError(
                "This model answers questions. Give one with --question."
                if reader.takes_question
                else "This model takes only a picture. Leave out --question."
            )
        zeros = np.zeros(len(pictures), int)
        examples = Examples(
            inputs=lambda rows, on: reader([_decoded(pictures[row], corners) for row in rows], question or "", on),
            bytes_each=0,
            labels=zeros,
            label_names=label_names,
            groups=zeros,
            group_names=[""],
            conditions=zeros + _condition_number(saved, condition),
            tasks=zeros + _task_number(saved, task),
        )
        confidences = saved.logits(examples, np.arange(len(pictures))).softmax(dim=1)
    best, labels = confidences.sort(dim=1, descending=True, stable=True)
    names = [str(picture) if isinstance(picture, Path) else f"image {n}" for n, picture in enumerate(pictures)]
    return pd.DataFrame(
        {
            "image": np.repeat(names, min(top, len(label_names))),
            "predicted": np.array(label_names)[labels[:, :top].flatten().numpy()],
            "confidence": best[:, :top].flatten().numpy(),
        }
    )


def _listed(images: Sequence[Picture]) -> Iterator[Path | Image.Image]:
    for image in images:
        if isinstance(image, Image.Image):
            yield image
        elif not isinstance(image, str | PathLike):
            raise UserError(f"An image is a path or a PIL image. Give a {type(image).__name__} to load_model's result.")
        elif (path := Path(image).expanduser()).is_dir():
            files = [file for file in path.rglob("[!.]*") if is_image(file.name) and file.is_file()]
            yield from sorted(files, key=lambda file: natural_order(str(file)))
        elif not exists(path):
            raise UserError(f"The image {path} does not exist. Give its path from the current folder.")
        elif path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path} has more than {LARGEST_FILE:,} bytes, the limit. Use a smaller image.")
        else:
            yield path


def _decoded(picture: Path | Image.Image, corners: tuple[int, int, int, int] | None) -> Image.Image:
    if isinstance(picture, Path):
        image = decode_as_shown(picture.read_bytes(), str(picture))
    else:
        image = as_shown(picture, "The image")
    if corners is None:
        return image
    if not (visible := clip(corners, image)):
        raise UserError(f"The box {corners} has no area in an image of {image.size}. Give left, top, right, bottom.")
    return image.crop(visible)


def _condition_number(saved: SavedModel, condition: str | None) -> int:
    names = saved.learned.condition_names
    if not names:
        if condition is not None:
            raise UserError("This model is not told any object or condition. Leave out --condition.")
        return 0
    if condition is None:
        raise UserError(f"This model must be told the object or condition. Give it, as in --condition {names[0]!r}.")
    keys = [label_key(name) for name in names]
    if label_key(condition) not in keys:
        raise unknown_name("condition", condition, names)
    return keys.index(label_key(condition))


def _task_number(saved: SavedModel, task: int | None) -> int:
    tasks = sorted(getattr(saved.network, "known_train_tasks_labels", ()))
    if task is None and len(tasks) <= 1:
        return min(tasks, default=0)
    if not tasks:
        raise UserError("This model has one head for all tasks. Leave out --task.")
    if task is None or check("task", task, NonNegative) not in tasks:
        raise UserError(f"This model has a head for each of the tasks {tasks}. Choose one with --task.")
    return int(task)
