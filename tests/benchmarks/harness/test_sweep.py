import json
from pathlib import Path

import loky
import pytest
from click.testing import CliRunner

import colorfast
from colorfast.benchmarks.harness.sweep.reproduce import RECIPES
from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.cli import main
from colorfast.errors import UserError
from support import TINY, TINY_FEATURES, TINY_MAC, TINY_MODEL, same_files, tiny_scenario

GQA = "gqa-nonstationary"
FAULTY = """
import os
from colorfast.strategies import Strategy

class Faulty(Strategy):
    def before_update(self, trainer):
        from neighbour import FATAL_SEED
        if trainer.seed == FATAL_SEED:
            os.kill(os.getpid(), 9)
        assert trainer.seed != 1, "my mistake"
"""


def sweep(world, out, strategies, function="sweep", settings=(), **options):
    options = {"model": TINY_MODEL, "data": world, "workers": 1, "device": "cpu", "progress": False} | options
    return getattr(colorfast, function)(GQA, strategies, settings=TINY | dict(settings), out=out, **options)


def command(name, world, out, *arguments):
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    common = ["--scenario", GQA, "--model", TINY_MODEL, "--data", world, "--out", out, "--workers", "1", *settings]
    return CliRunner().invoke(main, [name, *map(str, common), *arguments])


def test_a_dry_run_lists_each_different_run_once_and_does_nothing(world, tmp_path, own_home):
    strategies = ["--strategy", "naive", "--strategy", "er", "--strategy", "er"]
    done = command("sweep", world, tmp_path / "runs", *strategies, "--seeds=2", "--set=memory=5, 9,5", "--dry-run")
    *lines, last = done.output.splitlines()
    assert last == "Planned runs: 6." and not list(tmp_path.iterdir())
    assert [(line.split()[0], line.partition("memory=")[2]) for line in lines[::2]] == [
        ("naive", ""),
        ("er", "5"),
        ("er", "9"),
    ]


def test_a_failure_is_reported_and_stops_nothing_and_finished_runs_are_skipped(world, tmp_path):
    arguments = [
        "--strategy",
        "naive",
        "--seeds",
        "1",
        "--set",
        "image_size=16",
        "--set",
        "clip=1",
        "--set",
        "epochs=1,2",
    ]
    assert command("sweep", world, tmp_path, *arguments).exit_code == 0
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/result.json")}
    done = command("sweep", world, tmp_path, *arguments, "--strategy", "finetune+ema", "--set", "finetune_epochs=2",
                   "--set", "finetune_lr=1e30,1e-3")  # fmt: skip
    assert done.exit_code == 1 and "Finished runs: 4. Failed: 2." in done.stdout
    assert "Lower the learning rate" in done.stderr and "Traceback" not in done.stderr
    assert len(stamps) == 2 and stamps == {path: path.stat().st_mtime_ns for path in stamps}


