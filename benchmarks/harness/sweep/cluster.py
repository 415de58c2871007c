"""A sweep's jobs as Ray tasks. Ray schedules them, and repeats those whose node is lost."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from colorfast.benchmarks.harness.plan.experiment import HARNESS
from colorfast.benchmarks.harness.sweep.job import Job
from colorfast.benchmarks.harness.sweep.workers import RAM_PER_WORKER, Ended, Workers
from colorfast.code_digest import module_digests
from colorfast.errors import Interrupted, UserError
from colorfast.settings import Positive, check

_RETRIES = 3  # each goes on from the run's checkpoint


def on_cluster(
    jobs: Sequence[Job], address: str, device: str, threads: int, tell: Callable[[int, str], None]
) -> Iterator[Ended]:
    try:
        import ray
    except ImportError:
        raise UserError("--ray needs Ray. Install colorfast with its extra: pip install '.[ray]'.") from None
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"On Ray the device cannot be {device!r}, as Ray assigns the GPUs. Use auto, cpu or cuda.")
    check("threads", threads, Positive)
    if is_ours := not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise UserError(f"Cannot reach Ray at {address} ({error}). Start it with `ray start --head`.") from None
    try:
        uses_gpu = device == "cuda" or (device == "auto" and ray.cluster_resources().get("GPU", 0) > 0)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU", 0) >= threads and node.get("GPU", 0) >= uses_gpu]
        if not nodes:
            raise UserError(
                f"No node at {address} has {threads} cores{' and a GPU' if uses_gpu else ''}, so no run could start. "
                "Wait for the workers to join, or lower --threads."
            )
        memory = int(min(RAM_PER_WORKER, *(node["memory"] for node in nodes)))  # so that every node can take a run
        task: Any = ray.remote(num_cpus=threads, num_gpus=int(uses_gpu), memory=memory, max_retries=_RETRIES)(_attempt)
        numbers = {task.remote(job, "cuda" if uses_gpu else "cpu", threads): number for number, job in enumerate(jobs)}
        while numbers:
            [done], _ = ray.wait(list(numbers))
            number = numbers.pop(done)
            try:
                result: Any = ray.get(done)
            except ray.exceptions.RayError as error:
                result = (Ended(number, None, f"Ray could not finish it: {error}"), [])
            ended, notices = result
            for line in notices:
                tell(number, line)
            yield ended._replace(number=number)
    finally:
        if is_ours:
            ray.shutdown()


def _attempt(job: Job, device: str, threads: int) -> tuple[Ended, list[str]]:
    """Ray uses a process for one task after another, so the run gets a fork of it."""
    notices: list[str] = []
    module_digests(HARNESS)
    try:
        with Workers(1, []) as workers:
            [ended] = workers.run([job], [device], threads, False, lambda _, line: notices.append(line))
    except Interrupted as stop:
        os._exit(128 + stop.args[0])  # with the run saved; Ray repeats a task only if its process has gone
    return ended, notices
