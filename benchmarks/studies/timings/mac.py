"""MAC and S-MAC at the paper's size, beside the literal implementation with the same weights and questions.

The features and words are random, with CLEVR's shapes, its ten questions to an image and its spread of lengths.
Both sides read from memory and flush denormals.
"""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import click
import numpy as np
import torch
from torch import nn

from colorfast import runtime
from colorfast.benchmarks.harness.plan.plan import QUESTION_MODELS
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings, predict
from colorfast.benchmarks.scenarios.clevr.inputs import QuestionInputs, shuffle_in_groups
from colorfast.benchmarks.scenarios.clevr.scenarios import Cogent
from colorfast.benchmarks.scenarios.scenario import Examples, FirstPhase, Scenario
from colorfast.models import build_mac, inference_copy
from colorfast.strategies import STRATEGIES, Finetune, Naive, Trainer, TrainerSettings
from reference.literal_mac import LiteralMac
from timings.steps import Stopwatch
from timings.turns import apart, seconds, show

SIZES = {"classes": 28, "vocabulary_size": 90, "feature_shape": (1024, 14, 14)}
IMAGES, BATCH = 400, 64
COMPARED = ("naive", "finetune", "er", "agem", "lwf")


class Literal(nn.Module):
    def __init__(self, literal):
        super().__init__()
        self.literal = literal

    def forward(self, x):
        return self.literal(x.features[x.image_of].contiguous(), x.words, x.lengths)


class Side:
    """One side's model, and the seconds that it takes for each question."""

    def __init__(self, options, name, is_literal):
        torch.set_flush_denormal(True)
        torch.backends.cudnn.allow_tf32 = False
        self.device, self.is_literal, settings = (
            runtime.choose_device(options.device),
            is_literal,
            QUESTION_MODELS[name](),
        )
        self.model = build_mac(settings, **SIZES).to(self.device)
        if is_literal:
            self.model = Literal(LiteralMac.like(self.model, settings, **SIZES))
        random, image = np.random.default_rng(0), np.repeat(np.arange(IMAGES), 10)
        # A mean of 18.4 words, from 5 to 43.
        lengths = random.gamma(6, 18.4 / 6, len(image)).round().clip(5, 43)
        words = random.integers(1, 90, (len(image), 43)) * (np.arange(43) < lengths[:, None])
        maps = random.standard_normal((IMAGES, 14, 14, 1024), np.float32).clip(0).astype(np.float16)
        table = SimpleNamespace(image=image, words=words, first_images=np.array([0, IMAGES]))
        self.examples = Examples(
            inputs=QuestionInputs(table, [SimpleNamespace(maps=maps)]),
            labels=random.integers(28, size=len(image)),
            images=image,
            **dict.fromkeys(["bytes_each", "ids", "pictures", "label_names", "groups", "group_names"]),
        )
        self.grouped, self.ungrouped = (shuffle_in_groups(image, size, random) for size in (Cogent.image_group, 1))
        self.scale = options.scale

    def rows(self, order, steps):
        return np.resize(order, max(1, round(steps * self.scale)) * BATCH)

    def training(self, rows, plugin):
        """After a first phase, which fills any memory and gives any teacher."""
        first = FirstPhase(self.grouped, self.grouped[:0], "")
        trainer = Trainer(
            model=self.model, examples=self.examples, settings=TrainerSettings(lr=1e-4, batch_size=BATCH, clip=10),
            plugins=[plugin, watch := Stopwatch()], seed=0, device=self.device, first_phase_rows=first.rows,
        )  # fmt: skip
        if self.is_literal:
            trainer.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4)
        scenario = Scenario(examples=self.examples, experiences=[rows], test_sets={}, blind_baselines={}, data={})
        trainer.train(replace(scenario, first_phase=first).benchmark.train_stream)
        return watch.each / BATCH

    def testing(self, rows):
        size = BATCH if self.is_literal else Cogent.defaults["eval_batch_size"]
        return seconds(lambda: predict(self.model, self.examples, rows, size, self.device), self.device) / len(rows)


def measure(options, name, is_literal, strategies):
    with nullcontext() if is_literal else runtime.fast_and_repeatable():
        side, in_order = Side(options, name, is_literal), np.arange(10 * IMAGES)
        with torch.no_grad():
            logits = inference_copy(side.model)(side.examples.inputs(in_order[:BATCH], side.device)).cpu().numpy()
        more = 1 if is_literal else 8  # so that both sides take about as long
        side.training(side.rows(side.grouped[::-1], 1 if is_literal else 3), Naive())  # until the heap stops growing
        times = {"training": side.training(side.rows(side.grouped, 2 * more), Naive())}
        times["evaluation"] = side.testing(side.rows(in_order, 2 * more))
        for strategy in strategies:
            plugin = Finetune(finetune_epochs=1) if strategy == "finetune" else STRATEGIES[strategy]()
            times[strategy] = side.training(side.rows(side.ungrouped, 1 if is_literal else 2), plugin)
    return times, logits


def compare(options, name, strategies=()):
    rounds = [[apart(measure, options, name, own, strategies) for own in (True, False)] for _ in range(options.rounds)]
    (_, theirs), (_, ours) = rounds[0]
    click.echo(f"  The logits differ by {np.linalg.norm(theirs - ours) / np.linalg.norm(theirs):.1e} of their norm.")
    pairs = [[times for times, _ in sides] for sides in rounds]
    for work in pairs[0][0]:
        show(
            f"{name}, {work}{' in the second phase' * (work in strategies)}",
            [[own[work] for own in two] for two in pairs],
        )
    return pairs


def mac(options):
    compare(options, "mac")


def smac(options):
    """The comparison would take the literal side months, so it is these rates times the full data's counts."""

    def whole(times, first_phases):
        train_a, validation, tuning, tested = 630_000, 70_000, 30_000, 270_000
        epochs, points = Cogent.defaults["epochs"], EvaluationSettings.eval_points + 1
        first = epochs * train_a * times["training"] + (epochs + 1) * validation * times["evaluation"]
        second = [
            Cogent.finetune_epochs * tuning * times[own] + points * tested * times["evaluation"] for own in COMPARED
        ]
        return first_phases * first + sum(second)

    pairs = [(whole(theirs, len(COMPARED)), whole(ours, 1)) for theirs, ours in compare(options, "smac", COMPARED)]
    show("Five strategies on the whole of CoGenT, projected", pairs)
