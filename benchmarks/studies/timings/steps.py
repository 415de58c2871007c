"""Single steps, beside a bare PyTorch loop."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

from colorfast import runtime
from colorfast.benchmarks.data.glove import USUAL_WIDTH
from colorfast.benchmarks.harness.plan.feature_settings import HeadSettings
from colorfast.benchmarks.studies.baselines import plain_hypernet
from colorfast.benchmarks.studies.baselines.literal_mac import LiteralMac
from colorfast.benchmarks.studies.baselines.stock_pipeline import ResNet34
from colorfast.benchmarks.studies.timings.short_runs import Stopwatch, configured, short_run
from colorfast.benchmarks.studies.timings.turns import Options, seconds, show
from colorfast.errors import UserError
from colorfast.hardware import choose_device
from colorfast.models import Conditioned, ConditionedHead, Embeddings, SmacSettings, build_classifier, inference_copy
from colorfast.models.hypernetwork import hypernetwork_over
from colorfast.settings import build
from colorfast.strategies import STRATEGIES, Hypernet, TrainerSettings
from colorfast.strategies.core.optimizer import Adam
from colorfast.strategies.hypernet import penalty


def bare_loop(model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[Sequence[Any]]) -> None:
    for *x, y in batches:
        optimizer.zero_grad()
        cross_entropy(model(*x), y).backward()
        optimizer.step()


@runtime.fast_and_repeatable()
def frozen(options: Options) -> None:
    for batch_size in (10, 32, 256):
        _frozen_steps(options, batch_size)
    _hypernet_penalty(options)


def _frozen_steps(options: Options, batch_size: int) -> None:
    with short_run(options, "gqa-nonstationary", "naive", features="imagenet") as run:
        device = run.context.device
        # Forty steps an object, which is about what the whole of GQA has.
        stream = [np.resize(rows, 40 * batch_size) for rows in run.data.experiences[:20]]
        data = replace(run.data, experiences=stream)
        settings = TrainerSettings(batch_size=batch_size, lr=1e-3)
        rows, places = np.unique(np.concatenate(stream), return_inverse=True)
        x, y, _ = data.examples.batch(rows, device)
        parts = torch.from_numpy(places).to(device).split(batch_size)
        pairs = []
        for _ in range(2 * options.rounds + 1):
            model = deepcopy(run.model).to(device)
            optimizer = torch.optim.Adam(model.parameters(), fused=True)
            batches = ((Conditioned(x.inputs[part], x.conditions[part]), y[part]) for part in parts)
            bare = seconds(partial(bare_loop, model, optimizer, batches), device)
            trained = replace(run, data=data, model=deepcopy(run.model), settings=settings).train()
            pairs.append((bare / len(parts), trained.cost["train_seconds"] / len(parts)))
    show(f"Frozen-feature step, batch {batch_size}, against a bare loop", pairs)


def _hypernet_penalty(options: Options) -> None:
    device = choose_device(options.device)
    embeddings = Embeddings(torch.randn(99, USUAL_WIDTH))
    head = ConditionedHead(embeddings, features=512, hidden=HeadSettings.hidden, classes=25)
    generator = hypernetwork_over(head, Hypernet.generator_width).generator.to(device)
    theta: dict[str, Tensor] = dict(generator.named_parameters())
    weights = list(theta.values())
    earlier = embeddings.vectors.detach().to(device)
    snapshot = torch.randn_like(generator(earlier))

    def theirs() -> None:
        torch.autograd.grad(plain_hypernet.penalty(weights, earlier, snapshot), weights)

    def ours() -> None:
        torch.autograd.grad(penalty(generator, theta, earlier, snapshot), weights)

    pairs = [(seconds(theirs, device), seconds(ours, device)) for _ in range(2 * options.rounds + 2)]
    show("hypernet's penalty for 99 objects, against a loop", pairs[1:])


@runtime.fast_and_repeatable()
def strategies(options: Options) -> None:
    for scenario, steps in (("gqa-nonstationary", 3), ("cogent", 6)):
        baseline = _plain_step(options, scenario, steps)
        for strategy in STRATEGIES:
            pairs = []
            try:
                for _ in range(options.rounds):
                    watch = configured(Stopwatch)
                    with short_run(options, scenario, strategy) as run:
                        run.shortened(steps).train(watch)
                    pairs.append((baseline(), watch.each))
            except UserError as refusal:
                click.echo(refusal)
            else:
                show(f"{scenario}, {strategy}, against a plain naive step", pairs)


def _plain_step(options: Options, scenario: str, steps: int) -> Callable[[], float]:
    """A function that times a naive step of torchvision's ResNet-34, or of the literal S-MAC."""
    with short_run(options, scenario, "naive") as run:
        data = run.shortened(steps).data
    device = run.context.device
    batches: list[Sequence[Any]] = [data.examples.batch(rows, device) for rows in np.split(data.experiences[-1], steps)]
    plain: nn.Module
    if data.first_phase:
        settings = build(SmacSettings, run.context.plan.settings)
        plain = LiteralMac.like(run.model, settings, classes=len(data.examples.label_names), **data.input_sizes)
        batches = [(x.features[x.image_of].contiguous(), x.words, x.lengths, y) for x, y, _ in batches]
    else:
        plain = ResNet34().eval()
        batches = [(x.contiguous(), y) for x, y, _ in batches]
    plain.to(device)
    loop = partial(bare_loop, plain, torch.optim.Adam(plain.parameters(), 1e-5), batches)
    loop()
    return lambda: seconds(loop, device) / steps


