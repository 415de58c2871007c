"""Saving a run between two steps, and going on from there.

A checkpoint of the user's code also records the two steps that follow it. A resumed run takes those steps again, and
goes on only if they give the same weights. That catches state which no snapshot can see.
"""

import platform
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from colorfast.benchmarks.harness.train import snapshot
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.signed_file import SignedWriter, read_signed
from colorfast.benchmarks.harness.train.user_state import UserState
from colorfast.code_digest import text_digest
from colorfast.runtime import RandomState, peak_ram_bytes
from colorfast.strategies.core.loop import Observer

SECONDS_BETWEEN_SAVES = 120.0
_MOST_TIME_SAVING = 0.015  # on a slow disk, saves come less often
_WITNESSED_STEPS = 2
_ROUGH_TOLERANCE = 1e-3


class CannotResume(BaseException):
    """Its argument completes "Starting again from the beginning, because ...". No `except Exception` may swallow it."""


class Witness(NamedTuple):
    """What a step led to."""

    exact: str
    rough: list[float]  # for comparing on hardware that rounds differently


@dataclass
class Summary:
    device_type: str
    hardware: str
    initial_variables: str
    inputs: dict[str, str]
    written_files: dict[Path, tuple[int, int] | None]
    witnesses: list[Witness] = field(default_factory=list)
    why_not_resumable: str | None = None


