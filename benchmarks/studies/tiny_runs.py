"""Runs of a second or two, for studies of the harness itself."""

from collections.abc import Callable
from pathlib import Path

from colorfast.benchmarks.data.gqa.world import write_world
from colorfast.benchmarks.harness.plan.experiment import Choices
from colorfast.benchmarks.harness.plan.plan import Plan, make_plan
from colorfast.benchmarks.harness.run.run import run_plan
from colorfast.hardware import choose_device
from colorfast.reports.record import Run

SCENARIO = "gqa-nonstationary"
MODEL = "test_resnet"
SETTINGS = {"objects": 6, "novel_objects": 6, "weights": "random", "batch_size": 4, "lr": 1e-3, "eval_points": 3}
_MAC_SETTINGS = {
    "backbone": MODEL, "weights": "random", "image_size": 32,
    "dim": 8, "steps": 2, "word_dim": 4, "epochs": 2, "finetune_epochs": 2, "batch_size": 32, "eval_points": 2,
}  # fmt: skip

# Replay, with three kinds of state that lie outside its attributes and the trainer's. Each one changes the weights.
_USER_STRATEGY = """
import torch
from colorfast.strategies import ER

class Gated(ER):
    losses = []

    def before_training(self, trainer, **kwargs):
        self.gate = torch.nn.Parameter(torch.ones(trainer.last_layer.out_features, device=trainer.device))
        self.optimizer = torch.optim.Adam([self.gate], 0.01)
        trainer.last_layer.register_forward_hook(self._apply_gate)

    def _apply_gate(self, layer, inputs, output):
        return output * self.gate

    def before_backward(self, trainer, **kwargs):
        Gated.losses.append(trainer.loss.item())
        trainer.loss = trainer.loss * len(Gated.losses) / sum(Gated.losses)

    def after_update(self, trainer, **kwargs):
        self.optimizer.step()
        self.optimizer.zero_grad()
"""


def write_gqa_world(folder: Path) -> Path:
    write_world(folder, train_images=150, val_images=100)
    return folder


def write_user_strategy(folder: Path) -> Path:
    """A strategy file that keeps a class-level list, an optimiser and a forward hook."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "gated.py"
    path.write_text(_USER_STRATEGY)
    return path


def tiny_plan(data: Path, strategy: str, **settings: object) -> Plan:
    return make_plan(Choices(SCENARIO, MODEL, strategy), data, 0, SETTINGS | settings)


def tiny_mac_plan(data: Path, strategy: str) -> Plan:
    return make_plan(Choices("cogent", "smac", strategy), data, 0, _MAC_SETTINGS)


def run_quietly(plan: Plan, out: Path, tell: Callable[[str], None] | None = None, device: str = "cpu") -> Run:
    """Without a report."""
    return run_plan(plan, choose_device(device), out, progress=False, tell=tell)
