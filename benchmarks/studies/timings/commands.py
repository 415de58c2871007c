"""Starting, preparing and reporting, as commands."""

import json
import os
import shutil
from pathlib import Path

from colorfast.benchmarks.studies.timings.gqa import photographs
from colorfast.benchmarks.studies.timings.small_networks import mnist_work
from colorfast.benchmarks.studies.timings.turns import Options, apart, cli, python, show
from colorfast.benchmarks.studies.tiny_runs import run_quietly, tiny_plan, write_gqa_world

# The command line, which leaves as its first step begins.
TO_FIRST_STEP = """
import os
from colorfast import cli

def load(name, load=cli.load):
    function = load(name)
    from colorfast.strategies import Trainer

    Trainer.forward = lambda trainer: os._exit(0)
    return function

cli.load = load
cli.main()
"""

PLAIN_PREPARE = """
import json, pathlib, sys
from PIL import Image
from colorfast.benchmarks.data.gqa.reader import COLOURS

folder = pathlib.Path(sys.argv[1])
with open(sys.argv[2], "wb") as file:
    for part in ("train", "val"):
        for name, graph in json.loads((folder / f"{part}_sceneGraphs.json").read_text()).items():
            image = Image.open(folder / "images" / f"{name}.jpg").convert("RGB")
            for box in graph["objects"].values():
                if len(set(box["attributes"]) & set(COLOURS)) == 1:
                    crop = image.crop((box["x"], box["y"], box["x"] + box["w"], box["y"] + box["h"]))
                    file.write(crop.resize((224, 224), Image.Resampling.BILINEAR).tobytes())
"""

PLAIN_REPORT = """
import json, pathlib, sys
import pandas as pd, seaborn

tables = []
for path in pathlib.Path(sys.argv[1]).glob("*/result.json"):
    counts = pd.read_csv(path.with_name("counts.csv")).query("occasion == 'curve' and predictor == 'model'")
    sums = counts.groupby(["test_set", "position"], as_index=False)[["correct", "total"]].sum()
    tables.append(sums.assign(accuracy=sums.correct / sums.total, strategy=json.loads(path.read_text())["strategy"]))
curves = pd.concat(tables, ignore_index=True)
seaborn.relplot(curves, kind="line", x="position", y="accuracy", hue="strategy", col="test_set").savefig(sys.argv[2])
"""


def start(options: Options) -> None:
    for command, libraries in (("--help", "click"), ("list", "avalanche.training, timm")):
        pairs = [(python("-c", f"import {libraries}").seconds, cli(command)) for _ in range(options.rounds)]
        show(f"{command}, against importing {libraries}", pairs)


def first_step(options: Options) -> None:
    for scenario, data in (("split-mnist", mnist_work(options).data), ("gqa-nonstationary", photographs(options))):
        words = ["run", "--scenario", scenario, "--data", data, "--strategy", "er", "--device", options.device]
        pairs = []
        for turn in range(options.rounds + 1):
            plain = python("-c", "import avalanche.training, os; os._exit(0)").seconds
            pairs.append((plain, python("-c", TO_FIRST_STEP, *words, "--out", options.folder / str(turn)).seconds))
        show(f"To the first step of {scenario}, against the import", pairs[1:])  # the first prepares the data


def prepare(options: Options) -> None:
    data = photographs(options)
    pairs = []
    for turn in range(options.rounds):
        plain = python("-c", PLAIN_PREPARE, data, options.folder / "crops").seconds
        empty_home = {"COLORFAST_HOME": str(options.folder / str(turn))}
        pairs.append((plain, cli("data", "prepare", "gqa", "--data", data, env=empty_home)))
    show("data prepare, against a loop that stores the crops", pairs)


def report(options: Options) -> None:
    stored = apart(_tiny_run, options.folder)
    result = json.loads((stored / "result.json").read_bytes())
    for runs in (6, 200):
        folder = options.folder / str(runs)
        for number in range(runs):
            copy = shutil.copytree(stored, folder / str(number))
            identity = result["identity"] | {"digest": str(number)}
            changes = {"strategy": f"method{number % 3}", "seed": number // 3, "identity": identity}
            (copy / "result.json").write_text(json.dumps(result | changes))
        pairs = []
        for _ in range(options.rounds):
            plain = python("-c", PLAIN_REPORT, folder, f"{folder}.svg").seconds
            pairs.append((plain, cli("report", folder, "--out", f"{folder}.html")))
        show(f"report of {runs} runs, against their curves alone", pairs)


def _tiny_run(folder: Path) -> Path:
    os.environ["COLORFAST_HOME"] = str(folder / "home")
    return run_quietly(tiny_plan(write_gqa_world(folder / "data"), "er"), folder / "runs").folder
