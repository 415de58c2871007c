"""Single steps, beside a bare PyTorch loop."""

import os
import statistics
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import perf_counter
from types import SimpleNamespace

import click
import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

import colorfast
from colorfast import runtime
from colorfast.benchmarks.harness.plan.plan import QUESTION_MODELS, make_plan
from colorfast.benchmarks.harness.run.frozen_features import HeadSettings
from colorfast.benchmarks.harness.run.networks import build_model
from colorfast.benchmarks.harness.train import checkpoint
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import train
from colorfast.errors import UserError
from colorfast.models import Conditioned, build_classifier, inference_copy
from colorfast.settings import build
from colorfast.strategies import STRATEGIES, Hypernet, Naive, Strategy, TrainerSettings
from colorfast.strategies.core.optimizer import Adam
from colorfast.strategies.hypernet import penalty
from reference import plain_hypernet
from reference.literal_mac import LiteralMac
from reference.stock_pipeline import ResNet34
from timings.turns import seconds, show


def bare_loop(forward, optimizer, batches):
    for *x, y in batches:
        optimizer.zero_grad()
        cross_entropy(forward(*x), y).backward()
        optimizer.step()


def trained(options, scenario, model, plugins, settings, **more):
    """As a run trains, with the evaluator, the checkpointer and all."""
    (saved := options.folder / "checkpoint.pt").unlink(missing_ok=True)  # or it would resume the last one timed
    untested = replace(scenario, test_sets={"none": np.empty(0, int)})
    return train(
        untested, model, plugins, settings=settings, evaluation=EvaluationSettings(), seed=0, label="", progress=False,
        device=runtime.choose_device(options.device), checkpoint=saved, **more,
    )  # fmt: skip


@runtime.fast_and_repeatable()
def frozen(options):
    device = runtime.choose_device(options.device)
    for batch_size in (10, 32, 256):
        plan = make_plan("gqa-nonstationary", "naive", None, "builtin", 0, {"features": "imagenet"})
        scenario = colorfast.build_scenario(plan.scenario, data="builtin", progress=False)
        scenario, head, _ = build_model(plan, scenario, device, lambda line: None, False)
        # Forty steps an object, which is about what the whole of GQA has.
        scenario = replace(
            scenario,
            examples=scenario.examples.with_conditions(),
            experiences=[np.resize(rows, 40 * batch_size) for rows in scenario.experiences[:20]],
        )
        rows, places = np.unique(np.concatenate(scenario.experiences), return_inverse=True)
        x, y, _ = scenario.examples.batch(rows, device)
        parts, pairs = torch.from_numpy(places).to(device).split(batch_size), []
        for _ in range(2 * options.rounds + 1):
            model = deepcopy(head).to(device)
            optimizer = torch.optim.Adam(model.parameters(), fused=True)
            batches = ((Conditioned(x.inputs[part], x.conditions[part]), y[part]) for part in parts)
            bare = seconds(partial(bare_loop, model, optimizer, batches), device)
            settings = TrainerSettings(batch_size=batch_size, lr=1e-3)
            ours = trained(options, scenario, deepcopy(head), [Naive()], settings).cost["train_seconds"]
            pairs.append((bare / len(parts), ours / len(parts)))
        show(f"Frozen-feature step, batch {batch_size}, against a bare loop", pairs)

    embeddings, _ = HeadSettings().embeddings([""] * 99, seed=0)
    generator = Hypernet().adapt(HeadSettings().head(embeddings, features=512, classes=25, seed=0)).generator.to(device)
    theta, earlier = dict(generator.named_parameters()), embeddings.vectors.detach().to(device)
    snapshot, weights = torch.randn_like(generator(earlier)), list(theta.values())
    sides = [
        lambda: torch.autograd.grad(plain_hypernet.penalty(weights, earlier, snapshot), weights),
        lambda: torch.autograd.grad(penalty(generator, theta, earlier, snapshot), weights),
    ]
    pairs = [[seconds(side, device) for side in sides] for _ in range(2 * options.rounds + 2)]
    show("hypernet's penalty for 99 objects, against a loop", pairs[1:])


class Stopwatch(Strategy):
    """The mean time of a step in the last epoch."""

    def before_training_epoch(self, trainer, **kwargs):
        runtime.wait_for(trainer.device)
        self.began = perf_counter()

    def after_training_epoch(self, trainer, **kwargs):
        runtime.wait_for(trainer.device)
        self.each = (perf_counter() - self.began) / len(trainer.dataloader)


def built_in(name, strategy, device, steps):
    """A strategy on a short stream of a built-in world: plan, scenario, model and plugins."""
    plan = make_plan(name, strategy, None, "builtin", 0, {})
    scenario = colorfast.build_scenario(name, data="builtin", progress=False)
    scenario, model, _ = build_model(plan, scenario, device, lambda line: None, False)
    size, plugins = plan.settings["batch_size"], plan.strategy.build(plan.settings)
    if first := scenario.first_phase:
        scenario = replace(scenario, first_phase=first._replace(rows=first.rows[: 2 * size]))
    lengths = [steps] if first else [10, steps]  # ten steps fill the memory
    stream = [np.resize(rows, length * size) for rows, length in zip(scenario.experiences, lengths, strict=False)]
    examples = scenario.examples.with_conditions() if plan.strategy.needs_conditions else scenario.examples
    return plan, replace(scenario, experiences=stream, examples=examples), plugins[0].adapt(model), plugins


