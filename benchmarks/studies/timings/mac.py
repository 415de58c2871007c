"""MAC and S-MAC at the paper's size, beside the literal implementation with the same weights and questions.

The features and words are random, with CLEVR's shapes, its ten questions to an image and its spread of lengths.
Both sides read from memory and flush denormals.
"""

import os
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import click
import numpy as np
import torch
from torch import Tensor, nn

from colorfast import runtime
from colorfast.benchmarks.harness.train.testing import answers_of, logits_of
from colorfast.benchmarks.scenarios.clevr.inputs import QuestionInputs, shuffle_in_groups
from colorfast.benchmarks.scenarios.clevr.scenarios import Cogent
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.benchmarks.studies.baselines.literal_mac import LiteralMac
from colorfast.benchmarks.studies.timings.short_runs import Stopwatch, configured
from colorfast.benchmarks.studies.timings.turns import Options, apart, seconds, show
from colorfast.hardware import choose_device
from colorfast.models import MacSettings, Questions, SmacSettings, build_mac, inference_copy
from colorfast.strategies import Trainer, TrainerSettings

SIZES: dict[str, Any] = {"classes": 28, "vocabulary_size": 90, "feature_shape": (1024, 14, 14)}
IMAGES = 400
BATCH = 64
_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_DEFAULTS: dict[str, Any] = dict(Cogent.defaults)

type Rates = dict[str, float]  # for each kind of work, the seconds for one question


class Literal(nn.Module):
    def __init__(self, literal: LiteralMac) -> None:
        super().__init__()
        self.literal = literal

    def forward(self, x: Questions) -> Tensor:
        return self.literal(x.features[x.image_of].contiguous(), x.words, x.lengths)


def random_questions(random: np.random.Generator, images: int = IMAGES) -> Examples:
    image = np.repeat(np.arange(images), 10)
    # A mean of 18.4 words, from 5 to 43.
    lengths = random.gamma(6, 18.4 / 6, len(image)).round().clip(5, 43)
    words = random.integers(1, 90, (len(image), 43)) * (np.arange(43) < lengths[:, None])
    maps = random.standard_normal((images, 14, 14, 1024), np.float32).clip(0).astype(np.float16)
    table: Any = SimpleNamespace(image=image, words=words, first_images=np.array([0, images]))
    store: Any = SimpleNamespace(maps=maps)
    return Examples(
        inputs=QuestionInputs(table, [store]),
        bytes_each=maps[0].nbytes,
        labels=random.integers(SIZES["classes"], size=len(image)),
        label_names=[str(label) for label in range(SIZES["classes"])],
        groups=np.zeros(len(image), int),
        group_names=["all"],
        images=image,
    )


class Side:
    """One side's model, and the seconds that it takes for each question."""

    def __init__(self, options: Options, name: str, is_literal: bool) -> None:
        torch.set_flush_denormal(True)
        self.device = choose_device(options.device)
        self.is_literal = is_literal
        self.scale = options.scale
        settings = MacSettings() if name == "mac" else SmacSettings()
        self.model: nn.Module = build_mac(settings, **SIZES).to(self.device)
        if is_literal:
            self.model = Literal(LiteralMac.like(self.model, settings, **SIZES))
        random = np.random.default_rng(0)
        self.examples = random_questions(random)
        assert self.examples.images is not None
        self.grouped = shuffle_in_groups(self.examples.images, Cogent.image_group, random)

    def rows(self, order: np.ndarray, steps: int) -> np.ndarray:
        return np.resize(order, max(1, round(steps * self.scale)) * BATCH)

    def training(self, rows: np.ndarray) -> float:
        watch = configured(Stopwatch)
        trainer = Trainer(
            model=self.model,
            examples=self.examples,
            settings=TrainerSettings(lr=1e-4, batch_size=BATCH, clip=10),
            plugins=[watch],
            seed=0,
            device=self.device,
        )
        if self.is_literal:
            trainer.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4)
        data = ScenarioData(examples=self.examples, experiences=[rows], test_sets={})
        trainer.train(data.benchmark.train_stream)
        return watch.each / BATCH

    def testing(self, rows: np.ndarray) -> float:
        size = BATCH if self.is_literal else _DEFAULTS["eval_batch_size"]

        def predict() -> np.ndarray:
            return answers_of(logits_of(inference_copy(self.model), self.examples, rows, size, self.device))

        return seconds(predict, self.device) / len(rows)


def measure(options: Options, name: str, is_literal: bool) -> tuple[Rates, np.ndarray]:
    with nullcontext() if is_literal else runtime.fast_and_repeatable():
        side = Side(options, name, is_literal)
        in_order = np.arange(10 * IMAGES)
        with torch.no_grad():
            logits = inference_copy(side.model)(side.examples.inputs(in_order[:BATCH], side.device)).cpu().numpy()
        more = 1 if is_literal else 8  # so that both sides take about as long
        # Until the heap stops growing:
        side.training(side.rows(side.grouped[::-1], 1 if is_literal else 3))
        rates = {"training": side.training(side.rows(side.grouped, 2 * more))}
        rates["evaluation"] = side.testing(side.rows(in_order, 2 * more))
    return rates, logits


def compare(name: str, options: Options) -> None:
    """A processor with AVX-512 is also timed as one with only AVX2."""
    has_avx512 = choose_device(options.device).type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    for label, env in ({" with AVX-512": {}, " with AVX2": _AVX2} if has_avx512 else {"": {}}).items():
        rounds = []
        with patch.dict(os.environ, env):
            for _ in range(options.rounds):
                their_rates, their_logits = apart(measure, options, name, True)
                our_rates, our_logits = apart(measure, options, name, False)
                rounds.append((their_rates, our_rates))
        difference = np.linalg.norm(their_logits - our_logits) / np.linalg.norm(their_logits)
        click.echo(f"  The logits differ by {difference:.1e} of their norm.")
        for work in our_rates:
            show(f"{name}, {work}{label}", [(theirs[work], ours[work]) for theirs, ours in rounds])
