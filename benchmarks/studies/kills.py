"""Kill runs at random moments, from preparing to saving, and compare what they end with to an uninterrupted run.

python -m colorfast.benchmarks.studies.kills [CASE]... [--kills 50]
"""

import os
import random
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from multiprocessing import get_context
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import NamedTuple

import click
from tqdm import tqdm

from colorfast.benchmarks.data.clevr import feature_store
from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa import crop_store
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.train import checkpoint
from colorfast.benchmarks.studies.tiny_runs import (
    run_quietly,
    tiny_mac_plan,
    tiny_plan,
    write_gqa_world,
    write_user_strategy,
)
from colorfast.reports.record import CHECKPOINT, load_run

# From the data and a user's strategy file to the run.
CASES: dict[str, Callable[[Path, Path], Plan]] = {
    "agem": lambda data, file: tiny_plan(data, "agem"),
    "user": lambda data, file: tiny_plan(data, str(file)),
    "hypernet": lambda data, file: tiny_plan(data, "hypernet", features="offline", feature_epochs=2),
    "cogent": lambda data, file: tiny_mac_plan(data, "agem"),
    "cogent hypernet": lambda data, file: tiny_mac_plan(data, "hypernet"),
}
_COMPARED_FILES = ("weights.safetensors", "counts.csv", "predictions.csv")
_NOTICES = "notices.txt"  # of all attempts, since a killed one takes its notes with it
_CONTEXT = get_context("forkserver")  # so that no attempt spends its time importing
_CONTEXT.set_forkserver_preload(["colorfast.benchmarks.harness.run.run"])


class Job(NamedTuple):
    case: str
    data: Path
    file: Path  # the user's strategy
    device: str = "cpu"


def killed_and_resumed(case: str, data: Path, folder: Path, seed: int, most: int) -> tuple[list[str], bool]:
    """For each kill, what it left; and whether the run ended as an uninterrupted one, without ever starting again."""
    job = Job(case, data, write_user_strategy(folder))
    seconds = _run(job, folder / "whole", BaseProcess.join)
    assert seconds
    moments = random.Random(seed)
    kills: list[str] = []
    while True:
        patience = moments.uniform(0, seconds / 2) if len(kills) < most else None
        if _run(job, folder / "killed", partial(BaseProcess.join, timeout=patience)):
            break
        kills.append(_unfinished_files(folder / "killed"))
    return kills, _is_same(folder)


def survives_a_kill(folder: Path, device: str) -> bool:
    """Whether a run that is killed just after its first checkpoint resumes, and ends as an uninterrupted one."""

    def until_saved(process: BaseProcess) -> None:
        while process.is_alive() and not any(folder.glob(f"killed/runs/*/{CHECKPOINT}")):
            time.sleep(0.005)

    job = Job("agem", write_gqa_world(folder / "gqa"), write_user_strategy(folder), device)
    for name, wait in (("whole", BaseProcess.join), ("killed", until_saved), ("killed", BaseProcess.join)):
        _run(job, folder / name, wait)
    return bool(_notices(folder, "Resuming after")) and _is_same(folder)


def _is_same(folder: Path) -> bool:
    [whole] = map(load_run, folder.glob("whole/runs/*"))
    [killed] = map(load_run, folder.glob("killed/runs/*"))
    is_same = all((whole.folder / name).read_bytes() == (killed.folder / name).read_bytes() for name in _COMPARED_FILES)
    return is_same and whole.metrics == killed.metrics and not _notices(folder, "started again")


def _run(job: Job, folder: Path, wait: Callable[[BaseProcess], None]) -> float | None:
    """The seconds that it took, or None if it was killed, which it is once `wait` returns."""
    folder.mkdir(exist_ok=True)
    began = _CONTEXT.Event()
    process = _CONTEXT.Process(target=_attempt, args=(job, folder, began))
    process.start()
    has_begun = began.wait(120)
    started = time.perf_counter()
    if has_begun:
        wait(process)
    process.kill()
    process.join()
    if not has_begun or process.exitcode not in (0, -signal.SIGKILL):
        raise click.ClickException(f"An attempt at {job.case} failed, with exit status {process.exitcode}.")
    return None if process.exitcode else time.perf_counter() - started


def _attempt(job: Job, folder: Path, began: Event) -> None:
    os.environ["COLORFAST_HOME"] = str(folder / "home")
    checkpoint.SECONDS_BETWEEN_SAVES = 0.05
    checkpoint._MOST_TIME_SAVING = 1.0  # or so short a run would save only once
    crop_store._IMAGES_IN_FLIGHT = 8
    feature_store._IMAGES_AT_A_TIME = 8
    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which a killed process would leak
    began.set()
    with (folder / _NOTICES).open("a") as notices:
        plan = CASES[job.case](job.data, job.file)
        run_quietly(plan, folder / "runs", partial(print, file=notices, flush=True), job.device)


def _unfinished_files(folder: Path) -> str:
    paths = [path for path in folder.rglob("*") if path.suffix == ".partial" or path.name == CHECKPOINT]
    return ", ".join(sorted({path.name.partition("-")[0] for path in paths})) or "nothing unfinished"


def _notices(folder: Path, phrase: str) -> list[str]:
    return [line for line in (folder / "killed" / _NOTICES).read_text().splitlines() if phrase in line]


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--kills", "wanted", default=50)
def main(cases: tuple[str, ...], wanted: int) -> None:
    cases = cases or tuple(CASES)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_gqa_world(root / "gqa")
        clevr_world.write_world("cogent", root / "cogent", {"trainA": 60, "valA": 8, "valB": 50}, progress=False)
        total = 0
        for seed, case in enumerate(cycle(cases)):
            data = root / ("cogent" if "cogent" in case else "gqa")
            folder = root / str(seed)
            kills, is_same = killed_and_resumed(case, data, folder, seed, most=12)
            resumed = len(_notices(folder, "Resuming after"))
            verdict = "the same" if is_same else "DIFFERENT"
            click.echo(f"{case}: {verdict} after {len(kills)} kills and {resumed} resumes. The kills left: {kills}")
            if not is_same:
                for notice in _notices(folder, "started again"):
                    click.echo(notice)
                raise SystemExit(1)
            total += len(kills)
            if total >= wanted and seed + 1 >= len(cases):
                break
    click.echo(f"{total} kills, and every result is the same.")


if __name__ == "__main__":
    main()
