"""A run's curves as they come: in its folder, in TensorBoard, and in Weights & Biases."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import colorfast
from colorfast.benchmarks.harness.train import checkpoint, monitor
from colorfast.errors import Interrupted
from support import QUICK, TINY_MODEL, stopping_at, tiny_mac_run, write_strategy

pytestmark = pytest.mark.usefixtures("project")

LOGGING = "def after_update(self, trainer): trainer.log('loss again', trainer.loss)"


def run(world, strategy, out="runs", **options):
    settings = QUICK | {"batch_size": 4, "eval_points": 3}
    options = {"model": TINY_MODEL, "data": world, "progress": False, "report": False} | options
    return colorfast.run("gqa-nonstationary", strategy, settings=settings, out=out, **options)


def in_tensorboard(folder):
    """Read event by event, so that nothing hides a repeated step."""
    events = [event for file in folder.glob("tensorboard/*") for event in LegacyEventFileLoader(str(file)).Load()]
    return [(event.step, value.tag, value.simple_value) for event in events for value in event.summary.value]


def in_wandb(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    values = []
    for file in folder.glob("wandb/offline-run-*/*.wandb"):
        content, start = file.read_bytes(), 7  # after its header come records, each behind a checksum, length and type
        assert len(content) < 2**15, "records would be cut into blocks"
        while start < len(content):
            end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
            items = Record.FromString(content[start + 7 : end]).history.item
            row = {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
            values += [(row["examples"], name, row[name]) for name in row if name != "examples" and name[0] != "_"]
            start = end
    return values


@pytest.mark.filterwarnings("ignore:This process.*fork:DeprecationWarning")
def test_each_value_is_there_once_after_a_kill_and_a_resume(world, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(monitor, "_SECONDS_BETWEEN_WRITES", 0)
    spec, trackers = write_strategy(LOGGING), {"tensorboard": True, "wandb": "project"}
    whole = run(world, spec, "whole")

    def killed():
        signal.raise_signal = lambda number: os.kill(os.getpid(), signal.SIGKILL)
        with stopping_at(monkeypatch, [7]):
            run(world, spec, **trackers)

    (process := multiprocessing.get_context("fork").Process(target=killed)).start()
    process.join()
    [folder] = Path("runs").iterdir()
    assert process.exitcode == -signal.SIGKILL and (folder / "progress.csv").read_text().count(",loss,") == 6
    resumed = run(world, spec, **trackers)
    assert resumed.progress.equals(whole.progress) and not resumed.result["notes"]

    expected = list(whole.progress[["position", "name", "value"]].itertuples(index=False, name=None))
    assert in_wandb(folder) == expected
    assert in_tensorboard(folder) == [(*place, pytest.approx(value)) for *place, value in expected]
    assert not (whole.folder / "tensorboard").exists() and not (whole.folder / "wandb").exists()

    values = whole.progress.pivot(index="position", columns="name", values="value")
    assert values["loss"].dropna().tolist() == whole.logged["value"].tolist()
    assert values["accuracy/seen"].dropna().to_dict() == pytest.approx(whole.curves["seen"].to_dict())


def test_a_run_that_starts_again_repeats_nothing(world, monkeypatch):
    spec = write_strategy(f"def before_training(self, trainer): self.numbers = (n for n in [1])\n{LOGGING}")
    with stopping_at(monkeypatch, [5]), pytest.raises(Interrupted):
        run(world, spec, tensorboard=True)
    again = run(world, spec, tensorboard=True)
    assert again.result["notes"] and again.progress.equals(run(world, spec, "whole").progress)
    assert len(in_tensorboard(again.folder)) == len(again.progress)


def test_a_shared_first_phase_is_in_every_runs_progress(solids):
    trained, reused = (tiny_mac_run(solids, out, "naive", seed=41) for out in ("trained", "reused"))
    assert trained.progress.equals(reused.progress)
    assert trained.progress["phase"].unique().tolist() == ["First phase", "Training"]


def test_the_progress_bar_shows_the_loss_and_the_latest_accuracy(world, capsys):
    done = run(world, "naive", progress=True)
    loss = done.progress.query("name == 'loss'")["value"].iloc[-1]
    assert f"loss {loss:.3f}, seen {done.headline:.1%}" in capsys.readouterr().err
