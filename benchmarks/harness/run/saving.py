"""Writing a finished run's folder."""

from collections.abc import Mapping
from datetime import UTC, datetime
from io import BytesIO
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from avalanche.models import MultiTaskModule

from colorfast.benchmarks.harness.plan.composition import declared_privileges
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.exhibits import choose_exhibits
from colorfast.benchmarks.harness.run.learner import Prepared
from colorfast.benchmarks.harness.run.model_file import user_sources
from colorfast.benchmarks.harness.train.access import FUTURE
from colorfast.benchmarks.harness.train.kept import plain_state
from colorfast.benchmarks.harness.train.phase import Trained
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.calibration import area_under, calibrated_curve
from colorfast.benchmarks.scenarios.metrics import baseline_metrics
from colorfast.reports import record
from colorfast.reports.csv_files import write_table
from colorfast.runtime import environment
from colorfast.storage import atomic_file


def save_finished(
    context: RunContext, scenario: Scenario, prepared: Prepared, trained: Trained, header: dict[str, Any], folder: Path
) -> None:
    plan, data, first_phase = context.plan, prepared.data, prepared.first_phase
    trainer, evaluator, cost = trained.trainer, trained.evaluator, trained.cost
    evaluator.add_blind_baselines()
    counts = evaluator.tallies.table()
    sizes = {"train": sum(map(len, data.experiences)), "experiences": len(data.experiences)}
    notes = list(trained.notes)
    if data.first_phase:
        counts = pd.concat([pd.DataFrame(first_phase["counts"]).astype(counts.dtypes), counts], ignore_index=True)
        sizes["first_phase"] = len(data.first_phase.rows)
        notes = first_phase["summary"].pop("notes") + notes
        if not data.experiences:  # the first phase is all the training there is
            sizes["train"] = sizes["first_phase"]
            cost = cost | {name: value for name, value in first_phase["summary"]["cost"].items() if "train" in name}
    privileges = _privileges(plan, prepared, trained)
    parts = zip(plan.experiment.strategy.parts, trainer.strategies, strict=False)
    idle = [part.name for part, plugin in parts if any(plugin is other for other in trainer.effects.without_effect)]
    metrics = scenario.metrics(counts, data)
    if "harmonic_mean" in metrics:
        curve = calibrated_curve(evaluator.final_logits.numpy(), data)
        metrics["calibrated_area"] = area_under(curve)
        if curve is not None:
            write_table(folder / record.CALIBRATED, curve)
    result = header | {
        "identity": header["identity"] | {"inputs": dict(sorted(context.inputs.digests.items()))},
        "meanings": _meanings(plan),
        "privileges": privileges,
        "unranked": _why_unranked(privileges, prepared),
        "ineffective": idle,
        "notes": notes,
        "metrics": metrics,
        "baselines": baseline_metrics(counts, list(data.test_sets)),
        "sizes": sizes | scenario.sizes(counts, data),
        "cost": cost,
        "first_phase": first_phase.get("summary"),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **environment(context.device),
    }
    with atomic_file(folder / record.WEIGHTS) as file:
        file.write(safetensors.torch.save(evaluator.final_weights))
    with atomic_file(folder / record.LOGITS) as file:
        np.save(file, evaluator.final_logits.numpy())
    torch.save(plain_state(trainer), content := BytesIO())  # in memory first, as torch hides that a disk is full
    with atomic_file(folder / record.STRATEGY) as file:
        file.write(content.getbuffer())
    _save_sources(user_sources(plan.experiment)[1], folder / record.SOURCE)
    logged = pd.DataFrame(trainer.logged, columns=["position", "name", "value"])
    exhibits = choose_exhibits(evaluator)
    predictions = evaluator.tallies.predictions(data.test_sets, evaluator.final_answers)
    record.save_run(folder, result, counts, predictions, exhibits, logged)
    (folder / record.CHECKPOINT).unlink(missing_ok=True)


def _meanings(plan: Plan) -> dict[str, dict[str, str]]:
    """A sentence for each strategy and each given setting, so that a report can explain the names of its rows."""
    strategies = {part.name: part.summary for part in plan.experiment.strategy.parts}
    settings = {name: plan.declarations[name].meaning for name in plan.given if name in plan.declarations}
    return {"strategies": strategies, "settings": settings}


def _privileges(plan: Plan, prepared: Prepared, trained: Trained) -> list[str]:
    trainer = trained.trainer
    declared = declared_privileges(trainer.strategies)
    observed = {
        plan.experiment.scenario.kind.condition_privilege or "conditions": prepared.is_told_conditions,
        "task identity": isinstance(trainer.model, MultiTaskModule),
        "oracle features": plan.features == "offline",
        "changed stream": prepared.has_changed_stream and "whole stream" not in declared,
        "several passes": trainer.examples_trained > sum(map(len, prepared.data.experiences)),
        "several steps on a batch": trainer.has_repeated_steps,
    }
    return list(dict.fromkeys([*declared, *(name for name in observed if observed[name]), *trained.privileges]))


def _why_unranked(privileges: list[str], prepared: Prepared) -> str | None:
    if "whole stream" in privileges:
        return record.UPPER_BOUND
    if prepared.has_changed_stream:
        return "changed the stream"
    return "read future examples" if FUTURE in privileges else None


def _save_sources(sources: Mapping[str, bytes], folder: Path) -> None:
    if not sources:
        return
    root = commonpath([Path(path).parent for path in sources])
    for path, text in sources.items():
        copy = folder / Path(path).relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(text)
