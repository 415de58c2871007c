"""Many runs at once, on this machine's cores or GPUs or on a Ray cluster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from tqdm import tqdm

from colorfast import runtime
from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.plan.experiment import HARNESS, Choices
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.folders import identity_of, run_folder
from colorfast.benchmarks.harness.run.scenario import load_planned_scenario
from colorfast.benchmarks.harness.sweep.job import Job, PackedExperiment
from colorfast.benchmarks.harness.sweep.workers import RAM_PER_WORKER, Ended, Workers
from colorfast.benchmarks.harness.train.recorder import Trackers
from colorfast.benchmarks.scenarios import SCENARIOS
from colorfast.code_digest import module_digests
from colorfast.errors import UserError
from colorfast.hardware import cores, find_device, memory_bytes, unused_gpu
from colorfast.progress import progress_bar
from colorfast.reports import record
from colorfast.reports.text import data_line
from colorfast.settings import Positive, check


@dataclass(frozen=True, kw_only=True)
class Resources:
    out: str | PathLike[str] = "runs"
    device: str = "auto"
    workers: int | None = None  # runs at once; by default one to a GPU, or to a core as far as memory allows
    threads: int | None = None  # for each run; by default the cores are shared out, and on Ray it is 1
    ray: str | None = None  # a cluster's address
    tensorboard: bool = False
    wandb: str | None = None  # the project
    dry_run: bool = False
    progress: bool = True


@dataclass
class Outcome:
    """A planned run. After a dry run it has neither `run` nor `error`."""

    plan: Plan
    run: record.Run | None = None
    error: str | None = None
    folder: Path | None = None  # that of the run, or of its failure's record


class Executor(ExitStack):
    """Enter it before loading `choices`: its workers must not have seen any of the user's files."""

    def __init__(self, resources: Resources, choices: Sequence[Choices], most_runs: int) -> None:
        super().__init__()
        if resources.ray and resources.workers:
            raise UserError("On Ray, the cluster's size decides how many runs go at once. Leave out --workers.")
        self.resources = resources
        self.say = tqdm.write if resources.progress else lambda line: None
        self._choices = choices
        self._most_workers = 0 if resources.ray else len(_share_out(resources, most_runs)[0])

    def __enter__(self) -> Self:
        if not self.resources.ray and not self.resources.dry_run:
            # What every run needs is done once, before the fork.
            names = [choice.scenario for choice in self._choices if isinstance(choice.scenario, str)]
            module_digests(HARNESS, *(SCENARIOS[name].partition(":")[0] for name in names if name in SCENARIOS))
            runtime.versions()
            inherited = [item for choice in self._choices for item in choice.objects()]
            self._workers = self.enter_context(Workers(self._most_workers, inherited))
        return self

    def execute(self, plans: Sequence[Plan], out: Path | None = None) -> list[Outcome]:
        """An outcome for each different run among `plans`."""
        resources = self.resources
        outcomes = list({plan.key: Outcome(plan) for plan in plans}.values())
        if resources.dry_run:
            return outcomes
        out = (out or Path(resources.out)).expanduser().resolve()
        out.mkdir(parents=True, exist_ok=True)
        if not resources.ray:  # there, this process may be on a small login node
            if resources.device == "auto" and (reason := unused_gpu()):
                self.say(reason)
            for line in _prepare_and_skip(outcomes, out, resources):
                self.say(line)
            torch.cuda.empty_cache()  # of what extracting features took
        pending = [outcome for outcome in outcomes if not (outcome.run or outcome.error)]
        self.say(f"Runs: {len(outcomes):,}. Known to be finished: {len(outcomes) - len(pending):,}.")

        shown = resources.progress and bool(pending)
        finished: Any = self._start(pending, out, len(outcomes))
        with closing(finished), progress_bar("Sweep", len(pending), "runs", shown=shown) as bar:
            for number, folder, error in finished:
                outcome = pending[number]
                outcome.folder, outcome.error = folder, error
                if not error and record.is_finished(folder):
                    outcome.run = record.load_run(folder)
                elif not error:
                    outcome.folder = None
                    outcome.error = (
                        f"It finished on another machine, whose {out} is not this one's. Use shared storage."
                    )
                self.say(f"{'FAILED' if outcome.error else 'Finished'}: {outcome.plan.label}")
                bar.update()
        return outcomes

    def _start(self, pending: Sequence[Outcome], out: Path, runs: int) -> Iterator[Ended]:
        resources = self.resources
        inherited = [] if resources.ray else self._workers.inherited
        experiments = dict.fromkeys(outcome.plan.experiment for outcome in pending)
        packed = {experiment: PackedExperiment(experiment, inherited) for experiment in experiments}
        trackers = Trackers(resources.tensorboard, resources.wandb)
        jobs = [Job(outcome.plan, packed[outcome.plan.experiment], out, trackers) for outcome in pending]

        def tell(number: int, line: str) -> None:
            self.say(f"{pending[number].plan.label}: {line}")

        if resources.ray:
            from colorfast.benchmarks.harness.sweep.cluster import on_cluster

            return on_cluster(jobs, resources.ray, resources.device, resources.threads or 1, tell)
        # By all the runs, and not the pending ones, so that a resumed sweep keeps its threads and so its rounding.
        devices, threads = _share_out(resources, runs)
        return self._workers.run(jobs, devices, threads, resources.progress and len(devices) == 1, tell)


def _share_out(resources: Resources, runs: int) -> tuple[list[str], int]:
    """A device for each worker, and the threads of each. Workers may share a GPU, but not a core."""
    device = find_device(str(resources.device))
    asked, threads = (check(name, getattr(resources, name), Positive | None) for name in ("workers", "threads"))
    most = cores() // (threads or 1)
    if (asked or 1) > most:
        raise UserError(
            f"{asked or 1} workers of {threads or 1} threads would oversubscribe this machine's {cores()} cores. "
            "Ask for fewer."
        )
    devices = [str(device)]
    if device == torch.device("cuda"):
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usual = min(most if device.type == "cpu" else len(devices), most, memory_bytes() // RAM_PER_WORKER)
    workers = min(asked or max(usual, 1), runs)
    return list(islice(cycle(devices), workers)), threads or min(torch.get_num_threads(), cores() // workers)


def _prepare_and_skip(outcomes: Sequence[Outcome], out: Path, resources: Resources) -> Iterator[str]:
    """Build each store once, with all cores, and find the finished runs. A user's scenario is left to the workers."""
    loaded: dict[str, tuple[dict[str, Any], str]] = {}
    named = set()
    for outcome in outcomes:
        plan = outcome.plan
        scenario = plan.experiment.scenario
        if not scenario.is_built_in or not scenario.kind.has_fixed_split:
            continue
        if (key := repr([scenario.name, plan.values_of(scenario)])) not in loaded:
            _, data = load_planned_scenario(plan, find_device(str(resources.device)), resources.progress)
            loaded[key] = (data.data, data.split_fingerprint())
        about, split_fingerprint = loaded[key]
        if (line := data_line(about)) not in named:
            named.add(line)
            yield line
        header = {"data": about, "identity": identity_of(plan, about["fingerprint"], split_fingerprint)}
        with suppress(UserError), plan.experiment.modules.active():  # the worker reports a damaged folder
            if record.is_finished(folder := run_folder(out, plan, header, InputLog([], plan.settings))):
                outcome.run, outcome.folder = record.load_run(folder), folder