class Checkpointer(Observer):
    """Goes after the evaluator, so that it saves a step's tests with the step."""

    def __init__(
        self,
        path: Path,
        evaluator: Evaluator,
        others: Mapping[str, Any],
        user_state: UserState,
        shared: snapshot.Shared,
        tell: Callable[[str], None],
    ) -> None:
        """Each of `others` has a `state_dict` to be saved."""
        self.path = path
        self.trainer = evaluator.trainer
        self.evaluator = evaluator
        self.stateful = {"evaluator": evaluator, **others}
        self.user_state = user_state
        self.shared = {**shared, **user_state.definitions, "trainer": self.trainer}
        self.tell = tell
        self.notes: list[str] = []
        is_ours = all(type(plugin).__module__.startswith("colorfast.") for plugin in self.trainer.strategies)
        self._witnessed_steps = 0 if is_ours and not user_state.definitions else _WITNESSED_STEPS
        self._unfinished: tuple[SignedWriter, Summary] | None = None
        self._expected: list[Witness] = []
        self._is_exact = True
        self._has_good_checkpoint = False
        self._has_warned = False
        self._earlier_seconds = 0.0
        self._earlier_peak_ram = 0
        self._saving_seconds = 0.0  # of the last save
        self._since = perf_counter()

    @property
    def seconds(self) -> float:
        """Time spent training and evaluating, over all attempts, without the time spent saving."""
        return self._earlier_seconds + perf_counter() - self._since

    @property
    def peak_ram_bytes(self) -> int:
        return max(self._earlier_peak_ram, peak_ram_bytes())

    @property
    def is_confirming(self) -> bool:
        return bool(self._expected)

    def step_ended(self) -> None:
        self._witness(is_last=False)
        interruption = self.evaluator.interruption
        interval = max(SECONDS_BETWEEN_SAVES, self._saving_seconds / _MOST_TIME_SAVING if SECONDS_BETWEEN_SAVES else 0)
        if self.evaluator.place >= self.evaluator.total:
            interval /= 10  # the final tests are long, and a signal drops them
        is_due = interruption.number or perf_counter() - self._since >= interval
        if is_due and not self._unfinished and not self._expected:
            self.save()
        if not self._unfinished:
            interruption.stop_if_asked()

    def training_ended(self) -> None:
        self._witness(is_last=True)
        self.evaluator.interruption.stop_if_asked()

    def close(self) -> None:
        if self._unfinished:
            self._unfinished[0].discard()

    def save(self) -> None:
        self.trainer.check_losses()
        self._earlier_seconds, started = self.seconds, perf_counter()
        inputs = self.user_state.inputs
        summary = Summary(
            device_type=self.trainer.device.type,
            hardware=_hardware(self.trainer.device),
            initial_variables=self.user_state.initial_digest,
            inputs=dict(inputs.digests),
            written_files={path: _stamp(path) for path in inputs.written},
            why_not_resumable=self.user_state.why_not_resumable(),
        )
        if not summary.why_not_resumable:
            summary.why_not_resumable = self._write_state(summary)
        if summary.why_not_resumable:
            self._give_up(summary)
        elif not self._witnessed_steps:
            self._finish()
        self._since = perf_counter()
        self._saving_seconds = self._since - started

    def resume(self) -> None:
        """Give the trainer, the evaluator and the user's variables the state that was saved."""
        if not (content := read_signed(self.path)):
            raise CannotResume("its checkpoint is damaged, or was signed by another user or COLORFAST_HOME")
        body, summary = content
        trainer, inputs = self.trainer, self.user_state.inputs
        if summary.why_not_resumable:
            raise CannotResume(summary.why_not_resumable)
        if changed := inputs.changed(summary.inputs):
            raise CannotResume(f"{changed[0]} has changed")
        if summary.device_type != trainer.device.type:
            raise CannotResume(f"it began on {summary.device_type}, which draws other random numbers")
        if summary.initial_variables != self.user_state.initial_digest:
            raise CannotResume("the variables of your code began with other values this time")
        try:
            plugins = {("strategy", number): plugin for number, plugin in enumerate(trainer.strategies)}
            self._restore(snapshot.load(body, self.shared | self.user_state.split()[1] | plugins))
        except Exception as error:  # the user's own classes take part
            raise CannotResume(f"its state could not be loaded ({type(error).__name__}: {error})") from None
        stale = {path for path, stamp in summary.written_files.items() if _stamp(path) != stamp}
        inputs.resume(summary.inputs, set(summary.written_files), stale)

        hardware = _hardware(trainer.device)
        if hardware != summary.hardware:
            self.notes.append(
                f"It began on {summary.hardware} and was resumed on {hardware}, so its rounding is mixed."
            )
            self.tell(self.notes[-1])
        self._is_exact = hardware == summary.hardware and trainer.device.type == "cpu"
        self._expected = summary.witnesses
        self._has_good_checkpoint = True
        self._since = perf_counter()

    def _write_state(self, summary: Summary) -> str | None:
        """Returns why the state cannot be saved, if it cannot."""
        trainer, reason = self.trainer, None
        variables, unchanged = self.user_state.split()
        state = {
            "trainer": {name: value for name, value in vars(trainer).items() if name != "folder"},
            "variables": variables,
            "harness": {name: part.state_dict() for name, part in self.stateful.items()},
            "random": RandomState.now(trainer.device),
            "next_hook": RemovableHandle.next_id,
            "notes": self.notes,
            "seconds": self._earlier_seconds,
            "peak_ram_bytes": self.peak_ram_bytes,
        }
        # A strategy that holds something unsavable can offer `state_dict` in place of its attributes.
        offers = {number: plugin for number, plugin in enumerate(trainer.strategies) if hasattr(plugin, "state_dict")}
        for replaced in [{}, offers] if offers else [{}]:
            state["state_dicts"] = {number: plugin.state_dict() for number, plugin in replaced.items()}
            plugins: dict[Hashable, Any] = {("strategy", number): plugin for number, plugin in replaced.items()}
            writer = SignedWriter(self.path)
            self._unfinished = (writer, summary)
            try:
                snapshot.dump(state, writer, self.shared | unchanged | plugins)
                return None
            except OSError:
                raise
            except Exception as error:  # each kind of object refuses in its own way
                self._unfinished = None
                writer.discard()
                reason = f"its state cannot be saved ({error})"
        return reason

    def _restore(self, state: dict[str, Any]) -> None:
        trainer = self.trainer
        trainer.__dict__.update(state["trainer"])
        RemovableHandle.next_id = max(RemovableHandle.next_id, state["next_hook"])
        self.user_state.assign(state["variables"])
        for number, state_dict in state["state_dicts"].items():
            trainer.strategies[number].before_training(trainer)
            trainer.strategies[number].load_state_dict(state_dict)
        for name, part in self.stateful.items():
            part.load_state_dict(state["harness"][name])
        state["random"].restore(trainer.device)
        self.notes, self._earlier_seconds = state["notes"], state["seconds"]
        self._earlier_peak_ram = state["peak_ram_bytes"]

    def _witness(self, *, is_last: bool) -> None:
        if self._expected:
            expected, found = self._expected.pop(0), self._witness_now()
            is_close = np.allclose(found.rough, expected.rough, rtol=_ROUGH_TOLERANCE, equal_nan=True)
            if not (found.exact == expected.exact if self._is_exact else is_close):
                raise CannotResume(
                    "a step after its checkpoint gave another result this time. Your code keeps state that a "
                    "checkpoint cannot see, or draws random numbers that the run has not seeded"
                )
        elif self._unfinished:
            witnesses = self._unfinished[1].witnesses
            witnesses.append(self._witness_now())
            if is_last or len(witnesses) == self._witnessed_steps:
                self._finish()
                self.evaluator.interruption.stop_if_asked()

    @torch.no_grad()
    def _witness_now(self) -> Witness:
        trainer = self.trainer
        weights = [parameter.to_dense() for parameter in trainer.model.parameters()]
        gradients = [
            parameter.grad.to_dense() for parameter in trainer.model.parameters() if parameter.grad is not None
        ]
        tensors = [trainer.loss, *weights, *gradients, *trainer.model.buffers()]
        sums = [tensor.cpu().sum(dtype=torch.float64).item() for tensor in tensors]
        draws = RandomState.now(trainer.device).comparable()
        rates = [float(group["lr"]) for group in trainer.optimizer.param_groups]
        norms = [torch.nn.utils.get_total_norm(group).item() for group in (weights, gradients)]
        return Witness(text_digest(repr((sums, rates, draws, trainer.position))), [sums[0], sum(rates), *norms])

    def _finish(self) -> None:
        assert self._unfinished
        (writer, summary), self._unfinished = self._unfinished, None
        started = perf_counter()
        summary.inputs |= self.user_state.inputs.digests
        writer.finish(summary)
        self._has_good_checkpoint = True
        self._since += perf_counter() - started

    def _give_up(self, summary: Summary) -> None:
        """Keep an earlier checkpoint that works. Otherwise record the reason, for the attempt that starts again."""
        if not self._has_good_checkpoint:
            SignedWriter(self.path).finish(summary)
        if not self._has_warned:
            fallback = "its last checkpoint" if self._has_good_checkpoint else "the beginning"
            self.tell(f"If this run is stopped, it will start from {fallback}, because {summary.why_not_resumable}.")
            self._has_warned = True


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    return f"{torch.get_num_threads()} {platform.machine()} threads with {torch.backends.cpu.get_cpu_capability()}"


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns
