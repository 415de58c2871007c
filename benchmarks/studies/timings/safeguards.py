"""What checkpoints, a run's identity and a sweep's isolation cost."""

import os
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import click
import torch

from colorfast import runtime
from colorfast.benchmarks.harness.plan.experiment import HARNESS, Choices, Experiment
from colorfast.benchmarks.harness.plan.plan import plan_for
from colorfast.benchmarks.harness.sweep.job import PackedExperiment
from colorfast.benchmarks.harness.sweep.sweep import sweep
from colorfast.benchmarks.harness.train import checkpoint
from colorfast.benchmarks.harness.train.signed_file import read_signed
from colorfast.benchmarks.scenarios import SCENARIOS
from colorfast.benchmarks.studies.timings.short_runs import short_run
from colorfast.benchmarks.studies.timings.turns import Options, Pair, apart, seconds, show, show_seconds
from colorfast.benchmarks.studies.tiny_runs import (
    MODEL,
    SCENARIO,
    SETTINGS,
    run_quietly,
    tiny_plan,
    write_gqa_world,
    write_user_strategy,
)
from colorfast.code_digest import module_digests
from colorfast.strategies import Trainer

_SWEPT_RUNS = 6

# It does the work of `er`, so that its run differs only in being the user's.
_USERS_ER = """
import torch
from colorfast.strategies import MemoryStrategy

class Replay(MemoryStrategy):
    def before_training_iteration(self, trainer, **kwargs):
        if len(trainer.memory):
            trainer.mbatch = [torch.cat(pair) for pair in zip(trainer.mbatch, trainer.replay())]
"""


@runtime.fast_and_repeatable()
def checkpoints(options: Options) -> None:
    for label, strategy in (("er", "er"), ("a user's strategy", str(write_user_strategy(options.folder)))):
        with short_run(options, SCENARIO, strategy) as run:
            trainer = run.shortened(1).train().trainer
            [saver] = [observer for observer in trainer.observers if isinstance(observer, checkpoint.Checkpointer)]
            plain = partial(_plain_save, trainer, options.folder / "plain.pt")
            pairs = []
            intervals = []
            for _ in range(2 * options.rounds + 1):
                pairs.append((seconds(plain), seconds(partial(_whole_save, saver))))
                slowed = saver._saving_seconds / checkpoint._MOST_TIME_SAVING
                intervals.append(max(checkpoint.SECONDS_BETWEEN_SAVES, slowed))
            saved = read_signed(saver.path)
            if not saved or saved[1].why_not_resumable:
                raise click.ClickException(f"With {label}, the checkpoint that was timed cannot be resumed.")
        show(f"Checkpoint of ResNet-34, {label}, against torch.save and fsync", pairs)
        shares = [ours / interval for (_, ours), interval in zip(pairs, intervals, strict=True)]
        click.echo(
            f"  A save takes {statistics.median(shares):.2%} ({min(shares):.2%} to {max(shares):.2%}) "
            f"of the {statistics.median(intervals):.0f} s between saves."
        )


def _plain_save(trainer: Trainer, path: Path) -> None:
    with path.open("wb") as file:
        torch.save([trainer.model.state_dict(), trainer.optimizer.state_dict()], file)
        os.fsync(file.fileno())


def _whole_save(saver: checkpoint.Checkpointer) -> None:
    """A checkpoint of a user's code is complete only when it has recorded the steps that follow it."""
    saver.save()
    for _ in range(checkpoint._WITNESSED_STEPS):
        saver.step_ended()


class _Parts(NamedTuple):
    """Seconds."""

    our_digests: float
    users_file: float
    planning_again: float


def identity(options: Options) -> None:
    """Tiny runs on one CPU thread, each measurement in a new process whose imports are not timed."""
    folder = options.folder
    data = write_gqa_world(folder / "data")
    file = folder / "replay.py"
    file.write_text(_USERS_ER)
    apart(_one_run, folder, data, "er", False)  # it stores the crops

    parts = []
    digests = []
    users = []
    swept = []
    for _ in range(options.rounds):
        parts.append(apart(_parts, folder, data, file))
        without_digests = apart(_one_run, folder, data, "er", True)
        built_in = apart(_one_run, folder, data, "er", False)
        digests.append((without_digests, built_in))
        users.append((built_in, apart(_one_run, folder, data, str(file), False)))
        swept.append((apart(_runs_in_a_loop, folder, data), apart(_runs_in_a_sweep, folder, data)))
    show_seconds("Digests of colorfast's code", [part.our_digests for part in parts])
    _show_added("A run, against one with those digests made beforehand", digests)
    show_seconds("Loading and digesting a small strategy file", [part.users_file for part in parts])
    _show_added("A run of that file, against the same method built in", users)
    show_seconds("Planning a run of that file again, as a worker does", [part.planning_again for part in parts])
    _show_added(f"A run in a sweep of {_SWEPT_RUNS}, against a loop in one process", swept)


def _show_added(work: str, pairs: list[Pair]) -> None:
    show(work, pairs)
    show_seconds("  added to each run", [ours - theirs for theirs, ours in pairs])


def _set_up(folder: Path) -> Path:
    """Returns an empty folder for runs."""
    os.environ["COLORFAST_HOME"] = str(folder / "home")
    torch.set_num_threads(1)
    return Path(tempfile.mkdtemp(dir=folder))


def _digest_our_code() -> None:
    module_digests(HARNESS, SCENARIOS[SCENARIO].partition(":")[0], "colorfast.models.builtin")


def _parts(folder: Path, data: Path, file: Path) -> _Parts:
    _set_up(folder)
    our_digests = seconds(_digest_our_code)
    tiny_plan(data, "er")  # all that a run needs without the file
    users_file = seconds(lambda: Experiment(Choices(SCENARIO, MODEL, str(file))).code_digests)
    plan = tiny_plan(data, str(file))
    packed = PackedExperiment(plan.experiment, [])
    planning_again = seconds(lambda: plan_for(packed.unpack([]), plan.data, SETTINGS).key)
    return _Parts(our_digests, users_file, planning_again)


def _one_run(folder: Path, data: Path, strategy: str, has_digests: bool) -> float:
    out = _set_up(folder)
    if has_digests:
        _digest_our_code()
    return seconds(lambda: run_quietly(tiny_plan(data, strategy), out))


def _runs_in_a_loop(folder: Path, data: Path) -> float:
    """The seconds for each run. All share one plan, and what the first one leaves in the process."""
    out = _set_up(folder)
    started = perf_counter()
    plan = tiny_plan(data, "er")
    for seed in range(_SWEPT_RUNS):
        run_quietly(replace(plan, seed=seed), out)
    return (perf_counter() - started) / _SWEPT_RUNS


def _runs_in_a_sweep(folder: Path, data: Path) -> float:
    resources: dict[str, Any] = {"out": _set_up(folder), "device": "cpu", "workers": 1, "threads": 1, "progress": False}
    started = perf_counter()
    done = sweep(SCENARIO, "er", model=MODEL, data=data, seeds=_SWEPT_RUNS, settings=SETTINGS, tuned=None, **resources)
    if done.failures:
        raise click.ClickException(f"A run of the sweep failed: {done.failures[0].error}")
    return (perf_counter() - started) / _SWEPT_RUNS