def plain_step(name, device, steps):
    """A function that times a naive step of torchvision's ResNet-34, or of the literal S-MAC."""
    plan, scenario, model, _ = built_in(name, "naive", device, steps)
    batches = [scenario.examples.batch(rows, device)[:2] for rows in np.split(scenario.experiences[-1], steps)]
    if scenario.first_phase:
        sizes = {"classes": len(scenario.examples.label_names), **scenario.input_sizes}
        plain = LiteralMac.like(model, build(QUESTION_MODELS[plan.model], plan.settings), **sizes).to(device)
        batches = [(x.features[x.image_of].contiguous(), x.words, x.lengths, y) for x, y in batches]
    else:
        plain, batches = ResNet34().to(device).eval(), [(x.contiguous(), y) for x, y in batches]
    loop = partial(bare_loop, plain, torch.optim.Adam(plain.parameters(), 1e-5), batches)
    loop()
    return lambda: seconds(loop, device) / steps


@runtime.fast_and_repeatable()
def strategies(options):
    device = runtime.choose_device(options.device)
    for name, steps in (("gqa-nonstationary", 3), ("cogent", 6)):
        baseline = plain_step(name, device, steps)
        for strategy in STRATEGIES:
            pairs = []
            try:
                for _ in range(options.rounds):
                    plan, scenario, model, plugins = built_in(name, strategy, device, steps)
                    settings = replace(plan.stream_settings(), epochs=1)
                    trained(options, scenario, model, [*plugins, watch := Stopwatch()], settings)
                    pairs.append((baseline(), watch.each))
            except UserError as refusal:
                click.echo(refusal)
            else:
                show(f"{name}, {strategy}, against a plain naive step", pairs)


@runtime.fast_and_repeatable()
def checkpoints(options):
    plan, scenario, model, plugins = built_in("gqa-nonstationary", "er", runtime.choose_device(options.device), 1)
    trainer = trained(options, scenario, model, plugins, plan.stream_settings()).trainer
    saver = next(plugin for plugin in trainer.plugins if isinstance(plugin, checkpoint.Checkpointer))

    def plain():
        with (options.folder / "plain.pt").open("wb") as file:
            torch.save([model.state_dict(), trainer.optimizer.state_dict()], file)
            os.fsync(file.fileno())

    pairs = [(seconds(plain), seconds(lambda: saver.save(trainer))) for _ in range(2 * options.rounds + 1)]
    show("Checkpoint of ResNet-34, against torch.save and fsync", pairs)


@runtime.fast_and_repeatable()
def arithmetic(options):
    """How near the machine's limit ResNet-34 runs. The limit is the best rate of a large product or convolution."""
    device = runtime.choose_device(options.device)

    def measure(work, counted=None):
        in_place = {torch.ops.aten.baddbmm_: lambda _, left, right, **__: 2 * np.prod(left) * right[2]}
        with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
            (counted or work)()
        times = [seconds(work, device) for _ in range(options.rounds + 1)][1:]
        return SimpleNamespace(flops=counter.get_total_flops(), seconds=statistics.median(times), best=min(times))

    square = torch.rand(2048, 2048, device=device)
    maps, filters = (
        torch.rand(n, side, side, 256, device=device).permute(0, 3, 1, 2) for n, side in ((32, 30), (256, 3))
    )
    peaks = [measure(lambda: square @ square), measure(lambda: torch.conv2d(maps, filters))]
    limit = max(own.flops / own.best for own in peaks)
    click.echo(f"The limit is {limit / 1e9:.0f} GFLOP/s.")
    model, plain = build_classifier(classes=25, fast=True).to(device), ResNet34().to("meta").eval()
    optimizer, tested = Adam(model.parameters(), 1e-5, fused=True), inference_copy(model)
    for size in (224, 64):
        x, y = torch.rand(32, 3, size, size, device=device), torch.randint(25, (32,), device=device)
        works = {
            "training": (
                partial(bare_loop, model, optimizer, [(x, y)]),
                lambda x=x: plain(x.to("meta")).sum().backward(),
            ),
            "testing": (partial(torch.no_grad()(tested), x), partial(plain, x.to("meta"))),
        }
        for name, (work, direct) in works.items():
            done, nominal = measure(work), measure(lambda: None, direct).flops
            click.echo(
                f"{name} at {size} px: {done.seconds:.3f} s for 32 images. The products done are "
                f"{done.flops / done.seconds / limit:.0%} of the limit, and the direct form's would be "
                f"{nominal / done.seconds / limit:.0%}."
            )
