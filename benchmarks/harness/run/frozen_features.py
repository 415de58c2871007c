"""The GQA paper's second setting: a small classifier over frozen features, told the object."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.data.glove import USUAL_WIDTH, name_vectors
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import train
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.devices import to_device
from colorfast.errors import UserError
from colorfast.models import Classifier, ConditionedHead, Embeddings, inference_copy
from colorfast.progress import progress_bar
from colorfast.reports.record import CHECKPOINT
from colorfast.seeding import generator, torch_seed
from colorfast.settings import Positive, Width, setting
from colorfast.storage import build_once, damaged_store, home, write_in_chunks
from colorfast.strategies import Naive, TrainerSettings

VERSION = 2  # raise it with any change to the features or the head
_BATCH = 64


@dataclass(frozen=True, kw_only=True)
class FeatureChoice:
    """On GQA, train the whole network, or three layers over its frozen features."""

    features: Literal["none", "imagenet", "offline"] = setting(
        "none", "`imagenet`: the network as loaded. `offline`: after offline training, so an oracle."
    )


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    """With frozen features, every strategy is also told the object."""

    hidden: Width = setting(64, "Width of the classifier's two hidden layers.")
    glove: str = setting("", "A GloVe text file or zip that the objects' embeddings start from; else random.")
    embedding_dim: Width | None = setting(None, f"Width of an embedding; None means GloVe's, or {USUAL_WIDTH}.")
    feature_epochs: Positive = setting(5, "Passes of the offline training behind features=offline.")

    builtin_defaults: ClassVar[Mapping[str, object]] = {"lr": 1e-3}

    def embeddings(self, names: list[str], seed: int) -> tuple[Embeddings, dict[str, int] | None]:
        """The objects' embeddings, and with GloVe how many of their names it covers."""
        random = generator(seed, "embeddings")
        if not self.glove:
            shape = (len(names), self.embedding_dim or USUAL_WIDTH)
            return Embeddings(torch.from_numpy(random.standard_normal(shape, np.float32))), None
        vectors, found, counts = name_vectors(glove_path(self.glove), names, self.embedding_dim)
        vectors[~found] = random.normal(0, vectors[found].std(), vectors[~found].shape)
        return Embeddings(torch.from_numpy(vectors), torch.from_numpy(found)), counts

    def head(self, embeddings: Embeddings, features: int, classes: int, seed: int) -> ConditionedHead:
        torch.manual_seed(torch_seed(seed, "head"))
        return ConditionedHead(embeddings, features=features, hidden=self.hidden, classes=classes)


def glove_path(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.is_file():
        raise UserError(f"glove is {text!r}, which is not a file. Give a GloVe text file or zip.")
    return path


def over_frozen_features(
    scenario: Scenario,
    load_network: Callable[[], Classifier],
    *,
    identity: Mapping[str, Any],
    training: TrainerSettings | None,
    device: torch.device,
    progress: bool,
) -> tuple[Scenario, int]:
    """`scenario` with pooled features for inputs, and their width. They are computed unless they are stored.

    `identity` is what the network depends on. With `training`, it is first trained on the whole stream, shuffled.
    """
    # Every row that some set could hold, so that tests and validation share the features.
    rows = np.flatnonzero(scenario.examples.groups >= 0)
    stream = np.sort(np.concatenate(scenario.experiences))
    key = sha256(json.dumps([VERSION, identity, scenario.data["fingerprint"], repr(training)], sort_keys=True).encode())
    key.update(rows.tobytes() + (stream.tobytes() if training else b""))
    folder = home() / "stores" / f"gqa-features-{key.hexdigest()[:16]}"

    def fill(partial_folder: Path) -> None:
        network = load_network()
        if training:
            everything = [generator(0, "arrange").permutation(stream)]
            untested = replace(scenario, experiences=everything, test_sets={"none": stream[:0]})
            checkpoint = partial_folder / CHECKPOINT
            options: dict[str, Any] = {"evaluation": EvaluationSettings(), "checkpoint": checkpoint, "device": device}
            train(untested, network, [Naive()], settings=training, seed=0, label="Oracle", progress=progress, **options)
        network.network.reset_classifier(0)
        _extract(inference_copy(network.to(device)), scenario, rows, partial_folder, device, progress)
        (partial_folder / CHECKPOINT).unlink(missing_ok=True)

    build_once(folder, fill, resumable=True, progress=progress)
    try:
        features = np.memmap(folder / "features.bin", np.float32, "r").reshape(len(rows), -1)
    except (OSError, ValueError) as error:
        raise damaged_store(folder, error) from None
    place = np.zeros(len(scenario.examples), int)
    place[rows] = np.arange(len(rows))
    inputs = partial(_read, np.asarray(features), place)
    examples = replace(scenario.examples, inputs=inputs, bytes_each=features[0].nbytes + 2)
    return replace(scenario, examples=examples), features.shape[1]


@torch.inference_mode()
def _extract(
    network: nn.Module, scenario: Scenario, rows: np.ndarray, folder: Path, device: torch.device, progress: bool
) -> None:
    def write(chunk: Sequence[int], file: BinaryIO) -> None:
        file.write(network(scenario.examples.inputs(np.array(chunk), device)).cpu().numpy().tobytes())

    with progress_bar("Features", len(rows), "examples", shown=progress) as bar:
        list(write_in_chunks(folder / "features.bin", rows.tolist(), _BATCH, write, bar))


def _read(features: np.ndarray, place: np.ndarray, rows: np.ndarray, device: torch.device) -> torch.Tensor:
    return to_device(features[place[rows]], device)
