"""What can change a result makes a new run, and nothing else does."""

import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import save_file

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from support import (
    QUICK,
    ROOT,
    TINY_FEATURES,
    TINY_MAC,
    TINY_MODEL,
    in_notebook,
    quick_run,
    quick_sweep,
    strategy_source,
    weights_of,
    write_strategy,
)

pytestmark = pytest.mark.usefixtures("project")


def penalty(strength):
    return f"def before_backward(self, trainer):\n    trainer.loss += ({strength}) * trainer.mb_output.square().mean()"


@pytest.fixture(scope="module")
def expected(world, tmp_path_factory):
    """The weights under each strength, written as a plain number."""
    out = tmp_path_factory.mktemp("expected")
    found = {k: weights_of(quick_run(world, in_notebook(strategy_source(penalty(k))), out)) for k in (0, 50)}
    assert found[0] != found[50]
    return found


@pytest.mark.parametrize(
    ("top", "strength"),
    [
        ("import argparse\np = argparse.ArgumentParser()\np.add_argument('--k', type=int)\n"
         "args = p.parse_args(['--k', 'K'])", "args.k"),
        ("import dataclasses\n@dataclasses.dataclass\nclass Config:\n    k: int\nconfig = Config(K)", "config.k"),
        ("gate = nn.Linear(1, 1)\ngate.weight.data[:] = gate.bias.data[:] = K", "gate.bias.item()"),
        ("import functools\nscale = functools.partial(max, K)", "scale(0)"),
        ("k = np.float32(K)", "float(k)"),
        ("steps = torch.ones(99)", "steps[:K].sum()"),
        ("def make(k): return lambda: k\nscale = make(K)", "scale()"),
    ],
)  # fmt: skip
def test_another_value_in_a_script_makes_a_new_run(world, expected, top, strength):
    for k in (0, 50):
        source = re.sub(r"\bK\b", str(k), strategy_source(penalty(strength), top))
        assert weights_of(quick_run(world, in_notebook(source))) == expected[k]
    quick_run(world, in_notebook(source))
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("save", "read"),
    [
        (lambda k: Path("k").write_text(str(k)), "float(Path('k').read_text())"),
        (lambda k: Path("k").write_text(str(k)), "float(Path(self.path).read_text())"),
        (lambda k: np.save("k.npy", k), "np.load('k.npy').item()"),
        (lambda k: save_file({"k": torch.tensor(k)}, "k.st"), "load_file('k.st')['k'].item()"),
        (lambda k: Path("k").touch() if k else Path("k").unlink(missing_ok=True), "50 * os.path.exists('k')"),
    ],
)
def test_a_changed_file_that_the_strategy_reads_makes_a_new_run(world, expected, save, read):
    top = "import os\nfrom pathlib import Path\nfrom safetensors.torch import load_file"
    spec, runs = write_strategy(f"path: str = 'k'\n{penalty(read)}", top=top), []
    for k in (0, 50, 0):
        save(k)
        runs.append(quick_run(world, spec))
        assert weights_of(runs[-1]) == expected[k]
    assert runs[0].folder == runs[2].folder


def test_a_changed_environment_variable_makes_a_new_run_and_is_not_recorded_as_text(world, expected, monkeypatch):
    spec = write_strategy(penalty("float(os.environ['K'])"), top="import os")
    for k in (0, 50):
        monkeypatch.setenv("K", f"{k}.00000000")
        run = quick_run(world, spec)
        assert weights_of(run) == expected[k] and ".00000000" not in json.dumps(run.result["identity"])


@pytest.mark.parametrize(
    ("top", "strength"),
    [
        ("def k():\n    from tools.helper import K\n    return K", "k()"),
        ("from tools import helper", "helper.K"),
        ("from importlib import import_module", "import_module('tools' + '.helper'.lower()).K"),
    ],
)
def test_an_edited_helper_gives_the_new_codes_result_in_the_same_process(world, expected, capsys, top, strength):
    spec = write_strategy(penalty(strength), top=top)
    Path("tools").mkdir()  # without __init__.py
    for k in (0, 50):
        Path("tools/helper.py").write_text(f"K = {k:2}\n")
        options = {"model": TINY_MODEL, "data": world, "settings": QUICK, "device": "cpu", "report": False}
        assert weights_of(colorfast.run("gqa-nonstationary", spec, **options)) == expected[k]
    assert re.search("because of a change in: .*helper", capsys.readouterr().out)


