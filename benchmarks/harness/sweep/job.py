"""One run, packed for another process or machine, with the source of the user's strategy."""

import os
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from tqdm import tqdm

from colorfast import runtime
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.run import run_plan
from colorfast.errors import Interrupted, UserError
from colorfast.progress import quieten_libraries
from colorfast.storage import home


def attempt(plan: Plan, device: str, out: Path, progress: bool) -> Path | str:
    """The finished run's folder, or what went wrong."""
    try:
        return run_plan(plan, runtime.choose_device(device), out, progress=progress, wait=True).folder
    except UserError as error:
        return str(error)
    except Exception, SystemExit:
        return traceback.format_exc().strip()


@dataclass(frozen=True)
class Sources(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # a fault of the stubs
    """Imports modules from their text as the sweep began, so a file need not be shared, and may be edited."""

    paths: Mapping[str, str]  # by module
    texts: Mapping[str, bytes]  # by path

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in self.paths else None

    def get_filename(self, name: str) -> str:
        return self.paths[name]

    def get_data(self, path: str) -> bytes:
        return self.texts[path]


class Job:
    def __init__(self, plan: Plan, out: Path) -> None:
        paths = {module.__name__: str(module.__file__) for module in plan.strategy.portable_modules}
        self.sources = Sources(paths, {path: Path(path).read_bytes() for path in paths.values()})
        self.out, self.home, self.folder = out, home().resolve(), Path.cwd()
        try:
            self.plan = cloudpickle.dumps(plan)  # which takes a notebook's class with it
        except Exception as error:  # each kind of object refuses in its own way
            raise UserError(
                f"The class {plan.strategy.name} cannot be sent to another process ({error}). "
                "Move it to a file, or use one worker."
            ) from None

    def attempt(self, device: str, threads: int) -> Path | str:
        os.environ["COLORFAST_HOME"] = str(self.home)
        quieten_libraries()
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker would leak
        torch.set_num_threads(threads)
        with suppress(OSError):
            os.chdir(self.folder)  # for settings that are relative paths
        sys.meta_path.insert(0, self.sources)
        try:
            plan: Plan = cloudpickle.loads(self.plan)
            if plan.strategy.differs_from_its_files():
                return "The strategy's file has changed since it was imported. Import it again, or name it as file.py."
            return attempt(plan, device, self.out, progress=False)
        except Interrupted as stop:
            os._exit(128 + stop.args[0])  # with the run saved; Ray repeats a task only if its process has gone
        except Exception:  # in importing the user's file
            return traceback.format_exc().strip()
        finally:
            sys.meta_path.remove(self.sources)
            for name in self.sources.paths:
                sys.modules.pop(name, None)
