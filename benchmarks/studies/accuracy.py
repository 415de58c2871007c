"""The GQA paper's strategies, and the two BatchNorm policies. They take many minutes, so they are not tests.

python -m colorfast.benchmarks.studies.accuracy STUDY [--data PATH] [--model NAME] [--seeds N] [--set KEY=VALUE]...
"""

from collections.abc import Iterator
from typing import Any

import click
import pandas as pd

import colorfast

SORTED, SHUFFLED = "gqa-nonstationary", "gqa-stationary"
METRICS = ["seen", "novel_combination", "novel_object", "seen_balanced", "anytime", "forgetting", "bwt", "fwt"]

type Sweeps = Iterator[tuple[str, list[str], int | list[int], dict[str, Any]]]  # scenario, strategies, seeds, settings


def strategies(seeds: int) -> Sweeps:
    yield SORTED, ["offline", "finetune", "agem", "er", "naive"], seeds, {}
    yield SHUFFLED, ["naive"], seeds, {}


def batch_norm(seeds: int) -> Sweeps:
    # A large validation share, and a new split for each seed, because the real sample is small.
    common = {"evaluate_on": "validation", "validation": 0.3, "eval_points": 1, "batch_norm": ["frozen", "update"]}
    for seed in range(seeds):
        yield SORTED, ["er", "naive"], [seed], common | {"split_seed": seed}
        yield SHUFFLED, ["naive"], [seed], common | {"split_seed": seed}


STUDIES = {"strategies": strategies, "batch-norm": batch_norm}


@click.command(help=__doc__)
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.option("--data", default="builtin")
@click.option("--model")
@click.option("--seeds", default=3)
@click.option("--set", "overrides", multiple=True)
@click.option("--out", default="runs")
def main(study: str, seeds: int, overrides: tuple[str, ...], **options: Any) -> None:
    given = dict(pair.split("=", 1) for pair in overrides)
    results = []
    for scenario, names, numbers, settings in STUDIES[study](seeds):
        done = colorfast.sweep(scenario, names, seeds=numbers, settings=settings | given, **options)
        if done.failures:
            raise click.ClickException(f"{done.failures[0].plan.label} failed: {done.failures[0].error}")
        results += [run.result for run in done.runs]
    runs = pd.DataFrame([result | result["settings"] | result["metrics"] for result in results])
    scores = runs.groupby(["scenario", "strategy", "batch_norm"])[METRICS]
    mean, spread = ((100 * table.astype(float)).round(1).astype(str) for table in (scores.mean(), scores.std()))
    click.echo(f"Per cent, mean ± standard deviation over {seeds} seeds, on {options['data']}")
    click.echo((mean + " ± " + spread if seeds > 1 else mean).to_string(na_rep="n/a"))


if __name__ == "__main__":
    main()
