"""Strategies as users bring them."""

import re
from pathlib import Path

import pytest
import torch
from avalanche.training.plugins import EWCPlugin
from click.testing import CliRunner

import colorfast
from colorfast.cli import main
from colorfast.errors import UserError
from colorfast.strategies import ER, Strategy
from support import (
    TINY_MODEL,
    interrupted_and_resumed,
    quick_run,
    quick_sweep,
    same_files,
    tiny_mac_run,
    tiny_run,
    weights_of,
    write_strategy,
)

SHRINK = """
import torch
from colorfast.strategies import Strategy

class Shrink(Strategy):
    strength: float = 0.01

    def before_training(self, trainer):
        self.start = [p.detach().clone() for p in trainer.model.parameters()]

    def before_backward(self, trainer):
        for p, start in zip(trainer.model.parameters(), self.start):
            trainer.loss += self.strength * torch.sum((p - start) ** 2)
"""


@pytest.fixture(autouse=True)
def shrink_file(project):
    Path("my.py").write_text(SHRINK)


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
    runs = [quick_run(world, way, strength=2) for way in ways] + [quick_run(world, kind(strength=2))]
    assert len(set(map(weights_of, runs))) == 1
    assert weights_of(runs[0]) != weights_of(quick_run(world, "naive"))
    assert runs[0].folder == runs[2].folder == runs[3].folder and runs[-1].folder == runs[-2].folder
    assert {"pull", "shrink", "tug"} <= colorfast.list_components()["strategies"].keys()


def test_editing_a_notebook_cell_or_a_global_that_it_reads_makes_a_new_run(world):
    cell = "SCALE = 1\ndef scale(): return SCALE\n" + SHRINK.replace("self.strength *", "scale() *")

    def folder(source):
        notebook = {"__name__": "__main__"}
        exec(source, notebook)
        return quick_run(world, notebook["Shrink"]).folder

    edits = [cell, "\n\n" + cell, cell.replace("SCALE = 1", "SCALE = 2"), cell.replace("** 2", "** 4")]
    same, moved, *others = map(folder, edits)
    assert same == moved and len({same, *others}) == 3


def test_whatever_a_strategy_keeps_survives_an_interruption(world, monkeypatch):
    spec = write_strategy(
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
    whole = quick_run(world, spec, "whole", batch_size=4, **settings)
    assert whole.result["settings"].items() >= settings.items() and "boundaries" in whole.result["privileges"]
    assert weights_of(whole) != weights_of(quick_run(world, "naive", "whole", batch_size=4))
    assert weights_of(tiny_mac_run(solids, "mac", EWCPlugin, ewc_lambda=1e4)) != weights_of(
        tiny_mac_run(solids, "mac", "naive")
    )
    resumed = interrupted_and_resumed(
        monkeypatch, lambda: quick_run(world, EWCPlugin, "parts", batch_size=4, **settings), [5]
    )
    assert same_files(whole, resumed)


def test_a_constructor_gives_the_settings_of_its_class_and_of_those_derived_from_it(world):
    class Scaled(Strategy):
        def __init__(self, factor=1, shift: int = None, activation=torch.relu):  # noqa: RUF013
            self.own_factor = factor

        def before_backward(self, trainer):
            trainer.loss *= self.own_factor

    class Derived(Scaled):
        pass

    run = quick_run(world, Derived, factor=-0.5)
    assert run.result["settings"].items() >= {"factor": -0.5, "shift": None}.items()
    assert weights_of(run) != weights_of(quick_run(world, Scaled)) == weights_of(quick_run(world, "naive"))


def test_two_settings_of_one_name_stay_apart(world):
    spec = write_strategy("strength: float = 5.0\nmemory: int = 3", base="MemoryStrategy")
    settings = quick_run(world, f"my.py:Shrink+{spec}+agem", **{"Own.strength": 7}).result["settings"]
    assert (settings["Shrink.strength"], settings["Own.strength"], settings["memory"]) == (0.01, 7, 3)


@pytest.mark.parametrize(
    "body",
    [
        "def after_training(self, trainer):\n    trainer.model.network.fc.bias.data[4] = 1e6",
        "def after_update(self, t):\n    t.model.network.fc.bias.data[4] = 1e6\n    t.stop_training()",
    ],
)
def test_the_result_is_that_of_the_model_as_the_strategy_leaves_it(world, body):
    run = quick_run(world, write_strategy(body))
    [answer], seen = set(run.predictions["predicted"]), run.predictions.query("test_set == 'seen'")
    assert run.metrics["seen"] == pytest.approx((seen["label"] == answer).mean())
    assert run.curves.index[-1] == run.result["sizes"]["train"]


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
        ("size: int", "--set size=VALUE"),
        ("size: int = 0.5", "size cannot be '0.5'"),
        ("lr: float = 0.1", "and so does the run"),
        ("defaults = {'epoch': 2}", "Did you mean 'epochs'"),
    ],
)
def test_a_mistake_in_the_class_is_explained_and_leaves_no_result(world, tmp_path, body, message):
    with pytest.raises(UserError, match=re.escape(message)):
        quick_run(world, write_strategy(body))
    assert not list(tmp_path.glob("runs/*/result.json"))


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
        quick_run(world, strategy)