@pytest.mark.skipif(loky.cpu_count() < 2, reason="it needs two cores")
def test_workers_give_the_same_files_and_outlive_a_killed_one(world, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "neighbour.py").write_text("FATAL_SEED = 0")
    notebook = {"__name__": "__main__"}
    exec("from colorfast.strategies import ER\nclass Mine(ER): pass", notebook)
    done = sweep(world, tmp_path / "two", [f"{tmp_path}/faulty.py", notebook["Mine"]], seeds=3, workers=2, threads=1)
    killed, mistaken = (outcome.error for outcome in done.failures)
    assert "was killed" in killed and "faulty.py" in mistaken and "my mistake" in mistaken
    alone = sweep(world, tmp_path / "one", ["er"], seeds=3, threads=1)
    assert all(same_files(*pair) for pair in zip(done.runs[1:], alone.runs, strict=True))
    assert {run.result["threads"] for run in done.runs} == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"memry": [1]}}, "Did you mean 'memory'"),
        ({"settings": {"memory": [1, -1]}}, "memory cannot be"),
        ({"settings": {"memory": []}}, "no value"),
        ({"settings": {"stream_share": 0.5}}, "evaluate_on=validation"),
        ({"seeds": 0}, "seeds cannot be"),
        ({"seeds": 10**12}, "the limit is"),
        ({"workers": 10**4}, "oversubscribe"),
        ({"ray": "auto"}, "Leave out --workers"),
        ({"tuned": __file__}, "not a file that `tune` wrote"),
        ({"function": "tune", "settings": {"evaluate_on": "test"}}, "validation data only"),
        ({"function": "tune", "settings": {"split_seed": [0, 1]}}, "cannot be compared"),
    ],
)
def test_bad_input_stops_a_sweep_before_any_run(world, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        sweep(world, tmp_path / "runs", ["naive", "er"], **options)
    assert not list(tmp_path.iterdir())


def test_tune_reads_only_the_early_stream_and_validation_and_hands_its_best_to_sweep(world, tmp_path, monkeypatch):
    make, log = Examples.__init__, tmp_path / "read.txt"  # a file, since each run has its own process

    def watched(self, *, inputs, **others):
        def noted(rows, device):
            with log.open("a") as file:
                print(*rows, file=file)
            return inputs(rows, device)

        make(self, inputs=noted if len(others["labels"]) > 1 else inputs, **others)

    settings = {name: value for name, value in TINY.items() if name != "lr"} | {"validation": 0.5}
    options = {"model": TINY_MODEL, "data": world, "out": tmp_path, "workers": 1, "progress": False}
    with monkeypatch.context() as patch:
        patch.setattr(Examples, "__init__", watched)
        path, done = colorfast.tune(
            GQA, ["naive", "lwf", "slda"], trials=3, settings=settings | {"stream_share": 0.6}, **options
        )
    scenario = tiny_scenario(world, validation=0.5, evaluate_on="validation")
    read = set(map(int, log.read_text().split()))
    early = {row for rows in scenario.experiences[:4] for row in rows}
    assert early <= read <= early.union(*scenario.test_sets.values())

    tuned = json.loads(path.read_bytes())
    for name, searched in {"naive": {"lr"}, "lwf": {"lr", "lwf_alpha"}, "slda": {"shrinkage"}}.items():
        own = [run for run in done.runs if run.result["strategy"] == name]
        best = max(own, key=lambda run: run.metrics["seen"]).result["settings"]
        assert len(own) == 3 and tuned["settings"][name] == {key: best[key] for key in searched}
    assert len({run.result["settings"]["lr"] for run in done.runs}) == 3, "all strategies try the same rates"

    [run] = colorfast.sweep(GQA, ["lwf"], seeds=1, tuned=path, settings=settings, **options).runs
    assert run.result["settings"].items() >= (tuned["settings"]["lwf"] | {"stream_share": 1}).items()
    with pytest.raises(UserError, match="er was not tuned"):
        colorfast.sweep(GQA, ["er"], tuned=path, **options)


def test_tune_from_the_command_line_keeps_an_earlier_choice(world, tmp_path):
    for values in ("1,50", "2,60"):
        arguments = [f"--set=memory={values}", "--set=validation=0.4", "--set=stream_share=1", "--set=clip=1e-20,9"]
        done = command("tune", world, tmp_path, "--strategy=er", *arguments)
        assert done.exit_code == 0 and "--tuned" in done.output
    chosen = [json.loads((tmp_path / name).read_bytes()) for name in ("tuned-earlier.json", "tuned.json")]
    assert [{trial["settings"]["memory"] for trial in tuned["trials"]} for tuned in chosen] == [{1, 50}, {2, 60}]


@pytest.mark.parametrize(("recipe", "runs"), [("gqa-curves", 8), ("gqa-memory", 4), ("gqa-hypernet", 5)])
def test_each_recipe_plans_its_runs(recipe, runs, world):
    path, done = colorfast.reproduce(recipe, data=world, seeds=2, dry_run=True)
    assert path is None and len(done.outcomes) == 2 * runs


def test_table_2_takes_each_row_from_its_own_run_and_says_that_it_is_no_reproduction(solids, tmp_path):
    settings = TINY_FEATURES | TINY_MAC | {"finetune_epochs": 1}
    options = {"data": solids, "seeds": 1, "out": tmp_path, "workers": 1, "progress": False}
    path, done = colorfast.reproduce("cogent-table2", settings=settings, **options)
    page = Path(path).read_text()
    assert len(done.runs) == 4 and "This is no reproduction" in page and "Published" not in page
    for row in RECIPES["cogent-table2"][1]:
        [run] = [own for own in done.runs if (own.result["scenario"], own.result["model"]) == (row.scenario, row.model)]
        assert f">{100 * run.metrics[row.metric]:.1f}<" in page.partition(row.label)[2].partition("</tr>")[0]
