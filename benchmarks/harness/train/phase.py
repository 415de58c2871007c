"""One phase of training, with its tests, its progress bar and its checkpoints."""

import shutil
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.core import BasePlugin
from torch import Tensor, nn

from colorfast.benchmarks.harness.identity.inputs import InputLog, StaleFile
from colorfast.benchmarks.harness.train.access import STORED, AccessLog
from colorfast.benchmarks.harness.train.budget import TRIAL_MEMORIES, ByteMeter, CostSettings, billed, fitting_memory
from colorfast.benchmarks.harness.train.checkpoint import CannotResume, Checkpointer
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings, Evaluator
from colorfast.benchmarks.harness.train.forecast import Forecast, check_resources
from colorfast.benchmarks.harness.train.interruption import Interruption
from colorfast.benchmarks.harness.train.kept import Kept, bytes_in, measure_kept
from colorfast.benchmarks.harness.train.monitor import Monitor
from colorfast.benchmarks.harness.train.recorder import Recorder
from colorfast.benchmarks.harness.train.snapshot import clone
from colorfast.benchmarks.harness.train.testing import Tester
from colorfast.benchmarks.harness.train.user_state import UserState, global_hooks_restored
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.reports.record import CHECKPOINT, CONFIG, LOCK, PROGRESS, START, TENSORBOARD, WANDB
from colorfast.runtime import for_small_products, private_randomness, seed_globals
from colorfast.storage import exists
from colorfast.strategies.core.recipe import TrainerSettings
from colorfast.strategies.core.trainer import Trainer

_SMALL_STEP = 3_000_000  # weights times examples


class Learner(NamedTuple):
    """What is trained. `optimizer_state` is what a first phase left, for each parameter."""

    model: nn.Module
    plugins: Sequence[BasePlugin] = ()
    optimizer_state: Mapping[Tensor, Any] = {}
    model_bytes: int | None = None  # before a strategy adapted the model. Any growth is billed to the strategy


