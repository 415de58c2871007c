"""Strategies as users bring them."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import torch
from avalanche.training.plugins import EWCPlugin
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.strategies import ER, Strategy
from support import ROOT, TINY, TINY_MODEL, interrupted_and_resumed, same_files, tiny_mac_run, tiny_run

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
SHRINK, COMPARISON = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
HEADER = "import torch\nfrom colorfast.strategies import *\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my.py").write_text(SHRINK)
    yield
    for name in ("my", "helper"):
        sys.modules.pop(name, None)


def write(body, name="own.py", base="Strategy"):
    Path(name).write_text(f"{HEADER}class Own({base}):\n" + re.sub(r"(?m)^", "    ", dedent(body)))
    return f"{name}:Own"


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


def test_the_tutorial(world, monkeypatch, capsys):
    run, sweep, runs = colorfast.run, colorfast.sweep, []

    def small_run(*names, settings, **options):
        runs.append(
            run(*names, **options | {"data": world, "model": TINY_MODEL, "report": False}, settings=TINY | settings)
        )
        return runs[-1]

    monkeypatch.setattr(colorfast, "run", small_run, raising=False)
    small = {"data": world, "model": TINY_MODEL, "settings": TINY, "workers": 1}
    monkeypatch.setattr(colorfast, "sweep", lambda **options: sweep(**options | small), raising=False)
    outputs = [CliRunner().invoke(main, shlex.split(line)) for line in re.findall(r"(?m)^colorfast (.*)", TUTORIAL)]
    assert "Differences from" in Path("report.html").read_text()
    assert [done.exit_code for done in outputs] == [0] * 5 and "strength=0.01" in outputs[0].output
    assert [(own.result["strategy"], own.result["settings"]["strength"]) for own in runs] == [
        ("Shrink", 0.001),
        ("er+Shrink", 0.01),
    ]
    Path("compare.py").write_text(COMPARISON)
    runpy.run_path("compare.py")
    difference = sum(own.metrics["seen"] * sign for own, sign in zip(runs[-6:], [1, -1] * 3, strict=True)) / 3
    assert float(capsys.readouterr().out.splitlines()[-2].split()[-1]) == pytest.approx(difference, abs=1e-5)
    assert len(SHRINK.splitlines()) <= 20


def test_every_way_of_naming_a_class_trains_the_same_weights(world, tmp_path, monkeypatch):
    Path("strategies").mkdir()
    Path("strategies/pull.py").write_text(SHRINK)
    Path("c++ é").mkdir()
    Path("c++ é/my.py").write_bytes(SHRINK.replace("\n", "\r\n").encode("utf-8-sig"))
    Path("lab-1.dist-info").mkdir()
    Path("lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    Path("lab-1.dist-info/entry_points.txt").write_text("[colorfast.strategies]\ntug = my:Shrink\n")
    monkeypatch.syspath_prepend(tmp_path)
    notebook = {"__name__": "__main__"}
    exec(SHRINK, notebook)
    kind = notebook["Shrink"]

    ways = ["my.py:Shrink", "my.py", "my:Shrink", "c++ é/my.py:Shrink", "pull", "shrink", "tug", kind]
    runs = [tiny_run(world, "runs", way, strength=2) for way in ways] + [tiny_run(world, "runs", kind(strength=2))]
    assert len(set(map(weights, runs))) == 1
    assert weights(runs[0]) != weights(tiny_run(world, "runs", "naive"))
    assert runs[0].folder == runs[2].folder == runs[3].folder and runs[-1].folder == runs[-2].folder
    assert {"pull", "shrink", "tug"} <= colorfast.list_components()["strategies"].keys()


def test_editing_the_file_or_one_that_it_imports_makes_a_new_run(world):
    Path("helper.py").write_text("FACTOR = 1\n")
    spec = write("def before_backward(self, trainer):\n    from helper import FACTOR\n    trainer.loss *= FACTOR")
    first = tiny_run(world, "runs", spec)
    assert tiny_run(world, "runs", spec).folder == first.folder
    Path("helper.py").write_text("FACTOR = 2\n")
    second = tiny_run(world, "runs", spec)
    Path("own.py").write_text(Path("own.py").read_text().replace("*=", "/="))
    assert len({first.folder, second.folder, tiny_run(world, "runs", spec).folder}) == 3


def test_editing_a_notebook_cell_or_a_global_that_it_reads_makes_a_new_run(world):
    cell = "SCALE = 1\ndef scale(): return SCALE\n" + SHRINK.replace("self.strength *", "scale() *")

    def folder(source):
        notebook = {"__name__": "__main__"}
        exec(source, notebook)
        return tiny_run(world, "runs", notebook["Shrink"]).folder

    edits = [cell, "\n\n" + cell, cell.replace("SCALE = 1", "SCALE = 2"), cell.replace("** 2", "** 4")]
    same, moved, *others = map(folder, edits)
    assert same == moved and len({same, *others}) == 3


def test_whatever_a_strategy_keeps_survives_an_interruption(world, monkeypatch):
    spec = write(
        """
        def before_training(self, trainer):
            import collections, numpy
            self.weights = [p.data for p in trainer.model.parameters()]
            self.by_parameter = {p: torch.zeros_like(p) for p in trainer.model.parameters()}
            self.recent = self.alias = collections.deque(maxlen=3)
            self.counts, self.mean = collections.defaultdict(int), numpy.zeros(1)
            self.gate = torch.nn.Linear(1, 1)
            self.own_optimizer = torch.optim.SGD(self.gate.parameters(), 0.1, momentum=0.5)
            self.schedule = torch.optim.lr_scheduler.ExponentialLR(trainer.optimizer, 0.9)

        def before_backward(self, trainer):
            import numpy, random
            self.recent.append(random.random() + numpy.random.rand() + self.random.random() + torch.rand(1))
            self.counts[len(trainer.mb_y)] += 1
            self.mean += float(sum(self.alias))
            trainer.loss += self.gate(torch.ones(1)).square() * trainer.mb_output.square().mean()
            trainer.loss *= self.mean.item() / self.counts[len(trainer.mb_y)]

        def after_update(self, trainer):
            self.own_optimizer.step()
            self.own_optimizer.zero_grad()
            self.schedule.step()
            for data, p in zip(self.weights, trainer.model.parameters()):
                data += 0.01 * self.by_parameter[p].lerp_(data, 0.5)

        def after_training_exp(self, trainer):
            trainer.model.network.conv1.requires_grad_(False)
        """
    )
    whole = tiny_run(world, "whole", spec)
    assert same_files(whole, interrupted_and_resumed(monkeypatch, lambda: tiny_run(world, "parts", spec), [2, 11]))
    saved = torch.load(whole.folder / "strategy.pt", weights_only=True)
    assert saved["strategies"]["Own"].keys() >= {"gate", "recent"}


def test_a_plain_avalanche_plugin_gets_settings_resumes_and_sees_the_first_phase_end(world, solids, monkeypatch):
    spec, settings = "avalanche.training.plugins:EWCPlugin", {"ewc_lambda": 1e4, "mode": "online", "decay_factor": 0.5}
    whole = tiny_run(world, "whole", spec, **settings)
    assert whole.result["settings"].items() >= settings.items() and whole.result["privileges"] == ["boundaries"]
    assert weights(whole) != weights(tiny_run(world, "whole", "naive"))
    assert weights(tiny_mac_run(solids, "mac", EWCPlugin, ewc_lambda=1e4)) != weights(
        tiny_mac_run(solids, "mac", "naive")
    )
    resumed = interrupted_and_resumed(monkeypatch, lambda: tiny_run(world, "parts", EWCPlugin, **settings), [12])
    assert same_files(whole, resumed)


def test_a_constructor_gives_the_settings_of_its_class_and_of_those_derived_from_it(world):
    class Scaled(Strategy):
        def __init__(self, factor=1, shift: int = None, activation=torch.relu):  # noqa: RUF013
            self.own_factor = factor

        def before_backward(self, trainer):
            trainer.loss *= self.own_factor

    class Derived(Scaled):
        pass

    run = tiny_run(world, "runs", Derived, factor=-0.5)
    assert run.result["settings"].items() >= {"factor": -0.5, "shift": None}.items()
    assert weights(run) != weights(tiny_run(world, "runs", Scaled)) == weights(tiny_run(world, "runs", "naive"))


def test_two_settings_of_one_name_stay_apart(world):
    spec = write("strength: float = 5.0\nmemory: int = 3", base="MemoryStrategy")
    settings = tiny_run(world, "runs", f"my.py:Shrink+{spec}+agem", **{"Own.strength": 7}).result["settings"]
    assert (settings["Shrink.strength"], settings["Own.strength"], settings["memory"]) == (0.01, 7, 3)


@pytest.mark.parametrize(
    "body",
    [
        "def after_training(self, trainer):\n    trainer.model.network.fc.bias.data[4] = 1e6",
        "def after_update(self, t):\n    t.model.network.fc.bias.data[4] = 1e6\n    t.stop_training()",
    ],
)
def test_the_result_is_that_of_the_model_as_the_strategy_leaves_it(world, body):
    run = tiny_run(world, "runs", write(body))
    [answer], seen = set(run.predictions["predicted"]), run.predictions.query("test_set == 'seen'")
    assert run.metrics["seen"] == pytest.approx((seen["label"] == answer).mean())
    assert run.curves.index[-1] == run.result["cost"]["train_examples"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def before_backwards(self, trainer): pass", "Did you mean before_backward?"),
        ("def befor_backward(self, trainer): pass", "Did you mean before_backward?"),
        ("def on_after_update(self, trainer): pass", "Did you mean after_update?"),
        ("def test_model(self, model): pass", "Did you mean tested_model?"),
        ("def before_eval(self, trainer): pass", "would never run"),
        ("def remember(self, trainer, rows): pass", "MemoryStrategy"),
        ("def before_forward(self, trainer): trainer.replay()", "MemoryStrategy"),
        ("def before_training(self, trainer): self.rows = iter([1])", "Own.rows holds a list_iterator"),
        ("def before_training(self, trainer): self.f = lambda: 1", "cannot be saved"),
        ("size: int", "--set size=VALUE"),
        ("size: int = 0.5", "size cannot be '0.5'"),
        ("lr: float = 0.1", "and so does the run"),
        ("defaults = {'epoch': 2}", "Did you mean 'epochs'"),
    ],
)
def test_a_mistake_in_the_class_is_explained_and_leaves_no_run(world, tmp_path, body, message):
    with pytest.raises(UserError, match=re.escape(message)):
        tiny_run(world, "runs", write(body))
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("nowhere.py:X", "does not exist"),
        ("my.py:Shrnk", "Did you mean 'Shrink'"),
        ("my.py:torch", "is not a strategy"),
        ("no.such.module:X", "no module"),
        ("er+", "Unknown strategy ''"),
        ("er+er", "none twice"),
        ("gss+balanced", "the one memory"),
        ("slda+offline", "disagree on the default of epochs"),
        (EWCPlugin(1), "Pass the class"),
        (int, "is not a strategy"),
        ([], "at least one"),
    ],
)
def test_a_mistake_in_the_name_is_explained(world, strategy, message):
    with pytest.raises(UserError, match=re.escape(message)):
        tiny_run(world, "runs", strategy)


def test_a_dropped_file_cannot_pass_for_a_built_in_strategy_or_break_the_others(world):
    Path("strategies").mkdir()
    write("pass", "strategies/er.py")
    Path("strategies/broken.py").write_text("def (")
    with pytest.raises(UserError, match="defined more than once"):
        tiny_run(world, "runs", "er")
    listed = colorfast.list_components()["strategies"]
    assert listed["broken"]["summary"].startswith("Cannot be loaded") and "memory" in listed["agem"]["settings"]


@pytest.mark.parametrize("body", ["open('missing')", "def before_forward(self, trainer): open('missing')"])
def test_an_exception_in_the_users_code_keeps_its_traceback(world, body):
    arguments = ["run", "--scenario", "gqa-nonstationary", "--strategy", write(body), "--model", TINY_MODEL]
    with pytest.raises(FileNotFoundError) as caught:
        CliRunner().invoke(main, [*arguments, "--data", world, "--set", "weights=random"], catch_exceptions=False)
    assert caught.traceback[-1].path.name == "own.py"


def test_a_list_joins_classes_instances_and_names(world):
    class Nothing(Strategy):
        pass

    joined = tiny_run(world, "runs", [ER(memory=5), Nothing, "ema"])
    assert joined.result["strategy"] == "er+Nothing+ema"
    assert weights(joined) == weights(tiny_run(world, "runs", "er+ema", memory=5))
