"""Saving a run between two steps, and going on from there."""

from collections.abc import Mapping
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import torch
from avalanche.core import SupervisedPlugin

from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.strategy_state import load_strategy_state, strategy_state
from colorfast.errors import UserError
from colorfast.runtime import peak_ram_bytes
from colorfast.storage import atomic_file
from colorfast.strategies.core.trainer import Position, Trainer

SECONDS_BETWEEN_SAVES = 120.0


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can fail in any of the reader's layers
        raise UserError(f"The checkpoint {path} is damaged. Delete it to have its training done again.") from None


def write_tensors(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, content := BytesIO())  # in memory first, as torch hides the cause when a disk is full
    with atomic_file(path) as file:
        file.write(content.getbuffer())


class Checkpointer(SupervisedPlugin):
    """Goes after every other plugin, Avalanche's clock included, so that it sees each step finished."""

    def __init__(self, path: Path, evaluator: Evaluator, modules: Mapping[str, ModuleType]) -> None:
        super().__init__()
        self.path = path
        self.evaluator = evaluator
        self.modules = modules
        self._waiting = read_tensors(path) if path.exists() else None
        self.start = Position(*self._waiting["position"]) if self._waiting else Position()
        self.examples_trained: int = self._waiting["trainer"]["examples_trained"] if self._waiting else 0
        self._earlier_seconds = 0.0
        self._earlier_peak_ram = 0
        self._since = perf_counter()

    @property
    def seconds(self) -> float:
        """Time spent training and evaluating, over all attempts, without the time spent saving."""
        return self._earlier_seconds + perf_counter() - self._since

    @property
    def peak_ram_bytes(self) -> int:
        return max(self._earlier_peak_ram, peak_ram_bytes())

    def before_training(self, trainer: Trainer, **kwargs: Any) -> None:
        trainer.start = self.start
        if self._waiting:
            self._restore(trainer, deepcopy(self._waiting))
        self._since = perf_counter()

    def before_training_epoch(self, trainer: Trainer, **kwargs: Any) -> None:
        # Once more, to undo what the experience's opening hooks have now done a second time.
        if self._waiting and trainer.position.epoch == self.start.epoch:
            self._restore(trainer, self._waiting)
            self._waiting = None
            trainer.position = self.start
            self.evaluator.add_owed_point(trainer)

    def after_training_iteration(self, trainer: Trainer, **kwargs: Any) -> None:
        interruption, waited = self.evaluator.interruption, perf_counter() - self._since
        # The final tests are long, and a signal drops them, so the last step is saved sooner.
        is_last = trainer.examples_trained == self.evaluator.total
        if interruption.number or waited >= SECONDS_BETWEEN_SAVES / (10 if is_last else 1):
            self.save(trainer)
            interruption.stop_if_asked()
        elif trainer.position.experience <= 1 and trainer.position[1:] == (0, 1):
            strategy_state(trainer, self.modules)  # state that cannot be saved should fail now, not hours on

    def save(self, trainer: Trainer) -> None:
        trainer.check_losses()
        self._earlier_seconds = self.seconds
        device = torch.get_device_module(trainer.device)
        state = {
            "position": tuple(trainer.position),
            "trainer": {name: own for name, own in vars(trainer).items() if type(own) in (bool, int, float)},
            "clock": vars(trainer.clock),
            "model": trainer.model.state_dict(),
            "optimizer": trainer.optimizer.state_dict(),
            "learning": [parameter.requires_grad for parameter in trainer.model.parameters()],
            "modes": [module.training for module in trainer.model.modules()],
            "strategy": strategy_state(trainer, self.modules)[0],
            "evaluator": self.evaluator.state_dict(),
            "generators": {"cpu": torch.get_rng_state()},
            "seconds": self._earlier_seconds,
            "peak_ram_bytes": self.peak_ram_bytes,
        }
        if trainer.device.type != "cpu":
            state["generators"][trainer.device.type] = device.get_rng_state(trainer.device)
        write_tensors(self.path, state)
        self._since = perf_counter()

    def _restore(self, trainer: Trainer, state: dict[str, Any]) -> None:
        trainer.__dict__.update(state["trainer"])
        trainer.clock.__dict__.update(state["clock"])
        trainer.model.load_state_dict(state["model"])
        trainer.optimizer.load_state_dict(state["optimizer"])
        for parameter, learns in zip(trainer.model.parameters(), state["learning"], strict=True):
            parameter.requires_grad_(learns)
        for module, mode in zip(trainer.model.modules(), state["modes"], strict=True):
            module.training = mode
        load_strategy_state(trainer, self.modules, state["strategy"])
        self.evaluator.load_state_dict(state["evaluator"])
        torch.set_rng_state(state["generators"].pop("cpu"))
        if (device_state := state["generators"].get(trainer.device.type)) is not None:
            torch.get_device_module(trainer.device).set_rng_state(device_state, trainer.device)
        self._earlier_seconds, self._earlier_peak_ram = state["seconds"], state["peak_ram_bytes"]
        self._since = perf_counter()
