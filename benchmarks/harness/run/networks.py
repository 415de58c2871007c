"""The network that a run starts from."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from colorfast.benchmarks.harness.plan.datasets import SCENARIOS
from colorfast.benchmarks.harness.plan.plan import QUESTION_MODELS, Plan
from colorfast.benchmarks.harness.run.frozen_features import HeadSettings, over_frozen_features
from colorfast.benchmarks.harness.train.evaluation import predict
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import UserError
from colorfast.models import Classifier, ClassifierSettings, build_classifier, build_mac
from colorfast.models.backbone import weights_digest
from colorfast.reports.record import without_implied
from colorfast.settings import build, resolve
from colorfast.strategies import TrainerSettings


def build_model(
    plan: Plan, scenario: Scenario, device: torch.device, say: Callable[[str], None], progress: bool
) -> tuple[Scenario, nn.Module, dict[str, Any]]:
    """The scenario with the inputs that the model takes, the model, and notes for the run's record."""
    classes = len(scenario.examples.label_names)
    if plan.model in QUESTION_MODELS:
        settings = build(QUESTION_MODELS[plan.model], plan.settings)
        return scenario, build_mac(settings, seed=plan.seed, classes=classes, **scenario.input_sizes), {}
    if plan.features == "none":
        return scenario, _classifier(plan, scenario, plan.seed, say), {}

    head = build(HeadSettings, plan.settings)
    embeddings, coverage = head.embeddings(list(scenario.examples.group_names), plan.seed)
    if coverage:
        say("Object names in GloVe: " + ", ".join(f"{count} with {kind}" for kind, count in coverage.items()) + ".")
    # One extractor serves every seed, and is trained as `offline` would be by default.
    usual = resolve([TrainerSettings], {}, SCENARIOS[plan.scenario].defaults_on(plan.data))
    training = replace(build(TrainerSettings, usual), epochs=head.feature_epochs)
    identity = without_implied(asdict(build(ClassifierSettings, plan.settings))) | {
        "model": plan.model,
        "weights": weights_digest(plan.settings["weights"]) or plan.settings["weights"],
        "image_size": plan.settings["image_size"],
    }
    scenario, width = over_frozen_features(
        scenario,
        partial(_classifier, plan, scenario, 0, say),
        identity=identity,
        training=training if plan.features == "offline" else None,
        device=device,
        progress=progress,
    )
    return scenario, head.head(embeddings, width, classes, plan.seed), {"glove_coverage": coverage}


def _classifier(plan: Plan, scenario: Scenario, seed: int, say: Callable[[str], None]) -> Classifier:
    say(f"Loading {plan.model}, with weights={plan.settings['weights']}.")
    settings, classes = build(ClassifierSettings, plan.settings), len(scenario.examples.label_names)
    model = build_classifier(
        plan.model, seed=seed, settings=settings, classes=classes, image_size=plan.settings["image_size"], fast=True
    )
    try:
        predict(model, scenario.examples, scenario.experiences[0][:1], 1, torch.device("cpu"))
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"{plan.model} cannot take these inputs ({error}). Change image_size or the model.") from None
    return model
