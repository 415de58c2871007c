"""The accuracy studies of docs/results.md. They take many minutes, so they are not tests.

python tests/accuracy.py STUDY [--data PATH] [--model NAME] [--seeds N] [--set KEY=VALUE]...
"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import click
import pandas as pd

import colorfast

SORTED, SHUFFLED = "gqa-nonstationary", "gqa-stationary"
STRATEGIES = ("offline", "finetune", "agem", "er", "naive")
GQA_METRICS = ["seen", "novel_combination", "novel_object", "seen_balanced", "anytime", "forgetting", "bwt", "fwt"]
COGENT_METRICS = ["a_before", "b_before", "a_after", "b_after", "gain", "forgetting"]
PAIR_METRICS = ["b_before_seen_pairs", "b_before_novel_pairs", "b_after_novel_pairs"]


def strategy_jobs(seed):
    for strategy in STRATEGIES:
        yield SORTED, strategy, seed, {}
    yield SHUFFLED, "naive", seed, {}


def batch_norm_jobs(seed):
    # A large validation share, and a new split for each seed, because the real sample is small.
    common = {"evaluate_on": "validation", "validation": 0.3, "split_seed": seed, "eval_points": 1}
    for scenario, strategy in ((SORTED, "er"), (SORTED, "naive"), (SHUFFLED, "naive")):
        for policy in ("frozen", "update"):
            yield scenario, strategy, seed, common | {"batch_norm": policy}


def cogent_jobs(seed):
    for strategy in STRATEGIES:
        yield "cogent", strategy, seed, {}


def grouping_jobs(seed):
    for size in (1, 10):
        yield "cogent", "naive", seed, {"image_group": size, "evaluate_on": "validation", "finetune_epochs": 1}


# For each study: its jobs, the settings that it varies, and the metrics that it shows.
STUDIES = {
    "strategies": (strategy_jobs, [], GQA_METRICS),
    "batch-norm": (batch_norm_jobs, ["batch_norm"], GQA_METRICS),
    "cogent": (cogent_jobs, [], COGENT_METRICS + PAIR_METRICS),
    "grouping": (grouping_jobs, ["image_group"], ["a_before"]),
}


def run_job(options, overrides, job):
    scenario, strategy, seed, settings = job
    result = colorfast.run(
        scenario, strategy, seed=seed, settings=settings | overrides, progress=False, **options
    ).result
    return {"scenario": scenario, "strategy": strategy} | result["settings"] | result["metrics"]


@click.command()
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.option("--data", default="builtin")
@click.option("--model")
@click.option("--seeds", default=3)
@click.option("--set", "overrides", multiple=True)
@click.option("--out", default="runs")
def main(study, seeds, overrides, **options):
    os.environ["OMP_NUM_THREADS"] = "1"  # one run to a core
    make_jobs, varied, metrics = STUDIES[study]
    # Seeds side by side, so that no run has to wait for another's first phase.
    jobs = [job for alike in zip(*map(make_jobs, range(seeds)), strict=True) for job in alike]
    work = partial(run_job, options, dict(pair.split("=", 1) for pair in overrides))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        runs = pd.DataFrame(pool.map(work, jobs))
    scores = runs.groupby(["scenario", "strategy", *varied])[metrics]
    mean, spread = ((100 * table.astype(float)).round(1).astype(str) for table in (scores.mean(), scores.std()))
    click.echo(f"Per cent, mean ± standard deviation over {seeds} seeds, on {options['data']}")
    click.echo((mean + " ± " + spread if seeds > 1 else mean).to_string(na_rep="n/a"))


if __name__ == "__main__":
    main()
