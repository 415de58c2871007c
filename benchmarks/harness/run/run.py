"""One run, from its plan to its folder."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from colorfast import runtime
from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.plan.composition import StrategyChoice, privileges
from colorfast.benchmarks.harness.plan.datasets import SCENARIOS
from colorfast.benchmarks.harness.plan.plan import Plan, make_plan
from colorfast.benchmarks.harness.run.exhibits import choose_exhibits
from colorfast.benchmarks.harness.run.first_phase import load_first_phase
from colorfast.benchmarks.harness.run.networks import build_model
from colorfast.benchmarks.harness.train.checkpoint import write_tensors
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Trained, train
from colorfast.benchmarks.scenarios.scenario import Scenario
from colorfast.errors import UserError, blaming_strategy
from colorfast.reports import record
from colorfast.reports.metrics import baseline_metrics, phase_metrics, phase_sizes, run_metrics
from colorfast.reports.text import data_line
from colorfast.seeding import generator
from colorfast.settings import build
from colorfast.storage import atomic_file
from colorfast.strategies import Strategy


def run(
    scenario: str,
    strategy: StrategyChoice,
    *,
    model: str | None = None,
    data: DataChoice = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    out: str | PathLike[str] = "runs",
    progress: bool = True,
    report: bool = True,
) -> record.Run:
    """Train `strategy` on `scenario` and record it in a folder under `out`.

    `strategy` is text as on the command line, a class, a `Strategy` with its settings, or a list of those to join.
    The same call again resumes the run, or returns it if it is finished. Bad input raises `UserError`.
    With `progress` off, nothing is printed. With `report` on, the folder also gets a report of the run.
    """
    plan = make_plan(scenario, strategy, model, data, seed, settings or {})
    finished = run_plan(plan, runtime.choose_device(str(device)), Path(out).expanduser(), progress=progress)
    if report and not (finished.folder / record.REPORT).exists():
        from colorfast.reports.report import report as write_report  # seaborn takes a second to load

        write_report([finished.folder], finished.folder / record.REPORT)
    return finished


def load_scenario(plan: Plan, device: torch.device, progress: bool) -> Scenario:
    with runtime.fast_and_repeatable(), runtime.private_randomness(device):
        return build(SCENARIOS[plan.scenario], plan.settings).load(plan.data, plan.seed, device, progress)


def run_plan(plan: Plan, device: torch.device, out: Path, *, progress: bool, wait: bool = False) -> record.Run:
    """With `wait`, a run that another process has is waited for, not refused."""
    say = tqdm.write if progress else lambda line: None
    scenario = load_scenario(plan, device, progress)
    say(data_line(scenario.data))
    folder = out / plan.folder_name(scenario.data["fingerprint"])
    if record.is_finished(folder):
        say("This run is already finished.")
        return record.load_run(folder)
    with runtime.fast_and_repeatable(), runtime.private_randomness(device), _claim(folder, wait):
        if not record.is_finished(folder):  # by another process, since the check above
            with blaming_strategy(plan.strategy.users_files), runtime.explaining_compiler():
                _train(plan, scenario, device, folder, say, progress)
    return record.load_run(folder)


@contextmanager
def _claim(folder: Path, wait: bool) -> Iterator[None]:
    """Keep other processes out of the run's folder, and leave none behind if nothing was saved in it."""
    lock_file = folder / record.LOCK
    while True:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(lock_file).acquire(blocking=False)
            break
        except Timeout:
            if not wait:
                raise UserError(f"Another process is running {folder}. Wait for it, or choose another --out.") from None
            time.sleep(1)
    try:
        with lock:
            yield
    finally:
        if not (folder / record.CHECKPOINT).exists():  # otherwise another process may already be resuming
            lock_file.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()  # succeeds only if it is empty


