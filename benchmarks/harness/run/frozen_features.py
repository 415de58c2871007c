"""A small classifier over a network's frozen features, which are computed once for all runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.data.glove import USUAL_WIDTH, name_vectors
from colorfast.benchmarks.harness.plan.feature_settings import HeadSettings, glove_path
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.folders import cached_folder
from colorfast.benchmarks.harness.run.networks import build_network
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Learner
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.code_digest import text_digest
from colorfast.devices import to_device
from colorfast.models.classifier import Classifier
from colorfast.models.conditioned import ConditionedHead, Embeddings
from colorfast.models.inference import fold_for_inference
from colorfast.models.last_layer import BeforeLastLayer
from colorfast.progress import progress_bar
from colorfast.reports.record import CHECKPOINT
from colorfast.runtime import seed_globals
from colorfast.seeding import generator, torch_seed
from colorfast.settings import build, declared, resolve
from colorfast.storage import home, write_in_chunks
from colorfast.strategies.core.recipe import TrainerSettings

_BATCH = 64
_FEATURES = "features.bin"


def head_over_features(context: RunContext, data: ScenarioData) -> tuple[ScenarioData, nn.Module, dict[str, Any]]:
    """`data` with features for inputs, the classifier over them, and notes for the run's record."""
    plan = context.plan
    settings = plan.run_settings(HeadSettings)
    has_conditions = data.examples.conditions is not None
    embeddings, coverage = _embeddings(settings, list(data.examples.group_names) if has_conditions else [""], plan.seed)
    if coverage:
        counts = ", ".join(f"{count} with {kind}" for kind, count in coverage.items())
        context.say(f"Object names in GloVe: {counts}.")

    # Every row that some set could hold, so that tests and validation share the features.
    rows = np.flatnonzero(data.examples.groups >= 0)
    features = _stored_features(context, data, rows, settings.feature_epochs)
    place = np.zeros(len(data.examples), int)
    place[rows] = np.arange(len(rows))
    examples = replace(data.examples, inputs=partial(_read, features, place), bytes_each=features[0].nbytes + 2)

    torch.manual_seed(torch_seed(plan.seed, "head"))
    classes = len(examples.label_names)
    head = ConditionedHead(embeddings, features=features.shape[1], hidden=settings.hidden, classes=classes)
    return replace(data, examples=examples), head, {"glove_coverage": coverage}


def _embeddings(settings: HeadSettings, names: list[str], seed: int) -> tuple[Embeddings, dict[str, int] | None]:
    """The objects' embeddings, and with GloVe how many of their names it covers."""
    random = generator(seed, "embeddings")
    if not settings.glove:
        shape = (len(names), settings.embedding_dim or USUAL_WIDTH)
        return Embeddings(torch.from_numpy(random.standard_normal(shape, np.float32))), None
    vectors, found, counts = name_vectors(glove_path(settings.glove), names, settings.embedding_dim)
    vectors[~found] = random.normal(0, vectors[found].std(), vectors[~found].shape)
    return Embeddings(torch.from_numpy(vectors), torch.from_numpy(found)), counts


def _stored_features(context: RunContext, data: ScenarioData, rows: np.ndarray, epochs: int) -> np.ndarray:
    """One network serves every seed. For an oracle, it is first trained as `offline` would be by default."""
    plan = context.plan
    experiment = plan.experiment
    scenario = experiment.scenario
    stream = np.sort(joined(data.experiences))
    oracle = None
    if plan.features == "offline":
        usual = resolve([TrainerSettings], {}, scenario.kind.defaults_on(plan.data))
        oracle = replace(build(TrainerSettings, usual), epochs=epochs)
    identity = [
        experiment.digests_of(__name__, [experiment.scenario_code, experiment.model_code]),
        experiment.model.name,
        plan.compared(experiment.model),
        plan.compared(scenario, without=[*declared(Scenario), *(scenario.kind.split_settings() or ())]),
        data.data["fingerprint"],
        oracle,
        sha256(rows.tobytes() + (stream.tobytes() if oracle else b"")).hexdigest(),
        sorted(context.inputs.digests.items()),
    ]

    def fill(context: RunContext, folder: Path) -> None:
        context.say(f"Loading {experiment.model.name}.")
        network = build_network(plan, data, seed=0)
        if oracle:
            untested = replace(
                data, experiences=[generator(0, "arrange").permutation(stream)], test_sets={"": rows[:0]}
            )
            options: dict[str, Any] = {"evaluation": EvaluationSettings(), "seed": 0, "codes": [experiment.model_code]}
            (folder / "oracle").mkdir(exist_ok=True)
            phase = context.phase("Oracle", untested, folder / "oracle", settings=oracle, **options)
            network = phase.train(Learner(network)).trainer.model
        _extract(context, network, data, rows, folder / _FEATURES)
        (folder / "oracle" / CHECKPOINT).unlink(missing_ok=True)

    folder = cached_folder(context, home() / "stores" / f"frozen-features-{text_digest(repr(identity))}", fill)
    return np.asarray(np.memmap(folder / _FEATURES, np.float32, "r").reshape(len(rows), -1))


@torch.no_grad()
def _extract(context: RunContext, network: nn.Module, data: ScenarioData, rows: np.ndarray, path: Path) -> None:
    if isinstance(network, Classifier):
        network.network.reset_classifier(0)
    else:
        network = BeforeLastLayer(network)
    fold_for_inference(network.to(context.device).eval())

    def write(chunk: Sequence[int], file: BinaryIO) -> None:
        seed_globals(chunk[0], "features")  # a scenario's inputs may be random
        features = network(data.examples.inputs(np.array(chunk), context.device))
        file.write(features.float().cpu().numpy().tobytes())

    with progress_bar("Features", len(rows), "examples", shown=context.progress) as bar:
        list(write_in_chunks(path, rows.tolist(), _BATCH, write, bar))


def _read(features: np.ndarray, place: np.ndarray, rows: np.ndarray, device: torch.device) -> torch.Tensor:
    return to_device(features[place[rows]], device)
