"""Whole runs and sweeps of ResNet-34 on GQA."""

import json
import shutil
import statistics
from dataclasses import replace
from itertools import count
from pathlib import Path

import click

from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.data.gqa.reader import COLOURS
from colorfast.benchmarks.studies.timings.against_stock import ONLY_FIRST_AND_LAST_TESTS, Work, check_same_work
from colorfast.benchmarks.studies.timings.turns import Options, cli, show

SCENARIO = "gqa-nonstationary"
STRATEGIES = ("naive", "er", "agem")
SEEDS = 10
OBJECTS = {"objects": 3, "novel_objects": 1}


def photographs(options: Options) -> Path:
    return Path(find_data(options.data, ["gqa"]).source().paths[0]).resolve()


def regrouped(options: Options, boxes: int) -> Path:
    """Some of the data's coloured boxes, dealt among a few objects, so that batches are full as on the whole of GQA."""
    source = photographs(options)
    folder = options.folder / "data"
    (folder / "images").mkdir(parents=True)
    for part, most in (("train", boxes), ("val", boxes // 8)):
        graphs = json.loads((source / f"{part}_sceneGraphs.json").read_text())
        numbers = count()
        kept = {}
        for image, graph in graphs.items():
            coloured = [(key, box) for key, box in graph["objects"].items() if set(box["attributes"]) & set(COLOURS)]
            numbered = [(next(numbers), *pair) for pair in coloured]
            # The last name is the rarest, and so the novel object.
            if objects := {key: box | {"name": "wxyz"[n % 10 // 3]} for n, key, box in numbered if n < most}:
                kept[image] = graph | {"objects": objects}
                (folder / "images" / f"{image}.jpg").symlink_to(source / "images" / f"{image}.jpg")
        (folder / f"{part}_sceneGraphs.json").write_text(json.dumps(kept))
    return folder


def gqa_work(options: Options, boxes: int, image_size: int) -> Work:
    data = regrouped(options, int(boxes * options.scale))
    return Work(options, SCENARIO, "resnet34", data, OBJECTS | {"image_size": image_size})


def runs(boxes: int, image_size: int, options: Options) -> None:
    work = gqa_work(options, boxes, image_size)
    rounds = [{strategy: work.both(strategy, seed) for strategy in STRATEGIES} for seed in range(options.rounds)]
    for strategy in STRATEGIES:
        show(f"ResNet-34 at {image_size} px, {strategy}", [pairs[strategy] for pairs in rounds])


def bfloat16(options: Options) -> None:
    work = gqa_work(options, 290, 224)
    halved = replace(work, settings={**work.settings, "bfloat16": True})
    pairs = [halved.both("er", seed) for seed in range(options.rounds)]
    show("ResNet-34 at 224 px, er in bfloat16, against float32", pairs)


def bfloat16_accuracy(options: Options) -> None:
    work = gqa_work(options, 1000, 64)
    work = replace(work, settings={**work.settings, **ONLY_FIRST_AND_LAST_TESTS, "bfloat16": "false,true"})
    _, done = work.ours("sweep", "--strategy", "er", "--seeds", 5)
    for is_halved in (False, True):
        scores = [100 * (run.headline or 0) for run in done if run.result["settings"]["bfloat16"] == is_halved]
        click.echo(f"bfloat16={is_halved}: {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} (sd), %")


def closed_form(options: Options) -> None:
    """Each of our sweeps starts without stored features."""
    work = gqa_work(options, 290, 224)
    work = replace(work, settings={**work.settings, **ONLY_FIRST_AND_LAST_TESTS})
    stock = [work.stock("slda", seed) for seed in range(SEEDS)]
    own_home = {"COLORFAST_HOME": str(options.folder / "home")}
    cli("data", "prepare", "gqa", "--data", work.data, env=own_home)
    for strategy in ("ncm", "slda", "ranpac"):
        seconds, done = work.ours("sweep", "--strategy", strategy, "--set=stage=last", "--seeds", SEEDS, env=own_home)
        check_same_work(stock[0][1], done[0])
        show(f"{SEEDS} seeds of {strategy}, against StreamingLDA", [(sum(theirs for theirs, _ in stock), seconds)])
        for store in options.folder.glob("home/stores/frozen-features-*/"):
            shutil.rmtree(store)
