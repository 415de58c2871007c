"""A resumed run equals the uninterrupted one, or starts again and says why."""

import re
from pathlib import Path

import pytest

from support import quick_run, same_files, stopping_at

STYLES = Path(__file__).with_name("styles.py")
STARTS_AGAIN = {"TeacherOnDisk": "teacher.pt", "Iterator": "cannot be saved", "LibraryState": "another result"}
SIXTEEN_STEPS = {"batch_size": 4}


def stop(monkeypatch, run, *steps):
    with stopping_at(monkeypatch, steps):
        for _ in steps:
            with pytest.raises(KeyboardInterrupt):
                run()


@pytest.mark.parametrize("style", re.findall(r"(?m)^class ([A-Z]\w+)", STYLES.read_text()))
def test_each_style_of_strategy_ends_as_if_it_had_not_been_stopped(world, tmp_path, monkeypatch, style):
    def run(out="stopped"):
        return quick_run(world, f"{STYLES}:{style}", tmp_path / out, **SIXTEEN_STEPS)

    stop(monkeypatch, run, 3, 9)
    if style == "LibraryState":  # as in a new process
        monkeypatch.delattr("torch.nn.init._step")
    resumed = run()
    assert same_files(resumed, run("whole"))
    notes = " ".join(resumed.result["notes"])
    assert not notes or STARTS_AGAIN[style] in notes


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:200_000] + bytes(2**16) + content[200_000 + 2**16 :],
        lambda content: content[:-1],
        lambda content: b"",
    ],
)
def test_a_damaged_checkpoint_is_noticed(world, tmp_path, monkeypatch, damage):
    stop(monkeypatch, lambda: quick_run(world, "er", tmp_path / "stopped"), 3)
    [checkpoint] = tmp_path.glob("stopped/*/checkpoint.pt")
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    run = quick_run(world, "er", tmp_path / "stopped")
    assert "damaged" in run.result["notes"][0] and same_files(run, quick_run(world, "er", tmp_path / "whole"))


def test_someone_elses_checkpoint_is_never_unpickled(world, tmp_path, monkeypatch):
    stop(monkeypatch, lambda: quick_run(world, "er", tmp_path / "runs"), 3)
    monkeypatch.setenv("COLORFAST_HOME", str(tmp_path / "other home"))
    monkeypatch.setattr("pickle.loads", None)
    monkeypatch.setattr("colorfast.benchmarks.harness.train.snapshot.load", lambda *given: loaded.append(given))
    monkeypatch.setattr("colorfast.benchmarks.harness.train.phase.clone", lambda value, shared: value)
    loaded = []
    assert "another user" in quick_run(world, "er", tmp_path / "runs").result["notes"][0] and not loaded
