"""Timing two sides in turns, so that a machine's slow spells fall on both."""

import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

import click


def seconds(work, device=None):
    def wait():
        if device and device.type != "cpu":
            sys.modules["torch"].accelerator.synchronize(device)

    wait()
    started = perf_counter()
    work()
    wait()
    return perf_counter() - started


def python(*arguments, **options):
    """The seconds that a Python command takes, and its output."""
    started = perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return perf_counter() - started, done.stdout


def cli(*arguments, **options):
    return python("-m", "colorfast.cli", *arguments, **options)[0]


def apart(function, *arguments):
    """Call it in a process of its own, as colorfast sets process-wide switches."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(work, pairs):
    """`pairs` holds the baseline's seconds and colorfast's, for each round."""
    theirs, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = [slow / fast for slow, fast in pairs]
    click.echo(
        f"{work:<58} baseline {theirs:9.4g} s  colorfast {ours:9.4g} s  "
        f"{statistics.median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )
