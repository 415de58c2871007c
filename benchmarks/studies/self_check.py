"""Check that colorfast is right on your GPU, and see how fast it is there. It downloads nothing.

python -m colorfast.benchmarks.studies.self_check [--device D]
"""

import tempfile
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from colorfast import runtime
from colorfast.benchmarks.studies.kills import survives_a_kill
from colorfast.benchmarks.studies.timings.mac import SIZES, random_questions
from colorfast.benchmarks.studies.timings.steps import bare_loop
from colorfast.benchmarks.studies.timings.turns import seconds
from colorfast.errors import UserError
from colorfast.hardware import choose_device, unused_gpu
from colorfast.models import (
    ClassifierSettings,
    Conditioned,
    ConditionedHead,
    Embeddings,
    MacSettings,
    SmacSettings,
    build_classifier,
    build_mac,
)
from colorfast.models.hypernetwork import hypernetwork_over
from colorfast.models.small_networks import perceptron, slim_resnet18
from colorfast.strategies import TrainerSettings

_CLASSES = SIZES["classes"]
_BATCH = 32
_TIMED_SECONDS = 2.0
# Of the norm. TF32 keeps three digits, and a ReLU that tips over changes a gradient much more than a logit.
_LOGIT_TOLERANCE, _GRADIENT_TOLERANCE = 0.005, 0.1


class Family(NamedTuple):
    name: str
    model: nn.Module
    x: Any


def families() -> Iterator[Family]:
    torch.manual_seed(0)
    untrained = partial(build_classifier, classes=_CLASSES, settings=ClassifierSettings(weights="random"), fast=True)
    yield Family("resnet34 at 224 px", untrained("resnet34"), torch.rand(_BATCH, 3, 224, 224))
    yield Family("vit_tiny at 224 px", untrained("vit_tiny_patch16_224"), torch.rand(_BATCH, 3, 224, 224))
    yield Family("slim-resnet18", slim_resnet18(3, 20, _CLASSES), torch.rand(_BATCH, 3, 32, 32))
    yield Family("mlp", perceptron([784, 100, 100, _CLASSES]), torch.rand(_BATCH, 1, 28, 28))
    questions = random_questions(np.random.default_rng(0), images=4).inputs(np.arange(_BATCH), runtime.CPU)
    yield Family("smac", build_mac(SmacSettings(dropout=0), **SIZES), questions)
    yield Family("mac", build_mac(MacSettings(dropout=0), **SIZES), questions)
    head = ConditionedHead(Embeddings(torch.randn(5, 50)), features=512, hidden=64, classes=_CLASSES)
    features = Conditioned(torch.randn(_BATCH, 512), torch.randint(5, (_BATCH,)))
    yield Family("hypernet", hypernetwork_over(head, 64), features)


def logits_and_gradient(model: nn.Module, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
    logits = model(x)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradient = torch.autograd.grad(cross_entropy(logits, y), trainable, materialize_grads=True)
    return logits.detach().cpu(), torch.cat([part.flatten() for part in gradient]).cpu()


def examples_a_second(model: nn.Module, x: Any, y: Tensor) -> float:
    optimizer = TrainerSettings().make_optimizer(model.parameters())

    def time_of(steps: int) -> float:
        return seconds(partial(bare_loop, model, optimizer, steps * [(x, y)]), y.device)

    time_of(1)
    steps = max(1, int(_TIMED_SECONDS / time_of(1)))
    return steps * len(y) / time_of(steps)


def check_family(family: Family, device: torch.device) -> bool:
    y = torch.arange(_BATCH) % _CLASSES
    moved = (deepcopy(family.model).to(device), family.x.to(device), y.to(device))
    expected, found = logits_and_gradient(family.model, family.x, y), logits_and_gradient(*moved)
    logit_error, gradient_error = (
        float((ours - cpu).norm() / cpu.norm()) for ours, cpu in zip(found, expected, strict=True)
    )
    is_right = logit_error < _LOGIT_TOLERANCE and gradient_error < _GRADIENT_TOLERANCE
    click.echo(
        f"{_verdict(is_right)} {family.name:<20} logits differ from the CPU's by {logit_error:.0e}, gradients by "
        f"{gradient_error:.0e}; it trains on {examples_a_second(*moved):,.0f} examples a second"
    )
    return is_right


def _verdict(is_right: bool) -> str:
    return "ok    " if is_right else "FAILED"


@click.command(help=__doc__)
@click.option("--device", "name", default="auto")
def main(name: str) -> None:
    try:
        device = choose_device(name)
    except UserError as error:
        raise click.ClickException(str(error)) from None
    if name == "auto" and device.type == "cpu":
        raise click.ClickException(f"{unused_gpu() or 'There is no GPU.'} To check the CPU, pass --device cpu.")
    about = runtime.environment(device)
    click.echo(f"{about['device']}, torch {about['versions']['torch']}, precision {about['precision']}")
    with runtime.fast_and_repeatable(device):
        passed = [check_family(family, device) for family in families()]
    with tempfile.TemporaryDirectory() as folder:
        passed.append(survives_a_kill(Path(folder), str(device)))
    click.echo(f"{_verdict(passed[-1])} a run that is killed and resumed ends with the same weights")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
