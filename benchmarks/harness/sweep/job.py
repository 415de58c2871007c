"""One run, packed for another process or machine, with the source of the user's files."""

import os
import pickle
import traceback
from annotationlib import ForwardRef
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import cloudpickle

from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.experiment import Experiment, importing
from colorfast.benchmarks.harness.plan.plan import Plan, plan_for
from colorfast.benchmarks.harness.run.run import run_plan
from colorfast.benchmarks.harness.train.packed_model import settle_annotations
from colorfast.benchmarks.harness.train.recorder import Trackers
from colorfast.errors import UserError
from colorfast.hardware import choose_device
from colorfast.home import home


class PackedExperiment:
    """`inherited` are the objects that the other process has already, because it was forked from this one."""

    def __init__(self, experiment: Experiment, inherited: Sequence[Any]) -> None:
        modules = experiment.modules
        self.sources, self.paths, self.folders = modules.sources, modules.paths, modules.folders
        self.keep_imported = modules.keep_imported
        if not inherited:
            settle_annotations(definition for code in experiment.codes for definition in code.definitions)
        try:
            with modules.active():
                _Pickler(file := BytesIO(), inherited).dump(experiment.located_choices)
        except Exception as error:  # each kind of object refuses in its own way
            raise UserError(
                f"{', '.join(part.name for part in experiment.parts)} cannot be sent to another process ({error}). "
                "Move your classes to a file, and name them as file.py:Name."
            ) from None
        self.choices = file.getvalue()

    def unpack(self, inherited: Sequence[Any]) -> Experiment:
        """The user's files are imported from their text as the sweep began, so they may be edited meanwhile."""
        modules = UserModules(self.sources, self.paths, keep_imported=self.keep_imported)
        modules.folders = list(self.folders)
        with importing(modules):
            choices = _Unpickler(BytesIO(self.choices), inherited).load()
        return Experiment(choices, modules)


class Job:
    def __init__(self, plan: Plan, experiment: PackedExperiment, out: Path, trackers: Trackers) -> None:
        self.experiment, self.trackers = experiment, trackers
        self.data, self.seed, self.key = plan.data, plan.seed, plan.key
        self.given = {name: plan.settings[name] for name in plan.given}
        self.out, self.home, self.current_folder = out, home().resolve(), Path.cwd()

    def attempt(
        self, inherited: Sequence[Any], device: str, progress: bool, send: Callable[[str, Any], None]
    ) -> Path | str:
        """The finished run's folder, or what went wrong."""
        os.environ["COLORFAST_HOME"] = str(self.home)
        with suppress(OSError):
            os.chdir(self.current_folder)  # for settings that are relative paths
        try:
            plan = replace(plan_for(self.experiment.unpack(inherited), self.data, self.given), seed=self.seed)
            if plan.key != self.key:
                return (
                    "Its code, or a file that it reads, is not the same in the worker as when the sweep began. "
                    "Repeat the command. On a cluster, install the same versions on every node."
                )
            return run_plan(
                plan,
                choose_device(device),
                self.out,
                progress=progress,
                trackers=self.trackers,
                wait=True,
                tell=lambda line: send("notice", line),
                on_start=lambda folder: send("started", folder),
            ).folder
        except UserError as error:
            return str(error)
        except Exception, SystemExit:
            return traceback.format_exc().strip()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: BytesIO, inherited: Sequence[Any]) -> None:
        super().__init__(file)
        self._numbers = {id(item): number for number, item in enumerate(inherited)}

    def persistent_id(self, item: Any) -> int | None:
        return self._numbers.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, ForwardRef):  # a name for type checkers only. It holds its whole namespace
            return ForwardRef, (item.__forward_arg__,)
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BytesIO, inherited: Sequence[Any]) -> None:
        super().__init__(file)
        self._inherited = inherited

    def persistent_load(self, number: int) -> Any:
        return self._inherited[number]
