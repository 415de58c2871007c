"""Where a run's values go as they come: its folder, and TensorBoard and Weights & Biases if they are asked for.

Each process writes all of the run's values from the first, so that no step is there twice after resuming.
"""

import csv
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from colorfast.errors import UserError
from colorfast.reports.record import PROGRESS, TENSORBOARD, WANDB
from colorfast.runtime import private_randomness
from colorfast.storage import exists

STREAM_PHASE = "Training"


class Trackers(NamedTuple):
    tensorboard: bool = False
    wandb: str | None = None  # the project


NO_TRACKERS = Trackers()


class Value(NamedTuple):
    phase: str
    position: int
    name: str
    value: float

    @property
    def tag(self) -> str:
        return self.name if self.phase == STREAM_PHASE else f"{self.phase.lower()}/{self.name}"


type Write = Callable[[Sequence[Value]], None]


class Recorder(ExitStack):
    """It writes inside a `with`. Outside one, as without a folder, it only collects."""

    def __init__(self, folder: Path = Path(), trackers: Trackers = NO_TRACKERS, header: Mapping[str, Any] = {}) -> None:
        super().__init__()
        self.folder, self.trackers, self.header = folder, trackers, header
        self.values: list[Value] = []
        self._writers: list[Write] = []

    def __enter__(self) -> Recorder:
        with private_randomness(), ExitStack() as opening:
            writers = [_to_table(self.folder / PROGRESS)]
            if self.trackers.tensorboard:
                writers.append(_to_tensorboard(self.folder / TENSORBOARD))
            if self.trackers.wandb:
                writers.append(_to_wandb(self.folder, self.trackers.wandb, self.header))
            self._writers = [opening.enter_context(writer) for writer in writers]
            self.push(opening.pop_all())
        return self

    def add(self, values: Sequence[Value]) -> None:
        self.values += values
        with private_randomness():
            for write in self._writers:
                write(values)

    def start_again(self, phase: str) -> None:
        """Forget the values of a phase that could not be resumed."""
        kept, self.values = [value for value in self.values if value.phase != phase], []
        if self._writers:
            self.close()
            (self.folder / WANDB / "id").unlink(missing_ok=True)  # its server cannot forget, so that run is left
            self.__enter__()
        self.add(kept)


@contextmanager
def _to_table(path: Path) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(Value._fields)

        def write(values: Sequence[Value]) -> None:
            table.writerows(values)
            file.flush()

        yield write


@contextmanager
def _to_tensorboard(folder: Path) -> Iterator[Write]:
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder, ignore_errors=True)
    with SummaryWriter(str(folder), purge_step=0) as board:  # an open TensorBoard drops what it has read

        def write(values: Sequence[Value]) -> None:
            for value in values:
                board.add_scalar(value.tag, value.value, value.position)
            board.flush()

        yield write


@contextmanager
def _to_wandb(folder: Path, project: str, header: Mapping[str, Any]) -> Iterator[Write]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # only the run's values were asked to be sent
    import wandb

    id_file = folder / WANDB / "id"
    id_file.parent.mkdir(exist_ok=True)
    if not exists(id_file):
        id_file.write_text(uuid.uuid4().hex[:16])
    for earlier in id_file.parent.glob("offline-run-*"):  # an offline run cannot be resumed, so it is replaced
        shutil.rmtree(earlier)
    titles = {name: header[name] for name in ("scenario", "strategy", "model")}
    try:
        run = wandb.init(
            project=project,
            id=id_file.read_text(),
            resume="allow",
            reinit="create_new",
            dir=folder,
            name=folder.name,
            group=" ".join(titles.values()),
            config={**header["settings"], **titles, "seed": header["seed"]},
            settings=wandb.Settings(console="off", quiet=True, save_code=False, disable_git=True),
        )
    except wandb.Error as error:
        raise UserError(
            f"Weights & Biases could not start ({error}). Check the project's name and run `wandb login`, or set "
            "WANDB_MODE=offline."
        ) from None
    with run:
        run.define_metric("*", step_metric="examples")
        known, count = run.step, 0  # its step counts values, and a resumed run's server has the first of them

        def write(values: Sequence[Value]) -> None:
            nonlocal count
            for step, value in enumerate(values, count):
                if step >= known:
                    run.log({"examples": value.position, value.tag: value.value}, step=step, commit=True)
            count += len(values)

        yield write
