"""The first phase: plain training, done once and then shared by every strategy."""

from dataclasses import asdict, replace
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import nn

from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.folders import cached_folder, folder_name
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Learner
from colorfast.benchmarks.scenarios.metrics import FIRST_PHASE
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.code_digest import text_digest
from colorfast.reports.record import CHECKPOINT
from colorfast.runtime import environment
from colorfast.storage import atomic_file, home
from colorfast.strategies.core.recipe import TrainerSettings

_FINISHED = "finished.pt"


def load_first_phase(context: RunContext, data: ScenarioData, model: nn.Module) -> dict[str, Any]:
    """Give the untrained `model` the weights that end the first phase, which is trained unless it is stored.

    Returns the `optimizer_state`, the validation `counts` of each epoch, and a `summary` for the run's record.
    """
    plan = context.plan
    experiment = plan.experiment
    assert data.first_phase
    identity = [
        experiment.digests_of(__name__, [experiment.scenario_code, experiment.model_code]),
        experiment.model.name,
        plan.compared(experiment.model),
        plan.compared(experiment.scenario, without=experiment.scenario.kind.settings_after_first_phase()),
        asdict(_training_settings(plan)),
        data.first_phase.fingerprint,
        sha256(data.first_phase.rows.tobytes() + data.first_phase.validation.tobytes()).hexdigest(),
        plan.seed,
        sorted(context.inputs.digests.items()),  # what building the model has read
    ]
    name = folder_name([*plan.data.sets[:1], experiment.model.name, f"seed{plan.seed}", text_digest(repr(identity))])
    trainings: list[Path] = []

    def fill(context: RunContext, folder: Path) -> None:
        trainings.append(folder)
        _train(context, data, model, folder)

    folder = cached_folder(context, home() / "first-phases" / name, fill)
    if not trainings:
        context.say(f"Reusing the first phase in {folder}.")
    # From the file in either case, so that a run does not depend on which process trained its first phase.
    state = torch.load(folder / _FINISHED, map_location="cpu", weights_only=True)
    model.to(context.device).load_state_dict(state.pop("model"))
    model.zero_grad()
    parameters = list(model.parameters())
    state["optimizer_state"] = {parameters[index]: moments for index, moments in state["optimizer_state"].items()}
    state["summary"]["name"] = folder.name
    return state


def _training_settings(plan: Plan) -> TrainerSettings:
    """Several steps on a batch are a way to learn from a stream, and so part of the strategy."""
    return replace(plan.run_settings(TrainerSettings), updates_per_batch=1)


def _train(context: RunContext, data: ScenarioData, model: nn.Module, folder: Path) -> None:
    plan = context.plan
    assert data.first_phase
    rows, validation, _ = data.first_phase
    context.say("Training the first phase, which all strategies will share.")
    settings = _training_settings(plan)
    evaluation = plan.run_settings(EvaluationSettings)
    phase = context.phase(
        "First phase",
        replace(data, first_phase=None, experiences=[rows], test_sets={"validation": validation}),
        folder,
        settings=settings,
        evaluation=replace(evaluation, eval_points=settings.epochs, curve_examples=len(validation) or 1),
        seed=plan.seed,
        codes=[plan.experiment.model_code],
    )
    # A copy is trained, so that nothing but the stored weights reaches the run that happens to train them.
    trained = phase.train(phase.copy_of(Learner(model)))
    counts = trained.evaluator.counts_table().query("occasion == 'curve'").assign(occasion=FIRST_PHASE)
    state = {
        "model": trained.trainer.model.state_dict(),
        "optimizer_state": trained.trainer.optimizer.state_dict()["state"],
        "counts": counts.to_dict("list"),
        "summary": {"cost": trained.cost, "notes": trained.notes} | environment(context.device),
    }
    torch.save(state, content := BytesIO())  # in memory first, as torch hides the cause when a disk is full
    with atomic_file(folder / _FINISHED) as file:
        file.write(content.getbuffer())
    (folder / CHECKPOINT).unlink(missing_ok=True)
