"""Runs over a frozen network's stored features: a small trained classifier, or a closed-form one."""

from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from colorfast.benchmarks.data.glove import USUAL_WIDTH, name_vectors
from colorfast.benchmarks.harness.plan.feature_settings import HeadSettings, glove_path
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.feature_store import CHECKPOINTS, stored_features
from colorfast.benchmarks.harness.run.learner import Prepared
from colorfast.benchmarks.harness.run.networks import build_network
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Learner
from colorfast.benchmarks.harness.train.recorder import Recorder
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.models.classifier import Classifier
from colorfast.models.conditioned import ConditionedHead, Embeddings
from colorfast.models.inference import Frozen
from colorfast.models.last_layer import BeforeLastLayer
from colorfast.models.probe import Probe
from colorfast.seeding import generator, torch_seed
from colorfast.settings import build, resolve
from colorfast.strategies.core.augmentation import transform_names
from colorfast.strategies.core.recipe import TrainerSettings


def head_over_features(context: RunContext, data: ScenarioData) -> tuple[ScenarioData, nn.Module, dict[str, Any], Path]:
    """`data` with features for inputs, the classifier over them, notes for the record, and the network's file."""
    plan = context.plan
    settings = plan.run_settings(HeadSettings)
    has_conditions = data.examples.conditions is not None
    embeddings, coverage = _embeddings(settings, list(data.examples.group_names) if has_conditions else [""], plan.seed)
    if coverage:
        counts = ", ".join(f"{count} with {kind}" for kind, count in coverage.items())
        context.say(f"Object names in GloVe: {counts}.")

    oracle = None
    if plan.features == "offline":  # the network is first trained as `offline` would be by default
        usual = resolve([TrainerSettings], {}, plan.experiment.scenario.kind.defaults_on(plan.data))
        oracle = replace(build(TrainerSettings, usual), epochs=settings.feature_epochs)
    stream = np.sort(joined(data.experiences))
    variant = oracle and (oracle, sha256(stream.tobytes()).hexdigest())
    stored = stored_features(context, data, partial(_backbone, data, stream, oracle), module=__name__, variant=variant)

    torch.manual_seed(torch_seed(plan.seed, "head"))
    classes = len(data.examples.label_names)
    head = ConditionedHead(embeddings, features=stored.width, hidden=settings.hidden, classes=classes)
    return replace(data, examples=stored.examples), head, {"glove_coverage": coverage}, stored.backbone


def without_fixed_trunk(context: RunContext, prepared: Prepared) -> tuple[Prepared, Path | None]:
    """If a closed-form strategy's trunk is sure to give every run the same features, stored ones take its place.

    Returns the trunk's file too.
    """
    plan, probe = context.plan, prepared.learner.model
    is_ours = all(part.is_built_in for part in plan.experiment.parts)
    if not is_ours or not isinstance(probe, Probe) or not isinstance(trunk := probe.trunk.fixed, Classifier):
        return prepared, None
    if plan.settings["weights"] == "random" or transform_names(plan.stream_settings().augment):
        return prepared, None
    stored = stored_features(context, prepared.data, lambda *_: trunk, module=__name__, variant=repr(trunk))
    probe.trunk = Frozen(nn.Identity())
    return prepared._replace(data=replace(prepared.data, examples=stored.examples)), stored.backbone


def _embeddings(settings: HeadSettings, names: list[str], seed: int) -> tuple[Embeddings, dict[str, int] | None]:
    """The objects' embeddings, and with GloVe how many of their names it covers."""
    random = generator(seed, "embeddings")
    if not settings.glove:
        shape = (len(names), settings.embedding_dim or USUAL_WIDTH)
        return Embeddings(torch.from_numpy(random.standard_normal(shape, np.float32))), None
    vectors, found, counts = name_vectors(glove_path(settings.glove), names, settings.embedding_dim)
    vectors[~found] = random.normal(0, vectors[found].std(), vectors[~found].shape)
    return Embeddings(torch.from_numpy(vectors), torch.from_numpy(found)), counts


def _backbone(
    data: ScenarioData, stream: np.ndarray, oracle: TrainerSettings | None, context: RunContext, folder: Path
) -> nn.Module:
    """One network serves every seed."""
    experiment = context.plan.experiment
    context.say(f"Loading {experiment.model.name}.")
    network = build_network(context.plan, data, seed=0)
    if oracle:
        untested = replace(data, experiences=[generator(0, "arrange").permutation(stream)], test_sets={"": stream[:0]})
        options: dict[str, Any] = {"evaluation": EvaluationSettings(), "seed": 0, "codes": [experiment.model_code]}
        (folder / CHECKPOINTS).mkdir(exist_ok=True)
        unrecorded = replace(context, recorder=Recorder())
        phase = unrecorded.phase("Oracle", untested, folder / CHECKPOINTS, settings=oracle, **options)
        network = phase.train(Learner(network)).trainer.model
    if not isinstance(network, Classifier):
        return BeforeLastLayer(network)
    network.network.reset_classifier(0)
    return network
