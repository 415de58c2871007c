"""Time the fast path beside stock Avalanche: the same examples, weights, steps and tests.

    python tests/speed.py --data FOLDER

Every measurement has a process of its own, as the fast path sets process-wide switches, and the sides take turns.
"""

import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from time import perf_counter

import click
import numpy as np
import torch

import colorfast
from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.harness import runtime
from colorfast.benchmarks.harness.evaluation import predict
from colorfast.models import ClassifierSettings, build_classifier, inference_copy
from colorfast.strategies import Naive, Trainer, TrainerSettings
from reference import stock_pipeline

WARM_UP_STEPS = 4  # both sides speed up until their heaps stop growing


class Job:
    def __init__(self, data, image_size, batch_size, steps, test_batches, batch_norm, device, stock_workers):
        self.data, self.size, self.workers = data, image_size, stock_workers
        self.device = runtime.choose_device(device)
        self.settings = TrainerSettings(batch_size=batch_size)
        self.scenario = colorfast.build_scenario(
            "gqa-stationary", data=data, settings={"image_size": image_size}, progress=False
        )
        self.examples = self.scenario.examples
        stream = np.resize(np.concatenate(self.scenario.experiences), (WARM_UP_STEPS + steps) * batch_size)
        self.warm_up, self.train = np.split(stream, [WARM_UP_STEPS * batch_size])
        self.test = np.resize(np.concatenate(list(self.scenario.test_sets.values())), test_batches * batch_size)
        self.model = build_classifier(classes=25, settings=ClassifierSettings(batch_norm=batch_norm))


def rate(work, rows, device):
    runtime.wait_for(device)
    started = perf_counter()
    work(rows)
    runtime.wait_for(device)
    return len(rows) / (perf_counter() - started)


def compare(baseline, time_baseline, time_ours, options, rounds):
    click.echo(", ".join(f"{name} {value}" for name, value in options.items()))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pairs = [[pool.submit(side, options).result() for side in (time_baseline, time_ours)] for _ in range(rounds)]
    for work in ("training", "evaluation"):
        theirs, ours = (statistics.median(pair[side][work] for pair in pairs) for side in (0, 1))
        ratios = [fast[work] / slow[work] for slow, fast in pairs]
        click.echo(
            f"{work:<10}  {baseline} {theirs:6.1f}/s  colorfast {ours:6.1f}/s  "
            f"median ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    theirs, ours = (side["logits"] for side in pairs[0])
    click.echo(
        f"The first logits differ by {np.linalg.norm(theirs - ours) / np.linalg.norm(theirs):.1e} of their norm."
    )


def time_stock(options):
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False
    job = Job(**options)
    model = stock_pipeline.ResNet34(25, job.model.frozen_statistics)
    model.load_state_dict(job.model.network.state_dict())
    strategy = stock_pipeline.naive(model, lr=job.settings.lr, batch_size=job.settings.batch_size, device=job.device)
    folder = find_data(job.data, ["gqa"]).source().paths[0]
    crops = [
        stock_pipeline.Crops(folder, job.examples.ids(rows), job.examples.labels[rows], job.size)
        for rows in (job.warm_up, job.train, job.test)
    ]
    warm_up, train, test = map(stock_pipeline.as_experience, crops)

    with torch.no_grad():
        logits = model.to(job.device).eval()(
            torch.stack([crops[2][i][0] for i in range(job.settings.batch_size)]).to(job.device)
        )
    strategy.train(warm_up, shuffle=False, num_workers=job.workers)
    training = rate(lambda rows: strategy.train(train, shuffle=False, num_workers=job.workers), job.train, job.device)
    strategy.eval(warm_up)
    evaluation = rate(lambda rows: strategy.eval(test, num_workers=job.workers), job.test, job.device)
    return {"training": training, "evaluation": evaluation, "logits": logits.cpu().numpy()}


def time_colorfast(options):
    with runtime.fast_and_repeatable():
        job = Job(**options)
        size = job.settings.batch_size
        trainer = Trainer(
            model=job.model,
            examples=job.examples,
            settings=job.settings,
            plugins=[Naive()],
            seed=0,
            device=job.device,
        )
        warm_up, train = replace(job.scenario, experiences=[job.warm_up, job.train]).benchmark.train_stream

        with torch.no_grad():
            logits = inference_copy(job.model)(job.examples.inputs(job.test[:size], job.device))
        trainer.train(warm_up)
        training = rate(lambda rows: trainer.train(train), job.train, job.device)
        predict(job.model, job.examples, job.warm_up, size, job.device)
        evaluation = rate(lambda rows: predict(job.model, job.examples, rows, size, job.device), job.test, job.device)
        return {"training": training, "evaluation": evaluation, "logits": logits.cpu().numpy()}


@click.command(context_settings={"show_default": True})
@click.option("--data", default="builtin", help="A folder with images/ and both scene-graph files.")
@click.option("--image-size", default=224)
@click.option("--batch-size", default=32)
@click.option("--steps", default=12)
@click.option("--test-batches", default=8)
@click.option("--batch-norm", default=ClassifierSettings.batch_norm, type=click.Choice(["frozen", "update"]))
@click.option("--device", default="auto")
@click.option("--stock-workers", default=0, help="Loader processes for the stock side.")
@click.option("--rounds", default=5)
def main(rounds, **options):
    compare("stock", time_stock, time_colorfast, options, rounds)


if __name__ == "__main__":
    main()
