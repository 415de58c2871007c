"""Whole GQA runs and a sweep, beside stock Avalanche with the same examples, weights, steps and tests."""

import json
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from safetensors.torch import save_file

import colorfast
from colorfast.benchmarks.data.catalog import find_data
from colorfast.benchmarks.data.gqa.reader import COLOURS
from colorfast.benchmarks.harness.plan.experiment import Choices
from colorfast.benchmarks.harness.plan.plan import make_plan
from colorfast.benchmarks.scenarios.scenario_data import joined
from colorfast.benchmarks.studies.baselines import stock_pipeline
from colorfast.benchmarks.studies.timings import timed_command
from colorfast.benchmarks.studies.timings.turns import Options, Pair, apart, cli, python, show
from colorfast.hardware import choose_device
from colorfast.models import ClassifierSettings, build_classifier

SCENARIO = "gqa-nonstationary"
STRATEGIES = ("naive", "er", "agem")
SEEDS = 4
OBJECTS = {"objects": 3, "novel_objects": 1}


class Times(NamedTuple):
    command: Pair
    without_imports: Pair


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


def stock_job(options: Options, data: Path, size: int, seed: int) -> dict[str, Any]:
    """What the stock side is to do. Nothing here is timed, on either side: it includes preparing the crops."""
    settings = OBJECTS | {"image_size": size}
    scenario = colorfast.build_scenario(SCENARIO, data=data, seed=seed, settings=settings, progress=False)
    examples = scenario.examples
    seen = scenario.test_sets["seen"]
    neighbours = [joined(scenario.new_groups[index : index + 2]) for index in range(len(scenario.experiences))]
    device = choose_device(options.device)
    weights = options.folder / "initial.safetensors"
    start = ClassifierSettings(
        weights=dict(pair.split("=", 1) for pair in options.settings).get("weights", "pretrained")
    )
    initial = build_classifier(classes=25, seed=seed, settings=start).network.state_dict()
    save_file({name: tensor.contiguous() for name, tensor in initial.items()}, weights)
    return make_plan(Choices(SCENARIO, None, "er"), data, seed, settings).settings | {
        "folder": str(data),
        "weights": str(weights),
        "seed": seed,
        "device": str(device),
        "loader": {"num_workers": options.stock_workers, "pin_memory": device.type == "cuda"},
        "ids": list(examples.ids(np.arange(len(examples)))),
        "labels": examples.labels.tolist(),
        "experiences": [rows.tolist() for rows in scenario.experiences],
        "test": joined(scenario.test_sets.values()).tolist(),
        "around": [seen[np.isin(examples.groups[seen], groups)].tolist() for groups in neighbours],
    }


def arguments(options: Options, data: Path, size: int, out: str) -> list[object]:
    settings = [*(f"{name}={value}" for name, value in OBJECTS.items()), f"image_size={size}", *options.settings]
    words = ["--scenario", SCENARIO, "--data", data, "--device", options.device, "--out", options.folder / out]
    return [*words, *(word for pair in settings for word in ("--set", pair))]


def run_both(options: Options, data: Path, size: int, seed: int) -> dict[str, Times]:
    job = apart(stock_job, options, data, size, seed)
    job_file = options.folder / "job.json"
    times = {}
    for strategy in STRATEGIES:
        job_file.write_text(json.dumps(job | {"strategy": strategy}))
        # By its path, so that Avalanche is imported as it is without colorfast.
        theirs = python(stock_pipeline.__file__, job_file)
        stock = json.loads(theirs.output)
        out = f"{strategy}-{seed}"
        words = ["run", "--strategy", strategy, "--seed", seed, *arguments(options, data, size, out)]
        ours = python("-m", timed_command.__name__, *words)
        run = colorfast.load_run(next((options.folder / out).iterdir()))
        cost = run.result["cost"]
        stock_work = (stock["trained"], stock["tested"])
        our_work = (cost["train_examples"], cost["eval_examples"])
        if stock_work != our_work:
            raise click.ClickException(f"The baseline trained and tested on {stock_work}, and colorfast on {our_work}.")
        same = (run.predictions["predicted"] == np.array(COLOURS)[stock["predicted"]]).mean()
        times[strategy] = Times((theirs.seconds, ours.seconds), (stock["seconds"], float(ours.output.split()[-1])))
        click.echo(
            f"  {strategy}, seed {seed}: {stock['trained']} examples and {stock['tested']} tests, "
            f"{same:.0%} of final answers the same, {cost['peak_ram_bytes'] / 1e9:.1f} GB; "
            f"seconds {np.round(times[strategy], 1).tolist()}, of which {cost['train_seconds']:.1f} training "
            f"and {cost['eval_seconds']:.1f} testing"
        )
    return times


def show_runs(size: int, rounds: list[dict[str, Times]]) -> None:
    for index, kind in enumerate(("as a command", "without imports")):
        for strategy in STRATEGIES:
            show(f"GQA run, {size} px, {strategy}, {kind}", [times[strategy][index] for times in rounds])


def large_runs(options: Options) -> None:
    data = regrouped(options, int(290 * options.scale))
    show_runs(224, [run_both(options, data, 224, seed) for seed in range(options.rounds)])


def small_runs_and_sweep(options: Options) -> None:
    """Each round is one of the sweep's seeds, so the stock runs add up to its baseline."""
    data = regrouped(options, int(1000 * options.scale))
    chosen = [word for strategy in STRATEGIES for word in ("--strategy", strategy)]
    rounds = []
    sweeps = []
    for seed in range(SEEDS):
        rounds.append(run_both(options, data, 64, seed))
        if seed % 2 == 0:
            sweeps.append(cli("sweep", *chosen, "--seeds", SEEDS, *arguments(options, data, 64, f"sweep-{seed}")))
    show_runs(64, rounds)
    stock = sum(times.command[0] for by_strategy in rounds for times in by_strategy.values())
    show(f"Sweep of {len(STRATEGIES)} strategies by {SEEDS} seeds, 64 px", [(stock, sweep) for sweep in sweeps])
