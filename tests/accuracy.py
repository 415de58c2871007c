"""The accuracy studies of docs/results.md. They take many minutes, so they are not tests.

python tests/accuracy.py strategies [--data PATH] [--seeds N]
python tests/accuracy.py batch-norm [--data PATH] [--seeds N] [--set image_size=96]
"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import click
import pandas as pd

import colorfast

SORTED, SHUFFLED = "gqa-nonstationary", "gqa-stationary"
METRICS = ["seen", "novel_combination", "novel_object", "seen_balanced", "anytime", "forgetting", "bwt", "fwt"]


def strategy_jobs(seed):
    for strategy in ("offline", "finetune", "agem", "er", "naive"):
        yield SORTED, strategy, seed, {}
    yield SHUFFLED, "naive", seed, {}


def batch_norm_jobs(seed):
    # A large validation share, and a new split for each seed, because the real sample is small.
    common = {"evaluate_on": "validation", "validation": 0.3, "split_seed": seed, "eval_points": 1}
    for scenario, strategy in ((SORTED, "er"), (SORTED, "naive"), (SHUFFLED, "naive")):
        for policy in ("frozen", "update"):
            yield scenario, strategy, seed, common | {"batch_norm": policy}


STUDIES = {"strategies": strategy_jobs, "batch-norm": batch_norm_jobs}


def run_job(data, out, overrides, job):
    scenario, strategy, seed, settings = job
    options = {"data": data, "seed": seed, "settings": settings | overrides, "out": out, "progress": False}
    result = colorfast.run(scenario, strategy, **options).result
    names = {"scenario": scenario, "strategy": strategy, "batch_norm": result["settings"]["batch_norm"]}
    return names | {metric: result["metrics"][metric] for metric in METRICS}


@click.command()
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.option("--data", default="builtin")
@click.option("--seeds", default=3)
@click.option("--set", "overrides", multiple=True)
@click.option("--out", default="runs")
def main(study, data, seeds, overrides, out):
    os.environ["OMP_NUM_THREADS"] = "1"  # one run to a core
    jobs = [job for seed in range(seeds) for job in STUDIES[study](seed)]
    work = partial(run_job, data, out, dict(pair.split("=", 1) for pair in overrides))
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        runs = pd.DataFrame(pool.map(work, jobs))
    scores = runs.groupby(["scenario", "strategy", "batch_norm"])[METRICS]
    mean, spread = ((100 * table.astype(float)).round(1).astype(str) for table in (scores.mean(), scores.std()))
    click.echo(f"Per cent, mean ± standard deviation over {seeds} seeds, on {data}")
    click.echo((mean + " ± " + spread).to_string(na_rep="n/a"))


if __name__ == "__main__":
    main()