class _Rate(NamedTuple):
    flops: int
    median_seconds: float
    best_seconds: float


@runtime.fast_and_repeatable()
def arithmetic(options: Options) -> None:
    """How near the machine's limit ResNet-34 runs. The limit is the best rate of a large product or convolution."""
    device = choose_device(options.device)

    def measure(work: Callable[[], object]) -> _Rate:
        flops = _flops(work)
        times = [seconds(work, device) for _ in range(options.rounds + 1)][1:]
        return _Rate(flops, statistics.median(times), min(times))

    square = torch.rand(2048, 2048, device=device)
    maps = torch.rand(32, 30, 30, 256, device=device).permute(0, 3, 1, 2)
    filters = torch.rand(256, 3, 3, 256, device=device).permute(0, 3, 1, 2)
    peaks = [measure(lambda: square @ square), measure(lambda: torch.conv2d(maps, filters))]
    limit = max(peak.flops / peak.best_seconds for peak in peaks)
    click.echo(f"The limit is {limit / 1e9:.0f} GFLOP/s.")

    model = build_classifier(classes=25, fast=True).to(device)
    optimizer = Adam(model.parameters(), 1e-5, fused=True)
    tested = torch.no_grad()(inference_copy(model))
    plain = ResNet34().to("meta").eval()
    for size in (224, 64):
        x = torch.rand(32, 3, size, size, device=device)
        y = torch.randint(25, (32,), device=device)
        works = [
            ("training", partial(bare_loop, model, optimizer, [(x, y)]), partial(_backward, plain, x.to("meta"))),
            ("testing", partial(tested, x), partial(plain, x.to("meta"))),
        ]
        for name, work, direct in works:
            done = measure(work)
            possible = done.median_seconds * limit
            click.echo(
                f"{name} at {size} px: {done.median_seconds:.3f} s for 32 images. The products done are "
                f"{done.flops / possible:.0%} of the limit, and the direct form's would be "
                f"{_flops(direct) / possible:.0%}."
            )


def _backward(model: nn.Module, x: Tensor) -> None:
    model(x).sum().backward()


def _flops(work: Callable[[], object]) -> int:
    in_place = {torch.ops.aten.baddbmm_: lambda _, left, right, **__: 2 * np.prod(left) * right[2]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work()
    return counter.get_total_flops()
