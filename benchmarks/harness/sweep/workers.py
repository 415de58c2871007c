"""Processes that give each run a clean interpreter, without importing the libraries again.

A worker is forked before any of the user's files is imported, and does nothing but fork once more for each run.
CUDA, once started, does not survive a fork, and macOS and Windows have no safe one. Then each run gets a new process.
"""

import atexit
import gc
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import loky
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from colorfast.benchmarks.harness.sweep.job import Job
from colorfast.benchmarks.harness.train.interruption import STOP_SIGNALS, Interruption
from colorfast.errors import Interrupted
from colorfast.process import exit_at_once
from colorfast.progress import quieten_libraries
from colorfast.reports import record

RAM_PER_WORKER = 5 * 2**30  # ER with ResNet-34 at 224 px peaks at 4.3 GB, with mapped files
KILLED = "Its process was killed, perhaps for lack of memory. Repeat the command, with fewer --workers."


class Ended(NamedTuple):
    number: int  # of its job
    folder: Path | None  # None if it failed before it had a record
    error: str | None


def can_fork() -> bool:
    if sys.platform != "linux" or not torch.cuda.device_count():
        return sys.platform == "linux"
    # Even asking whether CUDA is available starts it, and only a child can tell that this has happened.
    if process_id := _fork():
        return os.waitpid(process_id, 0)[1] == 0
    os._exit(torch.cuda._is_in_bad_fork())


class Workers:
    """`inherited` are the classes and objects that the user gave, which a forked worker has without pickling."""

    def __init__(self, count: int, inherited: Sequence[Any]) -> None:
        forks = can_fork()
        self.inherited = inherited if forks else []
        self._forked: list[tuple[Connection, int]] = []  # each one's connection and process id
        # A thread's OpenMP workers do not survive a fork, and the child would wait for them. This thread has none.
        with ThreadPoolExecutor(1) as new_thread:
            for _ in range(count if forks else 0):
                new_thread.submit(self._fork_worker).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for connection, _ in self._forked:
            with suppress(OSError):
                connection.send(None)
            connection.close()
        for _, process_id in self._forked:
            with suppress(ChildProcessError):
                os.waitpid(process_id, 0)

    def run(
        self,
        jobs: Sequence[Job],
        devices: Sequence[str],
        threads: int,
        progress: bool,
        tell: Callable[[int, str], None],
    ) -> Iterator[Ended]:
        """Each job as it ends. There is one device for each run at once."""
        waiting, free = deque(enumerate(jobs)), list(range(len(devices)))
        running: dict[Connection, _Attempt] = {}
        with Interruption() as interruption:
            try:
                while running or (waiting and free):
                    while waiting and free:
                        (number, job), slot = waiting.popleft(), free.pop(0)
                        connection = self._start(slot, (job, devices[slot], threads, progress))
                        running[connection] = _Attempt(number, slot)
                    with interruption.at_once():
                        ready: list[Any] = wait(list(running))
                    for connection in ready:
                        attempt = running[connection]
                        attempt.receive(connection, tell)
                        if attempt.has_ended:
                            del running[connection]
                            interruption.stop_if_asked()
                            if not (self._forked and attempt.is_worker_lost):
                                free.append(attempt.slot)
                            yield attempt.conclude()
                yield from (Ended(number, None, KILLED) for number, _ in waiting)
            finally:
                for connection, attempt in running.items():
                    attempt.ask_to_stop(connection, tell)
                for connection, attempt in running.items():
                    while not attempt.has_ended:
                        attempt.receive(connection, tell)

    def _start(self, slot: int, request: tuple[Any, ...]) -> Connection:
        if self._forked:
            connection = self._forked[slot][0]
        else:
            connection, their_end = Pipe()
            # Loky's processes do not import the user's script again, as Python's would.
            loky.backend.get_context("loky").Process(target=_spawned_run, args=(their_end,)).start()
            their_end.close()
        with suppress(OSError):  # a lost worker shows when its answer is read
            connection.send(request)
        return connection

    def _fork_worker(self) -> None:
        connection, their_end = Pipe()
        if process_id := _fork():
            their_end.close()
            self._forked.append((connection, process_id))
            return
        try:
            for other in (connection, *(other for other, _ in self._forked)):
                other.close()
            _serve(their_end, self.inherited)
        finally:
            os._exit(0)


class _Attempt:
    """What a worker has said about one run."""

    def __init__(self, number: int, slot: int) -> None:
        self.number, self.slot = number, slot
        self.said: dict[str, Any] = {}
        self.is_worker_lost = False

    @property
    def has_ended(self) -> bool:
        return self.is_worker_lost or "exited" in self.said

    def receive(self, connection: Connection, tell: Callable[[int, str], None]) -> None:
        try:
            kind, content = connection.recv()
        except EOFError, OSError:
            self.is_worker_lost = True
            return
        self.said[kind] = content
        if kind == "notice":
            tell(self.number, content)

    def ask_to_stop(self, connection: Connection, tell: Callable[[int, str], None]) -> None:
        while "process" not in self.said and not self.has_ended:
            self.receive(connection, tell)
        if not self.has_ended and "answer" not in self.said:
            with suppress(ProcessLookupError):
                os.kill(self.said["process"], signal.SIGTERM)  # it saves its run first

    def conclude(self) -> Ended:
        if "stopped" in self.said:
            raise Interrupted(self.said["stopped"])
        answer, folder = self.said.get("answer", KILLED), self.said.get("started")
        if isinstance(answer, Path):
            return Ended(self.number, answer, None)
        has_record = folder and record.load_header(folder)
        if folder and has_record and "answer" not in self.said:
            record.save_failure(folder, KILLED)
        return Ended(self.number, folder if has_record else None, answer)


def _fork() -> int:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about the libraries' idle threads
        return os.fork()


def _serve(connection: Connection, inherited: Sequence[Any]) -> None:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    atexit._clear()  # those belong to the process that started the sweep
    gc.freeze()  # or each run's collector would touch, and so copy, every page
    limits = None
    while request := connection.recv():
        limits = limits or threadpool_limits(request[2])
        if process_id := _fork():
            connection.send(("exited", os.waitpid(process_id, 0)[1]))
            continue
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_IGN if handler == signal.SIG_IGN else signal.SIG_DFL)
        _run_and_exit(connection, inherited, *request)


def _spawned_run(connection: Connection) -> NoReturn:
    request = connection.recv()
    threadpool_limits(request[2])
    _run_and_exit(connection, [], *request)


def _run_and_exit(
    connection: Connection, inherited: Sequence[Any], job: Job, device: str, threads: int, progress: bool
) -> NoReturn:
    def send(kind: str, content: Any) -> None:
        connection.send((kind, content))

    def end_with_the_sweep() -> None:
        connection.poll(None)  # nothing comes during a run but the end of the pipe
        os._exit(1)

    try:
        threading.Thread(target=end_with_the_sweep, daemon=True).start()
        send("process", os.getpid())
        quieten_libraries()
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leak
        torch.set_num_threads(threads)
        send("answer", job.attempt(inherited, device, progress, send))
    except Interrupted as stop:
        send("stopped", stop.args[0])
    finally:
        exit_at_once(0)
