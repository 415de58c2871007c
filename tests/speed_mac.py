"""Time MAC or S-MAC at the paper's size beside the literal implementation, with the same weights and questions.

    python tests/speed_mac.py [--model mac] [--image-group 1]

The features and words are random, with CLEVR's shapes, its ten questions to an image and its spread of lengths.
Both sides read from memory and flush denormals. Each measurement has a process of its own, and the sides take turns.
"""

from types import SimpleNamespace

import click
import numpy as np
import torch
from speed import compare, rate
from torch.nn.functional import cross_entropy

from colorfast.benchmarks.harness import runtime
from colorfast.benchmarks.harness.evaluation import predict
from colorfast.benchmarks.harness.plan import QUESTION_MODELS
from colorfast.benchmarks.scenarios.clevr import Clevr
from colorfast.benchmarks.scenarios.clevr_inputs import QuestionInputs, shuffle_in_groups
from colorfast.benchmarks.scenarios.scenario import Examples, Scenario
from colorfast.models import build_mac, inference_copy
from colorfast.strategies import Naive, Trainer, TrainerSettings
from reference.literal_mac import LiteralMac

SIZES = {"classes": 28, "vocabulary_size": 90, "feature_shape": (1024, 14, 14)}
IMAGES, BATCH = 400, 64


class Job:
    def __init__(self, model, image_group, steps, device):
        self.device, self.steps, self.settings = runtime.choose_device(device), steps, QUESTION_MODELS[model]()
        self.model = build_mac(self.settings, **SIZES).to(self.device)
        random, image = np.random.default_rng(0), np.repeat(np.arange(IMAGES), 10)
        # A mean of 18.4 words, from 5 to 43.
        self.lengths = random.gamma(6, 18.4 / 6, len(image)).round().clip(5, 43).astype(int)
        self.words = random.integers(1, 90, (len(image), 43)) * (np.arange(43) < self.lengths[:, None])
        self.maps = random.standard_normal((IMAGES, 14, 14, 1024), np.float32).clip(0).astype(np.float16)
        self.image, self.labels = image, random.integers(28, size=len(image))
        self.train = shuffle_in_groups(image, image_group, random)
        self.test = np.arange(len(image)) if image_group > 1 else self.train


def time_literal(options):
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False
    job = Job(**options)
    model = LiteralMac.like(job.model, job.settings, **SIZES)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    maps = torch.from_numpy(job.maps).permute(0, 3, 1, 2).float().contiguous()

    def forward(rows):
        features, words = maps[job.image[rows]], torch.from_numpy(job.words[rows, : job.lengths[rows].max()])
        return model(features.to(job.device), words.to(job.device), torch.from_numpy(job.lengths[rows]))

    def train(rows):
        model.train()
        for batch in rows.reshape(-1, BATCH):
            optimizer.zero_grad()
            cross_entropy(forward(batch), torch.from_numpy(job.labels[batch]).to(job.device)).backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 10)
            optimizer.step()

    @torch.inference_mode()
    def evaluate(rows):
        model.eval()
        return torch.cat([forward(batch) for batch in rows.reshape(-1, BATCH)])

    logits = evaluate(job.test[:BATCH]).cpu().numpy()
    train(job.train[-BATCH:])
    count = job.steps * BATCH
    training, evaluation = rate(train, job.train[:count], job.device), rate(evaluate, job.test[:count], job.device)
    return {"training": training, "evaluation": evaluation, "logits": logits}


def time_colorfast(options):
    with runtime.fast_and_repeatable():
        job = Job(**options)
        table = SimpleNamespace(image=job.image, words=job.words, first_images=np.array([0, IMAGES]))
        examples = Examples(
            inputs=QuestionInputs(table, [SimpleNamespace(maps=job.maps)]),
            labels=job.labels,
            images=job.image,
            **dict.fromkeys(["bytes_each", "ids", "pictures", "label_names", "groups", "group_names"]),
        )
        settings = TrainerSettings(lr=1e-4, batch_size=BATCH, clip=10)
        trainer = Trainer(
            model=job.model, examples=examples, settings=settings, plugins=[Naive()], seed=0, device=job.device
        )
        grouped = options["image_group"] > 1
        size = Clevr.defaults["eval_batch_size"] if grouped else BATCH
        count = job.steps * BATCH * (8 if grouped else 1)  # about as long as the other side takes
        experiences = [job.train[-2 * BATCH :], job.train[:count]]
        scenario = Scenario(examples=examples, experiences=experiences, test_sets={}, blind_baselines={}, data={})
        warm_up, timed = scenario.benchmark.train_stream

        def evaluate(rows):
            predict(job.model, examples, rows, size, job.device)

        with torch.no_grad():
            logits = inference_copy(job.model)(examples.inputs(job.test[:BATCH], job.device)).cpu().numpy()
        trainer.train(warm_up)
        training = rate(lambda rows: trainer.train(timed), experiences[1], job.device)
        evaluate(job.test[:size])
        return {"training": training, "evaluation": rate(evaluate, job.test[:count], job.device), "logits": logits}


@click.command(context_settings={"show_default": True})
@click.option("--model", default="smac", type=click.Choice(list(QUESTION_MODELS)))
@click.option("--image-group", default=Clevr.image_group, help="With 1, both sides get the same ungrouped batches.")
@click.option("--steps", default=2, type=click.IntRange(1, 7), help="Timed batches on the literal side.")
@click.option("--device", default="auto")
@click.option("--rounds", default=3)
def main(rounds, **options):
    compare("literal", time_literal, time_colorfast, options, rounds)


if __name__ == "__main__":
    main()
