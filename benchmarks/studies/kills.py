"""Kill runs at random moments, from preparing to saving, and compare what they end with to an uninterrupted run.

python tests/kills.py [--kills 50]
"""

import os
import random
import tempfile
import time
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import click

import colorfast
from colorfast.benchmarks.data.clevr import feature_store
from colorfast.benchmarks.data.clevr import world as clevr_world
from colorfast.benchmarks.data.gqa import crop_store
from colorfast.benchmarks.data.gqa import world as gqa_world
from colorfast.benchmarks.harness.train import checkpoint
from support import same_files, tiny_mac_run, tiny_run

CASES = {
    "agem": lambda data, out: tiny_run(data, out, "agem"),
    "hypernet": lambda data, out: tiny_run(data, out, "hypernet", features="offline", feature_epochs=2),
    "cogent": lambda data, out: tiny_mac_run(data, out, "agem"),
    "cogent hypernet": lambda data, out: tiny_mac_run(data, out, "hypernet"),
}
_CONTEXT = get_context("forkserver")  # so that no attempt spends its time importing
_CONTEXT.set_forkserver_preload(["colorfast.benchmarks.harness.run.run"])


def _attempt(case, data, folder, began):
    os.environ["COLORFAST_HOME"] = str(folder / "home")
    checkpoint.SECONDS_BETWEEN_SAVES = 0.05
    crop_store._IMAGES_IN_FLIGHT = feature_store._IMAGES_AT_A_TIME = 8
    began.set()
    CASES[case](data, folder / "runs")


def _run(case, data, folder, patience=None):
    """The seconds that it took, or None if it was killed."""
    process = _CONTEXT.Process(target=_attempt, args=(case, data, folder, began := _CONTEXT.Event()))
    process.start()
    assert began.wait(120)
    started = time.perf_counter()
    process.join(patience)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return None if process.exitcode else time.perf_counter() - started


def killed_and_resumed(case, data, folder, seed, most):
    """For each kill, what it left; and whether the files are those of an uninterrupted run."""
    seconds, moments, kills = _run(case, data, folder / "whole"), random.Random(seed), []
    while not _run(case, data, folder / "killed", moments.uniform(0, seconds / 2) if len(kills) < most else None):
        left = [
            path for path in folder.glob("killed/**/*") if path.suffix == ".partial" or path.name == "checkpoint.pt"
        ]
        kills.append(", ".join(sorted({path.name.partition("-")[0] for path in left})) or "nothing unfinished")
    [whole], [killed] = (map(colorfast.load_run, folder.glob(f"{name}/runs/*")) for name in ("whole", "killed"))
    return kills, same_files(whole, killed) and whole.metrics == killed.metrics


@click.command()
@click.option("--kills", "wanted", default=50)
def main(wanted):
    with tempfile.TemporaryDirectory() as name:
        root, kills = Path(name), 0
        gqa_world.write_world(root / "gqa", train_images=150, val_images=100)
        clevr_world.write_world("cogent", root / "cogent", {"trainA": 60, "valA": 8, "valB": 50}, progress=False)
        for seed, case in enumerate(cycle(CASES)):
            data = root / ("cogent" if "cogent" in case else "gqa")
            own, is_same = killed_and_resumed(case, data, root / str(seed), seed, most=12)
            click.echo(f"{case}: {'the same' if is_same else 'DIFFERENT'} after {len(own)} kills, which left: {own}")
            if not is_same:
                raise SystemExit(1)
            if (kills := kills + len(own)) >= wanted:
                break
    click.echo(f"{kills} kills, and every result is the same.")


if __name__ == "__main__":
    main()