def test_a_dropped_file_cannot_pass_for_a_built_in_strategy_or_break_the_others(world):
    Path("strategies").mkdir()
    write_strategy("pass", "strategies/er.py")
    Path("strategies/broken.py").write_text("def (")
    with pytest.raises(UserError, match="defined more than once"):
        quick_run(world, "er")
    listed = colorfast.list_components()["strategies"]
    assert listed["broken"]["summary"].startswith("Cannot be loaded") and "memory" in listed["agem"]["settings"]


@pytest.mark.parametrize("body", ["open('missing')", "def before_forward(self, trainer): open('missing')"])
def test_an_exception_in_the_users_code_keeps_its_traceback(world, body):
    arguments = ["run", "--scenario", "gqa-nonstationary", "--strategy", write_strategy(body), "--model", TINY_MODEL]
    with pytest.raises(FileNotFoundError) as caught:
        CliRunner().invoke(main, [*arguments, "--data", world, "--set", "weights=random"], catch_exceptions=False)
    assert caught.traceback[-1].path.name == "own.py"


def test_a_list_joins_classes_instances_and_names(world):
    class Nothing(Strategy):
        pass

    joined = quick_run(world, [ER(memory=5), Nothing, "ema"])
    assert joined.result["strategy"] == "er+Nothing+ema"
    assert weights_of(joined) == weights_of(quick_run(world, "er+ema", memory=5))


@pytest.mark.parametrize(
    "declaration", ["momentum: float = 0.9", "def __init__(self, momentum=0.9): self.momentum = momentum"]
)
def test_a_strategys_setting_keeps_its_name_when_the_run_has_one_like_it(world, declaration):
    spec = write_strategy(f"{declaration}\ndef after_update(self, trainer): trainer.log('momentum', self.momentum)")
    run = quick_run(world, spec, momentum=0.5, **{"run.momentum": 0.2})
    assert set(run.logged["value"]) == {0.5} and weights_of(run) == weights_of(quick_run(world, "naive", momentum=0.2))


def test_a_strategys_setting_leaves_the_scenarios_setting_of_that_name_alone(world):
    run = quick_run(world, write_strategy("order: int = 2"), order=3)
    assert (run.result["settings"]["order"], run.result["settings"]["run.order"]) == (3, "sorted")
    assert weights_of(run) == weights_of(quick_run(world, "naive"))


def test_a_strategy_may_write_to_loggers_in_its_globals(world):
    top = """
    import csv, logging, sys
    from torch.utils.tensorboard import SummaryWriter
    board, table, logger = SummaryWriter("board"), csv.writer(sys.stdout), logging.getLogger("mine")
    """
    body = "def after_update(self, t): board.add_scalar('loss', t.loss), table.writerow([1]), logger.info('step')"
    spec = write_strategy(body, top=top)
    assert quick_run(world, spec).folder == quick_run(world, spec).folder


def test_the_optimiser_gains_new_layers_and_leaves_out_what_the_strategy_left_out(world):
    body = """
    def before_training(self, trainer):
        self.stem = next(trainer.model.parameters()).clone()
        trainer.optimizer = torch.optim.SGD(trainer.last_layer.parameters(), 0.1)
    def after_training_exp(self, trainer):
        trainer.log("optimised", len(trainer.optimizer.param_groups[0]["params"]))
        trainer.log("stem moved", (self.stem - next(trainer.model.parameters())).abs().sum())
        network = trainer.model.network
        network.fc = nn.Sequential(network.fc, nn.Linear(25, 25))
    """
    assert quick_run(world, write_strategy(body)).logged["value"].tolist() == [2, 0, 4, 0, 6, 0]


def test_one_strategy_may_replace_the_loss(world):
    spec = write_strategy("def stream_loss(self, t): return 4 * nn.functional.cross_entropy(t.mb_output, t.mb_y)")
    scaled, plain = (
        quick_run(world, spec, optimizer="sgd", lr=0.01),
        quick_run(world, "naive", optimizer="sgd", lr=0.04),
    )
    assert weights_of(scaled) == weights_of(plain)


def test_in_a_sweep_a_strategys_setting_does_not_reach_the_others(world):
    spec, settings = write_strategy("momentum: float = 0.9"), {"momentum": [0.5, 0.6], "run.momentum": 0.2}
    plans = [
        outcome.plan for outcome in quick_sweep(world, [spec, "er"], seeds=1, settings=settings, dry_run=True).outcomes
    ]
    assert [plan.settings["momentum"] for plan in plans] == [0.5, 0.6, 0.2]
    assert {plan.stream_settings().momentum for plan in plans} == {0.2}
