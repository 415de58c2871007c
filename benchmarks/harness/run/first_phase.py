"""The first phase: plain training, done once and then shared by every strategy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from colorfast import runtime
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.train.checkpoint import read_tensors, write_tensors
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import train
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.reports import record
from colorfast.reports.metrics import FIRST_PHASE
from colorfast.settings import build
from colorfast.storage import home
from colorfast.strategies import Naive, TrainerSettings


def load_first_phase(
    plan: Plan, scenario: Scenario, model: nn.Module, device: torch.device, say: Callable[[str], None], progress: bool
) -> dict[str, Any]:
    """Give the untrained `model` the weights that end the first phase, which is trained unless it is stored.

    Returns Adam's `moments`, the validation `counts` of each epoch, and a `summary` for the run's record.
    """
    assert scenario.first_phase
    rows, validation, fingerprint = scenario.first_phase
    folder = home() / "first-phases" / plan.first_phase_name(fingerprint)
    finished, checkpoint = folder / "finished.pt", folder / record.CHECKPOINT
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process, which is training the same first phase in {folder}.")
        held = lock.acquire()
    with held:
        if finished.exists():
            say(f"Reusing the first phase in {folder}.")
        else:
            say(
                f"{'Resuming' if checkpoint.exists() else 'Starting'} the first phase, which all strategies will share."
            )
            settings = build(TrainerSettings, plan.settings)
            trainer, evaluator, cost, _ = train(
                replace(scenario, first_phase=None, experiences=[rows], test_sets={"validation": validation}),
                model,
                [Naive()],
                settings=settings,
                evaluation=replace(
                    build(EvaluationSettings, plan.settings),
                    eval_points=settings.epochs,
                    curve_examples=len(validation) or 1,
                ),
                seed=plan.seed,
                device=device,
                checkpoint=checkpoint,
                label="First phase",
                progress=progress,
            )
            counts = evaluator.counts_table().query("occasion == 'curve'").assign(occasion=FIRST_PHASE)
            state = {
                "model": model.state_dict(),
                "moments": trainer.optimizer.state_dict()["state"],
                "counts": counts.to_dict("list"),
                "summary": {"name": folder.name, "cost": cost} | runtime.environment(device),
            }
            write_tensors(finished, state)
            checkpoint.unlink(missing_ok=True)
    # From the file in either case, so that a run does not depend on which process trained its first phase.
    state = read_tensors(finished)
    model.to(device).load_state_dict(state.pop("model"))
    parameters = list(model.parameters())
    state["moments"] = {parameters[index]: own for index, own in state["moments"].items()}
    return state
