"""Time what users wait for, each beside its plain baseline. All of it takes a few hours on two cores.

python -m colorfast.benchmarks.studies.speed [PART]... [--data GQA_FOLDER] [--mnist FOLDER] [--device D]
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from colorfast.benchmarks.studies.timings import commands, gqa, growth, mac, safeguards, small_networks, steps
from colorfast.benchmarks.studies.timings.turns import Options

PARTS: dict[str, Callable[[Options], None]] = {
    "mnist-step": small_networks.mnist_step,
    "mnist": small_networks.mnist_runs,
    "closed-form": gqa.closed_form,
    "gqa-224": partial(gqa.runs, 290, 224),
    "gqa-64": partial(gqa.runs, 1000, 64),
    "slim": small_networks.slim,
    "bfloat16": gqa.bfloat16,
    "bfloat16-accuracy": gqa.bfloat16_accuracy,
    "smac": partial(mac.compare, "smac"),
    "mac": partial(mac.compare, "mac"),
    "first-step": commands.first_step,
    "growth": growth.growth,
    "start": commands.start,
    "prepare": commands.prepare,
    "report": commands.report,
    "checkpoint": safeguards.checkpoints,
    "identity": safeguards.identity,
    "frozen": steps.frozen,
    "strategies": steps.strategies,
    "arithmetic": steps.arithmetic,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--data", default="builtin", help="A folder with images/ and both scene-graph files.")
@click.option("--mnist", help="By default, that of `colorfast data download mnist`.")
@click.option("--device", default="auto")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Turns that each side takes.")
@click.option("--scale", default=1.0, help="Multiplies the number of examples. A GPU needs 20 or more.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="For the runs of ResNet-34.")
@click.option("--stock-workers", default=0, help="Loader processes for stock Avalanche. On two cores they slow it.")
def main(parts: tuple[str, ...], **options: Any) -> None:
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Options(folder=Path(folder), **options))


if __name__ == "__main__":
    main()