def test_what_cannot_be_described_is_named(world):
    spec = write_strategy(penalty("next(numbers)"), top="numbers = (n for n in range(99))")
    with pytest.raises(UserError, match="the variable numbers"):
        quick_run(world, spec)


def test_comments_spellings_and_the_test_batch_size_make_no_new_run(world):
    first = quick_run(world, write_strategy(penalty(1)))
    shutil.copy(first.folder / "weights.safetensors", "w.safetensors")
    commented = write_strategy(f'"""It is documented."""\n\n# and commented\n{penalty(1)}  # here too')
    assert quick_run(world, f"./{commented}", eval_batch_size=7).folder == first.folder
    spellings = ["w.safetensors", "./w.safetensors", str(Path("w.safetensors").resolve())]
    assert len({quick_run(world, "naive", weights=path).folder for path in spellings}) == 1


def test_two_files_of_one_name_in_a_sweep_each_use_their_own_neighbour(world, expected):
    for folder, k in (("a", 0), ("b", 50)):
        write_strategy(penalty("utils.K"), f"{folder}/my.py", top="import utils")
        Path(folder, "utils.py").write_text(f"K = {k}")
    done = quick_sweep(world, ["a/my.py:Own", "b/my.py:Own"], seeds=1, threads=torch.get_num_threads())
    assert list(map(weights_of, done.runs)) == [expected[0], expected[50]]


@pytest.mark.parametrize("way", ["file", "notebook", "notebook without fork"])
def test_a_run_in_a_sweep_equals_the_same_run_alone(world, monkeypatch, way):
    body = """
    losses = []
    later: ClassVar[Trainer]
    def before_backward(self, trainer: Trainer):
        self.losses.append(trainer.loss.item())
        trainer.loss += (len(self.losses) + getattr(torch, "left_behind", 0)) * trainer.mb_output.square().mean()
    def after_training(self, trainer):
        if trainer.seed == 0:
            setattr(torch, "left_behind", 5)
    """
    top = "from typing import *\ndel Trainer\nif TYPE_CHECKING:\n    from colorfast.strategies import Trainer"
    if way == "notebook without fork":
        monkeypatch.setattr("colorfast.benchmarks.harness.sweep.workers.can_fork", lambda: False)
    strategy = write_strategy(body, top=top) if way == "file" else in_notebook(strategy_source(body, top))
    seeds = [1] if way == "notebook without fork" else [0, 1]  # each of its runs imports the libraries again
    done = quick_sweep(world, [strategy], seeds=seeds, threads=torch.get_num_threads())
    assert not done.failures
    assert weights_of(done.runs[-1]) == weights_of(quick_run(world, strategy, "alone", seed=1))
    assert len(colorfast.results("runs").drop_duplicates("label")) == 1


def test_a_global_that_grows_over_seeds_is_named(world, capsys):
    strategy = in_notebook(strategy_source("def after_update(self, trainer): history.append(1)", "history = []"))
    options = {"model": TINY_MODEL, "data": world, "settings": QUICK, "device": "cpu", "report": False}
    for seed in (0, 1):
        colorfast.run("gqa-nonstationary", strategy, seed=seed, **options)
    assert "because of a change in: the variable history" in capsys.readouterr().out
    assert "history" in colorfast.report(["runs"], "report.html").read_text()