class Trained(NamedTuple):
    trainer: Trainer
    evaluator: Evaluator
    cost: dict[str, Any]
    privileges: list[str]  # those that its reading and keeping of examples showed
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Phase:
    """Training on the `experiences` of `data`. Any first phase is over."""

    data: ScenarioData
    settings: TrainerSettings
    evaluation: EvaluationSettings
    seed: int
    device: torch.device
    folder: Path  # holds its checkpoint
    label: str
    costs: CostSettings = field(default_factory=CostSettings)
    progress: bool = False
    tell: Callable[[str], None] = lambda line: None
    recorder: Recorder = field(default_factory=Recorder)
    user_state: UserState = field(default_factory=lambda: UserState([], [], InputLog([], {})))

    def train(self, learner: Learner) -> Trained:
        """From the folder's checkpoint if that is sure to give the same result, and otherwise from the beginning."""
        notes = []
        if exists(self.folder / CHECKPOINT):
            spare_learner, spare_values = clone((learner, self.user_state.values()), self.user_state.definitions)
            try:
                return self._attempt(learner, [], resuming=True)
            except CannotResume as error:
                reason = error.args[0]
            except StaleFile as error:
                reason = f"it reads {error.args[0]}, which it wrote again after its checkpoint"
            notes.append(f"{self.label} was stopped, and started again from the beginning, because {reason}.")
            self.tell(notes[0])
            self.recorder.start_again(self.label)
            learner = spare_learner
            self.user_state.begin_again(spare_values)
            self.user_state.inputs.stale.clear()
        self._empty_folder()
        return self._attempt(learner, notes, resuming=False)

    def copy_of(self, learner: Learner) -> Learner:
        return clone(learner, self.user_state.definitions)

    def fit_memory(self, learner: Learner) -> int:
        """The largest `memory` within the budget. Copies of the strategy show its needs on two short experiences."""
        size = max(self.settings.batch_size, *TRIAL_MEMORIES)
        stream = [rows for rows in np.split(joined(self.data.experiences)[: 2 * size], [size]) if len(rows)]
        first = self.data.first_phase
        data = replace(self.data, experiences=stream, test_sets={"none": stream[0][:0]})
        data = replace(data, first_phase=first and first._replace(rows=first.rows[:size]))
        sizes = []
        for memory in TRIAL_MEMORIES:
            with (
                TemporaryDirectory() as folder,
                private_randomness(self.device),
                self.user_state.copy_of(learner, {}) as copy,
                global_hooks_restored(),
            ):
                set_memory(copy, memory)
                trial = replace(self, data=data, folder=Path(folder), costs=CostSettings(count_flops="none"))
                sizes.append(trial._bytes_after_training(copy))
        return min(fitting_memory(sizes, self.costs, data.examples.bytes_each), len(joined(self.data.train_stream)))

    def _bytes_after_training(self, learner: Learner) -> int:
        access, shared, kept = self._set_up(learner)
        seed_globals(self.seed, "trial", self.device)
        access.trainer.train(shared["stream"])
        return billed(kept(), access).bytes

    def _set_up(self, learner: Learner) -> tuple[AccessLog, dict[Hashable, Any], Callable[[], Kept]]:
        """The trainer behind its log, the objects that are no part of its state, and a measure of what it keeps."""
        model_bytes = min(bytes_in(learner.model), learner.model_bytes or sys.maxsize)
        access = AccessLog(self.data)
        trainer = access.trainer = self._make_trainer(learner, access)
        benchmark = access.data.benchmark
        shared: dict[Hashable, Any] = {"benchmark": benchmark, "stream": list(benchmark.train_stream)}
        shared |= {"examples": trainer.examples, "inputs": access.examples.inputs, "shuffle": trainer.shuffle}
        shared |= {("experience", index): experience for index, experience in enumerate(shared["stream"])}
        shared |= {"train_stream": benchmark.train_stream, "observers": trainer.observers}
        own_attributes = set(vars(trainer))

        def kept() -> Kept:
            added = [value for name, value in vars(trainer).items() if name not in own_attributes]
            return measure_kept(trainer, [*added, *self.user_state.split()[0].values()], shared.values(), model_bytes)

        return access, shared, kept

    def _attempt(self, learner: Learner, notes: list[str], *, resuming: bool) -> Trained:
        access, shared, kept = self._set_up(learner)
        trainer = access.trainer
        tester = Tester(trainer, self.data.examples, self.user_state, shared)
        evaluator = Evaluator(self.data, self.evaluation, tester, interruption := Interruption())
        monitor = Monitor(self.label, evaluator, self.recorder, self.progress)
        meter = ByteMeter(evaluator, access, kept, self.costs)
        others = {"access": access, "monitor": monitor, "meter": meter}
        checkpointer = Checkpointer(self.folder / CHECKPOINT, evaluator, others, self.user_state, shared, self.tell)
        checkpointer.notes += notes
        check_resources(evaluator, self.folder)
        trainer.observers += [
            evaluator,
            meter,
            monitor,
            *([Forecast(evaluator)] if self.progress else []),
            checkpointer,
        ]

        seed_globals(self.seed, self.label.lower(), self.device)
        is_small = sum(weight.numel() for weight in trainer.model.parameters()) * self.settings.batch_size < _SMALL_STEP
        arithmetic = for_small_products() if is_small else nullcontext()
        with arithmetic, global_hooks_restored(), interruption, closing(monitor), closing(checkpointer):
            if resuming:
                checkpointer.resume()
                self.tell(f"Resuming after {trainer.examples_trained:,} examples.")
                monitor.training_began()
                evaluator.test_pending_points()
                monitor.collect()
                interruption.stop_if_asked()
            try:
                trainer.train(shared["stream"])
            except Exception as error:
                if checkpointer.is_confirming:
                    raise CannotResume(
                        f"a step after its checkpoint failed ({type(error).__name__}: {error})"
                    ) from None
                raise
            checkpointer.training_ended()
            trainer.check_losses()
            meter.measure()
            evaluator.test_final_model()
            monitor.collect(is_last=True)
        interruption.stop_if_asked()

        flops = trainer.flops.total + trainer.examples_trained * self.data.examples.flops_each
        cost = {
            "train_examples": trainer.examples_trained,
            "train_seconds": checkpointer.seconds - evaluator.seconds - trainer.effects.seconds,
            "eval_examples": evaluator.examples_tested,
            "eval_seconds": evaluator.seconds,
            "train_flops": flops if trainer.flops.is_on else None,
            "memory_bytes": meter.most_bytes,
            "stored_examples": meter.most_rows,
            "peak_ram_bytes": checkpointer.peak_ram_bytes,
        }
        privileges = access.privileges | ({STORED} if meter.most_rows or meter.has_inputs else set())
        return Trained(trainer, evaluator, cost, sorted(privileges), checkpointer.notes)

    def _make_trainer(self, learner: Learner, access: AccessLog) -> Trainer:
        trainer = Trainer(
            model=learner.model,
            examples=access.examples,
            shuffle=self.data.shuffle,
            settings=self.settings,
            plugins=learner.plugins,
            seed=self.seed,
            device=self.device,
            first_phase_rows=self.data.first_phase.rows.copy() if self.data.first_phase else None,
            folder=self.folder,
            count_flops=self.costs.count_flops,
        )
        if earlier := learner.optimizer_state:
            parameters = enumerate(learner.model.parameters())
            state = {index: earlier[parameter] for index, parameter in parameters if parameter in earlier}
            trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})
        return trainer

    def _empty_folder(self) -> None:
        """What an earlier attempt wrote there must not reach this one."""
        for path in self.folder.iterdir():
            if path.name in (LOCK, START, CONFIG, PROGRESS, TENSORBOARD, WANDB):
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def set_memory(learner: Learner, memory: int) -> None:
    for plugin in learner.plugins:
        if type(getattr(plugin, "memory", None)) is int:
            plugin.memory = memory
