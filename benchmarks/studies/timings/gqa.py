"""Whole GQA runs and a sweep, beside stock Avalanche with the same examples, weights, steps and tests."""

import json
import sys
from itertools import count
from pathlib import Path
from time import perf_counter

import click
import numpy as np

import colorfast
from timings.turns import apart, cli, python, show

SCENARIO, STRATEGIES, SEEDS = "gqa-nonstationary", ("naive", "er", "agem"), 4
OBJECTS = {"objects": 3, "novel_objects": 1}


def photographs(options):
    from colorfast.benchmarks.data.catalog import find_data

    return Path(find_data(options.data, ["gqa"]).source().paths[0]).resolve()


def regrouped(options, boxes):
    """Some of the data's coloured boxes, dealt among a few objects, so that batches are full as on the whole of GQA."""
    from colorfast.benchmarks.data.gqa.reader import COLOURS

    source, folder = photographs(options), options.folder / "data"
    (folder / "images").mkdir(parents=True)
    for part, most in (("train", boxes), ("val", boxes // 8)):
        graphs, number, kept = json.loads((source / f"{part}_sceneGraphs.json").read_text()), count(), {}
        for image, graph in graphs.items():
            coloured = [(key, box) for key, box in graph["objects"].items() if set(box["attributes"]) & set(COLOURS)]
            numbered = [(next(number), *pair) for pair in coloured]
            # The last name is the rarest, and so the novel object.
            if objects := {key: box | {"name": "wxyz"[n % 10 // 3]} for n, key, box in numbered if n < most}:
                kept[image] = graph | {"objects": objects}
                (folder / "images" / f"{image}.jpg").symlink_to(source / "images" / f"{image}.jpg")
        (folder / f"{part}_sceneGraphs.json").write_text(json.dumps(kept))
    return folder


def stock_job(options, data, size, seed):
    """What the stock side is to do. Nothing here is timed, on either side: it includes preparing the crops."""
    from safetensors.torch import save_file

    from colorfast.benchmarks.harness.plan.plan import make_plan
    from colorfast.models import build_classifier
    from colorfast.runtime import choose_device

    settings = OBJECTS | {"image_size": size}
    scenario = colorfast.build_scenario(SCENARIO, data=data, seed=seed, settings=settings, progress=False)
    examples, seen, taught = scenario.examples, scenario.test_sets["seen"], scenario.taught_groups
    weights, device = options.folder / "initial.safetensors", choose_device(options.device)
    initial = build_classifier(classes=25, seed=seed).network.state_dict()
    save_file({name: tensor.contiguous() for name, tensor in initial.items()}, weights)
    return make_plan(SCENARIO, "er", None, data, seed, settings).settings | {
        "folder": str(data),
        "weights": str(weights),
        "seed": seed,
        "device": str(device),
        "loader": {"num_workers": options.stock_workers, "pin_memory": device.type == "cuda"},
        "ids": list(examples.ids(np.arange(len(examples)))),
        "labels": examples.labels.tolist(),
        "experiences": [rows.tolist() for rows in scenario.experiences],
        "test": np.concatenate(list(scenario.test_sets.values())).tolist(),
        "around": [seen[np.isin(examples.groups[seen], taught[i : i + 2])].tolist() for i in range(len(taught))],
    }


def arguments(options, data, size, out):
    settings = [*(f"{name}={value}" for name, value in OBJECTS.items()), f"image_size={size}", *options.settings]
    words = ["--scenario", SCENARIO, "--data", data, "--device", options.device, "--out", options.folder / out]
    return words + [word for pair in settings for word in ("--set", pair)]


def run_both(options, data, size, seed):
    """For each strategy, both sides' seconds: as a command, and from when the libraries have loaded."""
    from colorfast.benchmarks.data.gqa.reader import COLOURS

    job, times = apart(stock_job, options, data, size, seed), {}
    for strategy in STRATEGIES:
        (path := options.folder / "job.json").write_text(json.dumps(job | {"strategy": strategy}))
        stock_command, output = python("-m", "reference.stock_pipeline", path)
        stock, out = json.loads(output), f"{strategy}-{seed}"
        words = ["run", "--strategy", strategy, "--seed", seed, *arguments(options, data, size, out)]
        command, output = python("-m", __name__, *words)
        run = colorfast.load_run(next((options.folder / out).iterdir()))
        cost = run.result["cost"]
        assert (stock["trained"], stock["tested"]) == (cost["train_examples"], cost["eval_examples"])
        same = (run.predictions["predicted"] == np.array(COLOURS)[stock["predicted"]]).mean()
        times[strategy] = [(stock_command, command), (stock["seconds"], float(output.split()[-1]))]
        click.echo(
            f"  {strategy}, seed {seed}: {stock['trained']} examples and {stock['tested']} tests, "
            f"{same:.0%} of final answers the same, {cost['peak_ram_bytes'] / 1e9:.1f} GB; "
            f"seconds {np.round(times[strategy], 1).tolist()}, of which {cost['train_seconds']:.1f} training "
            f"and {cost['eval_seconds']:.1f} testing"
        )
    return times


def show_runs(size, rounds):
    for index, kind in enumerate(("as a command", "without imports")):
        for strategy in STRATEGIES:
            show(f"GQA run, {size} px, {strategy}, {kind}", [times[strategy][index] for times in rounds])


def large_runs(options):
    data = regrouped(options, int(290 * options.scale))
    show_runs(224, [run_both(options, data, 224, seed) for seed in range(options.rounds)])


def small_runs_and_sweep(options):
    """Each round is one of the sweep's seeds, so the stock runs add up to its baseline."""
    data, rounds, sweeps = regrouped(options, int(1000 * options.scale)), [], []
    for seed in range(SEEDS):
        rounds.append(run_both(options, data, 64, seed))
        if seed % 2 == 0:
            chosen = [word for strategy in STRATEGIES for word in ("--strategy", strategy)]
            sweeps.append(cli("sweep", *chosen, "--seeds", SEEDS, *arguments(options, data, 64, f"sweep-{seed}")))
    show_runs(64, rounds)
    stock = sum(own[0][0] for times in rounds for own in times.values())
    show(f"Sweep of {len(STRATEGIES)} strategies by {SEEDS} seeds, 64 px", [(stock, own) for own in sweeps])


if __name__ == "__main__":  # the command line, which also prints its time since the libraries loaded
    from colorfast.cli import load, main

    load("run")
    started = perf_counter()
    main(sys.argv[1:], standalone_mode=False)
    print(perf_counter() - started)
