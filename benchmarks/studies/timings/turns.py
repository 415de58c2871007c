"""Timing two sides in turns, so that a machine's slow spells fall on both."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import click
import torch

from colorfast.runtime import CPU, wait_for

type Pair = tuple[float, float]  # the baseline's seconds and colorfast's


class Options(NamedTuple):
    """Those of the command, and an empty folder for the part."""

    folder: Path
    data: str
    mnist: str | None
    device: str
    rounds: int
    scale: float
    settings: tuple[str, ...]
    stock_workers: int


class Finished(NamedTuple):
    seconds: float
    output: str


def seconds(work: Callable[[], object], device: torch.device = CPU) -> float:
    wait_for(device)
    started = perf_counter()
    work()
    wait_for(device)
    return perf_counter() - started


def python(*arguments: object, env: Mapping[str, str] | None = None) -> Finished:
    """`env` is added to this process's environment."""
    command, started = [sys.executable, *map(str, arguments)], perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | dict(env or {}))
    if done.returncode:
        raise click.ClickException(f"A timed command failed:\n{done.stderr}")
    return Finished(perf_counter() - started, done.stdout)


def cli(*arguments: object, env: Mapping[str, str] | None = None) -> float:
    return python("-m", "colorfast.cli", *arguments, env=env).seconds


def apart[*Arguments, Result](function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Call it in a new process, as colorfast sets process-wide switches."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(work: str, pairs: Sequence[Pair]) -> None:
    """`pairs` has one entry for each round."""
    theirs, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = [slow / fast for slow, fast in pairs]
    click.echo(
        f"{work:<58} baseline {theirs:9.4g} s  colorfast {ours:9.4g} s  "
        f"{statistics.median(ratios):5.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def show_seconds(work: str, times: Sequence[float]) -> None:
    click.echo(f"{work:<58} {statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})")
