"""The settings of training a small classifier over a network's frozen features."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from colorfast.benchmarks.data.glove import USUAL_WIDTH
from colorfast.errors import UserError
from colorfast.settings import Positive, Width, setting
from colorfast.storage import exists, remembered_digest


def glove_path(text: str) -> Path:
    path = Path(text).expanduser()
    if not exists(path) or path.is_dir():
        raise UserError(f"glove is {text!r}, which is not a file. Give a GloVe text file or zip.")
    return path


@dataclass(frozen=True, kw_only=True)
class FeatureChoice:
    """On images, train the whole network, or three layers over its frozen features."""

    features: Literal["none", "imagenet", "offline"] = setting(
        "none", "`imagenet`: the network as loaded. `offline`: after offline training, so an oracle."
    )


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    """With frozen features, every strategy also gets the object ID, where the scenario has objects."""

    hidden: Width = setting(64, "Width of the classifier's two hidden layers.")
    glove: str = setting(
        "",
        "A GloVe text file or zip that the objects' embeddings start from; else random.",
        compared_as=lambda text: text and remembered_digest(glove_path(text)),
    )
    embedding_dim: Width | None = setting(None, f"Width of an embedding; None means GloVe's, or {USUAL_WIDTH}.")
    feature_epochs: Positive = setting(5, "Passes of the offline training behind features=offline.")

    builtin_defaults: ClassVar[Mapping[str, object]] = {"lr": 1e-3}
