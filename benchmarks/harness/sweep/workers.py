"""Many runs at once, on this machine's cores or GPUs or on a Ray cluster."""

import os
import signal
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from queue import SimpleQueue

import loky
import psutil
import torch
from tqdm import tqdm

from colorfast import runtime
from colorfast.benchmarks.harness.plan.datasets import SCENARIOS
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.run import load_scenario
from colorfast.benchmarks.harness.sweep.job import Job, attempt
from colorfast.benchmarks.harness.sweep.threads import limit_threads
from colorfast.benchmarks.harness.train.interruption import Interruption
from colorfast.errors import UserError
from colorfast.progress import progress_bar
from colorfast.reports import record
from colorfast.reports.text import data_line
from colorfast.settings import Positive, build, check

RAM_PER_WORKER = 5 * 2**30  # ER with ResNet-34 at 224 px peaks at 4.3 GB, with mapped files
Finished = Generator[tuple[int, Path | str]]  # a job's number, and its folder or what went wrong


@dataclass(frozen=True, kw_only=True)
class Resources:
    out: str | PathLike[str] = "runs"
    device: str = "auto"
    workers: int | None = None  # runs at once; by default one to a GPU, or to a core as far as memory allows
    threads: int | None = None  # for each run; by default the cores are shared out, and on Ray it is 1
    ray: str | None = None  # a cluster's address
    dry_run: bool = False
    progress: bool = True


@dataclass
class Outcome:
    """A planned run. After a dry run it has neither `run` nor `error`."""

    plan: Plan
    run: record.Run | None = None
    error: str | None = None


def execute(plans: Sequence[Plan], resources: Resources) -> list[Outcome]:
    """An outcome for each different run among `plans`."""
    outcomes = list({plan.key: Outcome(plan) for plan in plans}.values())
    out, say = Path(resources.out).expanduser().resolve(), tqdm.write if resources.progress else lambda line: None
    if resources.ray and resources.workers:
        raise UserError("On Ray, the cluster's size decides how many runs go at once. Leave out --workers.")
    devices, threads = ([], resources.threads or 1) if resources.ray else _share_out(resources, len(outcomes))
    if resources.dry_run:
        return outcomes
    out.mkdir(parents=True, exist_ok=True)
    if not resources.ray:  # there, this process may be on a small login node
        for line in _prepare_and_skip(outcomes, out, devices[0], resources.progress):
            say(line)
    pending = [outcome for outcome in outcomes if not (outcome.run or outcome.error)]
    say(f"{len(outcomes):,} runs, of which {len(outcomes) - len(pending):,} are known to be finished.")

    if resources.ray:
        from colorfast.benchmarks.harness.sweep.cluster import on_cluster

        finished = on_cluster([Job(own.plan, out) for own in pending], resources.ray, resources.device, threads)
    elif len(devices) > 1:
        finished = _in_processes([Job(own.plan, out) for own in pending], devices, threads)
    else:
        finished = _in_this_process([own.plan for own in pending], out, devices[0], threads, resources.progress)
    with (
        closing(finished),
        progress_bar("Sweep", len(pending), "runs", shown=resources.progress and bool(pending)) as bar,
    ):
        for number, answer in finished:
            outcome = pending[number]
            if isinstance(answer, str):
                outcome.error = answer
            elif record.is_finished(answer):
                outcome.run = record.load_run(answer)
            else:
                outcome.error = f"It finished on another machine, whose {out} is not this one's. Use shared storage."
            say(f"{'FAILED' if outcome.error else 'Finished'}: {outcome.plan.label}")
            bar.update()
    return outcomes


def _share_out(resources: Resources, runs: int) -> tuple[list[str], int]:
    """A device for each worker, and the threads of each."""
    device, cores = runtime.choose_device(str(resources.device)), loky.cpu_count()
    asked, threads = (check(name, getattr(resources, name), Positive | None) for name in ("workers", "threads"))
    if device == torch.device("cuda"):
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        devices = [str(device)] * (cores if device.type == "cpu" else 1)
    most = min(len(devices), cores // (threads or 1))
    if (asked or 1) > most:
        raise UserError(
            f"{asked or 1} workers of {threads or 1} threads would oversubscribe this machine's {cores} cores"
            f"{'' if device.type == 'cpu' else f' or {len(devices)} GPUs'}. Ask for fewer."
        )
    workers = min(asked or max(1, min(most, psutil.virtual_memory().total // RAM_PER_WORKER)), runs)
    return devices[:workers], threads or min(torch.get_num_threads(), cores // workers)


def _prepare_and_skip(outcomes: Sequence[Outcome], out: Path, device: str, progress: bool) -> Iterator[str]:
    """Build each store once, with all cores, and find the finished runs."""
    fingerprints: dict[object, str] = {}
    named = set()
    for outcome in outcomes:
        plan = outcome.plan
        if (recipe := build(SCENARIOS[plan.scenario], plan.settings)) not in fingerprints:
            data = load_scenario(plan, runtime.choose_device(device), progress).data
            fingerprints[recipe] = data["fingerprint"]
            if (line := data_line(data)) not in named:
                named.add(line)
                yield line
        if record.is_finished(folder := out / plan.folder_name(fingerprints[recipe])):
            try:
                outcome.run = record.load_run(folder)
            except UserError as error:
                outcome.error = str(error)


def _in_this_process(plans: Sequence[Plan], out: Path, device: str, threads: int, progress: bool) -> Finished:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield from enumerate(attempt(plan, device, out, progress) for plan in plans)
    finally:
        torch.set_num_threads(before)


def _in_processes(jobs: Sequence[Job], devices: Sequence[str], threads: int) -> Finished:
    """Each worker is a pool of its own, so that one that is killed takes no other run with it."""
    # Loky's processes do not import the user's script again, as Python's would. Its own pool would take a run's
    # memory for a leak, and restart the worker.
    new_worker = partial(ProcessPoolExecutor, 1, loky.backend.get_context("loky"), limit_threads, (threads,))
    workers = [new_worker() for _ in devices]
    processes: dict[int, psutil.Process] = {}
    free: SimpleQueue[int] = SimpleQueue()
    for index in range(len(devices)):
        free.put(index)
    interruption = Interruption()

    def send(job: Job) -> Path | str:
        index = free.get()
        try:
            interruption.stop_if_asked()
            processes[index] = psutil.Process(workers[index].submit(os.getpid).result())
            interruption.stop_if_asked()
            return workers[index].submit(job.attempt, devices[index], threads).result()
        except BrokenExecutor, psutil.NoSuchProcess:
            workers[index] = new_worker()
            return "Its process was killed, perhaps for lack of memory. Repeat the command, with fewer --workers."
        finally:
            free.put(index)

    with interruption, ExitStack() as stack:
        for index in range(len(devices)):
            stack.callback(lambda own: workers[own].shutdown(), index)
        waiters = stack.enter_context(ThreadPoolExecutor(len(devices)))
        numbers = {waiters.submit(send, job): number for number, job in enumerate(jobs)}
        try:
            with interruption.at_once():
                yield from ((numbers[future], future.result()) for future in as_completed(numbers))
        except BaseException:
            interruption.number = interruption.number or signal.SIGTERM
            for process in list(processes.values()):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()  # each saves its run first
            raise