def test_an_edit_to_colorfast_makes_new_runs_first_phases_and_features_only_where_it_matters(world, solids, own_home):
    shutil.copytree(ROOT, "copy/colorfast", ignore=shutil.ignore_patterns(".*", "tests", "colorfast", "runs", "docs"))
    mac_settings = TINY_FEATURES | TINY_MAC | {"epochs": 1, "finetune_epochs": 1}
    # The libraries are imported once. Each case then forks, and imports the edited copy afresh.
    script = f"""
import json, os, pathlib, avalanche.training, timm
def names():
    import colorfast
    def run(scenario, strategy, model, data, settings):
        options = dict(model=model, data=data, settings=settings, device="cpu", progress=False, report=False)
        return colorfast.run(scenario, strategy, out="runs", **options)
    images = "gqa-nonstationary", "palette", {TINY_MODEL!r}, {str(world)!r}, {QUICK!r}
    oracle = *images[:1], "naive", *images[2:4], images[4] | dict(features="offline", feature_epochs=1)
    questions = "cogent", "naive", "smac", {str(solids)!r}, {mac_settings!r}
    palette, _, cogent = (run(*arguments) for arguments in (images, oracle, questions))
    features = list(pathlib.Path({str(own_home)!r}).glob("stores/*/inputs.json"))
    return dict(palette=palette.folder.name, first_phase=cogent.result["first_phase"]["name"], features=len(features))
for file in ["", "reports/report.py cli.py strategies/ewc.py", "models/colour_histogram.py", "models/classifier.py",
             "benchmarks/scenarios/clevr/inputs.py", "strategies/core/trainer.py"]:
    for name in file.split():
        with open(f"colorfast/{{name}}", "a") as source:
            source.write("EDITED = 1\\n")
    if os.fork() == 0:
        print(json.dumps(names()), flush=True)
        os._exit(0)
    os.wait()
"""
    done = subprocess.run([sys.executable, "-c", script], cwd="copy", capture_output=True, text=True)
    states = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(states) == 6, done.stderr
    changes = [{key for key in now if now[key] != before[key]} for before, now in pairwise(states)]
    unrelated, histogram, classifier, question_inputs, trainer = changes
    assert not unrelated and "palette" in histogram and "first_phase" in question_inputs
    assert {"palette", "features"} <= classifier and trainer == {"palette", "first_phase", "features"}


def test_seeds_of_different_code_are_never_pooled(world):
    for seed, k in enumerate((0, 0, 50)):
        quick_run(world, write_strategy(penalty(k)), seed=seed)
    seeds = colorfast.results("runs").groupby("label")["seed"].unique()
    assert sorted(map(list, seeds)) == [[0, 1], [2]]


def test_tuned_settings_are_refused_under_other_conditions_and_the_newest_are_used(world, tmp_path):
    spec, settings = write_strategy(f"k: float = 0\n{penalty('self.k')}"), {"validation": 0.4, "stream_share": 1}
    tune = {"function": "tune", "trials": 2}
    for values in ([0, -9], [0.01, -9]):
        path, _ = quick_sweep(world, [spec], settings=settings | {"k": values, "lr": 0.01}, **tune)
    assert path == Path("runs/tuned.json") and len(list(Path("runs").glob("tuned*.json"))) == 2

    def sweep(data=world, model=TINY_MODEL, **changes):
        return quick_sweep(data, [spec], model=model, settings=settings | {"stream_share": 1} | changes, seeds=1,
                           tuned=path, dry_run=True)  # fmt: skip

    assert sweep().outcomes[0].plan.settings["k"] == json.loads(path.read_bytes())["settings"]["Own"]["k"] != 0
    other = shutil.copytree(world, tmp_path / "other")
    graphs = other / "train_sceneGraphs.json"
    graphs.write_text(graphs.read_text().replace('"red"', '"blue"'))
    for changes, named in [({"data": other}, "data"), ({"model": "resnet10t"}, "model"), ({"split_seed": 1}, "split")]:
        with pytest.raises(UserError, match=f"other conditions.*{named}"):
            sweep(**changes)
    write_strategy(f"k: float = 0\n{penalty('2 * self.k')}")
    with pytest.raises(UserError, match=r"other conditions.*own\.py"):
        sweep()


def test_tune_says_when_it_cannot_choose(world):
    spec = write_strategy("def after_training(self, trainer): trainer.last_layer.bias.data[0] = 1e6")
    with pytest.raises(UserError, match="cannot choose"):
        quick_sweep(world, [spec], function="tune", trials=2, settings={"validation": 0.3, "lr": [1e-3, 1e-2]})
    assert not Path("runs/tuned.json").exists()


def test_list_runs_no_file():
    write_strategy('"""Mine."""', "strategies/mine.py", top="open('was_run', 'w').close()\nraise SystemExit")
    done = CliRunner().invoke(main, ["list"])
    assert done.exit_code == 0 and "Mine." in done.output and not Path("was_run").exists()