def _train(
    plan: Plan, scenario: Scenario, device: torch.device, folder: Path, say: Callable[[str], None], progress: bool
) -> None:
    runtime.seed_globals(plan.seed, "strategy")
    plugins = plan.strategy.build(plan.settings) if scenario.experiences else []
    strategies = [plugin for plugin in plugins if isinstance(plugin, Strategy)]
    scenario, model, notes = build_model(plan, scenario, device, say, progress)
    notes["split_fingerprint"] = scenario.split_fingerprint()
    scenario = scenario.early(plan.settings["stream_share"])
    say(f"{'Resuming' if (folder / record.CHECKPOINT).exists() else 'Starting'} on {device}.")
    for strategy in strategies:
        strategy.check(model)
    first_phase = load_first_phase(plan, scenario, model, device, say, progress) if scenario.first_phase else {}

    runtime.seed_globals(plan.seed, "adapt")
    stream, random = scenario.experiences, generator(plan.seed, "arrange")
    earlier = scenario.first_phase.rows if scenario.first_phase else np.empty(0, int)
    for strategy in strategies:
        stream = strategy.arrange(stream, earlier, lambda rows: scenario.shuffle(rows, random))
        model = strategy.adapt(model)
    is_told = plan.strategy.needs_conditions or plan.features != "none"
    trained = train(
        replace(
            scenario, experiences=stream, examples=scenario.examples.with_conditions() if is_told else scenario.examples
        ),
        model,
        plugins,
        settings=plan.stream_settings(),
        evaluation=build(EvaluationSettings, plan.settings),
        seed=plan.seed,
        device=device,
        checkpoint=folder / record.CHECKPOINT,
        label="Training",
        progress=progress,
        moments=first_phase.get("moments"),
        modules=plan.strategy.modules,
    )
    observed = {
        "condition identity" if scenario.first_phase else "object identity": is_told,
        "oracle features": plan.features == "offline",
        "several passes": bool(stream) and trained.trainer.train_epochs > 1,
        "stored examples": len(trained.trainer.reservoir) > 0,
    }
    notes["privileges"] = list(dict.fromkeys([*privileges(plugins), *(name for name in observed if observed[name])]))
    _save(plan, trained, first_phase, notes, folder)
    (folder / record.CHECKPOINT).unlink(missing_ok=True)


def _save(plan: Plan, trained: Trained, first_phase: dict[str, Any], notes: dict[str, Any], folder: Path) -> None:
    trainer, evaluator, cost, state = trained
    scenario = evaluator.scenario
    evaluator.add_blind_baselines(trainer.examples_trained)
    counts, test_sets = evaluator.counts_table(), list(scenario.test_sets)
    sizes = {"train": sum(map(len, scenario.experiences)), "experiences": len(scenario.experiences)}
    sizes |= {name: len(rows) for name, rows in scenario.test_sets.items()}
    if scenario.first_phase:
        counts = pd.concat([pd.DataFrame(first_phase["counts"]).astype(counts.dtypes), counts], ignore_index=True)
        sizes |= {"first_phase": len(scenario.first_phase.rows)} | phase_sizes(counts, test_sets)
        if not scenario.experiences:  # the first phase is all the training there is
            sizes["train"] = sizes["first_phase"]
            cost |= {name: first_phase["summary"]["cost"][name] for name in ("train_examples", "train_seconds")}
    result = plan.identity() | {
        "command": plan.command(scenario.data["paths"]),
        "given": plan.given,
        "data": scenario.data,
        **notes,
        "evaluated_on": plan.settings["evaluate_on"],
        "test_sets": test_sets,
        "metrics": (phase_metrics if scenario.first_phase else run_metrics)(counts, test_sets),
        "baselines": baseline_metrics(counts, test_sets),
        "sizes": sizes,
        "cost": cost,
        "first_phase": first_phase.get("summary"),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with atomic_file(folder / record.WEIGHTS) as file:
        weights = (tested := trainer.tested_model()).state_dict()
        file.write(safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in weights.items()}))
    write_tensors(folder / record.STRATEGY, state)
    exhibits = choose_exhibits(evaluator, tested, trainer.device)
    result |= runtime.environment(trainer.device)
    record.save_run(folder, result, counts, evaluator.predictions_table(), exhibits)
