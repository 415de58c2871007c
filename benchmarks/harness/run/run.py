"""One run, from its plan to its folder."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import torch
from tqdm import tqdm

from colorfast import runtime
from colorfast.benchmarks.data.catalog import DataChoice
from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.plan.composition import StrategyChoice
from colorfast.benchmarks.harness.plan.experiment import Choices, ModelChoice, ScenarioChoice
from colorfast.benchmarks.harness.plan.plan import Plan, make_plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.folders import changes_since_earlier, claim, identity_of, run_folder
from colorfast.benchmarks.harness.run.frozen_features import head_over_features
from colorfast.benchmarks.harness.run.learner import prepare
from colorfast.benchmarks.harness.run.networks import build_network
from colorfast.benchmarks.harness.run.saving import save_finished
from colorfast.benchmarks.harness.run.scenario import load_planned_scenario
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.code_digest import text_digest
from colorfast.errors import Diverged, UserError
from colorfast.reports import record
from colorfast.reports.text import data_line
from colorfast.storage import exists

_MOST_FILES_OF_A_SCENARIO = 100  # the data's fingerprint covers them all. These only keep other data out of a row


def run(
    scenario: ScenarioChoice,
    strategy: StrategyChoice,
    *,
    model: ModelChoice = None,
    data: DataChoice = None,
    seed: int = 0,
    settings: Mapping[str, object] | None = None,
    device: str = "auto",
    out: str | PathLike[str] = "runs",
    progress: bool = True,
    report: bool = True,
) -> record.Run:
    """Train `strategy` on `scenario` and record it in a folder under `out`.

    The scenario, the strategy and the model are each text as on the command line, a class, a function or an object.
    A list of strategies joins them. The same call again resumes the run, or returns it if it is finished.
    Bad input raises `UserError`. With `progress` off, nothing is printed. With `report` on, the folder also gets a
    report of the run.
    """
    plan = make_plan(Choices(scenario, model, strategy), data, seed, settings or {})
    finished = run_plan(plan, runtime.choose_device(str(device)), Path(out).expanduser(), progress=progress)
    if report and not exists(finished.folder / record.REPORT):
        from colorfast.reports.report import report as write_report  # seaborn takes a second to load

        write_report([finished.folder], finished.folder / record.REPORT)
    return finished


def run_plan(
    plan: Plan,
    device: torch.device,
    out: Path,
    *,
    progress: bool,
    wait: bool = False,
    tell: Callable[[str], None] | None = None,
    on_start: Callable[[Path], None] = lambda folder: None,
) -> record.Run:
    """With `wait`, a run that another process has is waited for, not refused."""
    experiment = plan.experiment
    say = tqdm.write if progress else lambda line: None
    for code in experiment.codes:
        for function in code.cached_functions:
            function.cache_clear()  # what an earlier run left there may be outdated
    with (
        experiment.modules.active(),
        runtime.fast_and_repeatable(),
        runtime.private_randomness(device),
        InputLog(experiment.codes, plan.settings) as inputs,
    ):
        inputs.ignored_folders.append(out.resolve())
        for name in plan.file_settings:
            inputs.add_setting(name)
        inputs.most_files = len(inputs.digests) + _MOST_FILES_OF_A_SCENARIO
        scenario, data = load_planned_scenario(plan, device, progress)
        inputs.most_files = None
        say(data_line(data.data))
        context = RunContext(plan=plan, device=device, inputs=inputs, progress=progress, say=say, tell=tell or say)
        header = make_header(plan, scenario, data)
        if record.is_finished(folder := run_folder(out, plan, header, inputs)):
            say("This run is already finished.")
            return record.load_run(folder)
        while not record.is_finished(folder):
            with claim(folder, wait):
                if not record.is_finished(folder):  # by another process, which may have read other inputs
                    on_start(folder)
                    _start(context, scenario, data, header, folder)
                    break
            folder = run_folder(out, plan, header, inputs)
    return record.load_run(folder)


def make_header(plan: Plan, scenario: Scenario, data: ScenarioData) -> dict[str, Any]:
    """What the record says of a run, whether it finishes or fails."""
    experiment = plan.experiment
    split_fingerprint = data.split_fingerprint()
    task_fingerprint = None
    if not scenario.has_fixed_split:  # its seeds may draw different data, and still belong together
        code = experiment.scenario_code.digests
        task_fingerprint = text_digest(repr([code, plan.compared(experiment.scenario), data.data["paths"]]))
    return {
        **plan.titles,
        "seed": plan.seed,
        "settings": plan.settings,
        "given": plan.given,
        "command": plan.command(data.data["paths"]),
        "data": data.data,
        "split_fingerprint": split_fingerprint,
        "task_fingerprint": task_fingerprint,
        "evaluated_on": plan.settings["evaluate_on"],
        "test_sets": list(data.test_sets),
        "description": msgspec.to_builtins(scenario.describe(data)),
        "identity": identity_of(plan, data.data["fingerprint"], split_fingerprint),
        "versions": runtime.versions(),
    }


def _start(context: RunContext, scenario: Scenario, data: ScenarioData, header: dict[str, Any], folder: Path) -> None:
    plan = context.plan
    if changes := changes_since_earlier(folder, plan, header, context.inputs):
        context.tell(changes)
    was_started = exists(folder / record.START)
    record.save_start(folder, header)
    is_training = False
    try:
        with runtime.explaining_compiler():
            if plan.features == "none":
                context.say(f"Loading {plan.experiment.model.name}.")
                model = build_network(plan, data, plan.seed)
            else:
                data, model, notes = head_over_features(context, data)
                header = header | notes
            prepared = prepare(context, data.early(plan.settings["stream_share"]), model)
            phase = context.phase(
                "Training",
                prepared.data,
                folder,
                settings=plan.stream_settings(),
                evaluation=plan.run_settings(EvaluationSettings),
                seed=plan.seed,
                codes=[plan.experiment.model_code, plan.experiment.strategy_code],
            )
            context.say(f"Training on {context.device}.")
            is_training = True
            trained = phase.train(prepared.learner)
            save_finished(context, scenario, prepared, trained, header, folder)
    except (Exception, SystemExit) as error:
        is_bad_input = isinstance(error, UserError) and not isinstance(error, Diverged) and not is_training
        with suppress(OSError):  # the disk may be what failed
            if is_bad_input and not was_started:
                (folder / record.START).unlink()
            else:
                record.save_failure(folder, reason_for(error), context.inputs.digests)
        raise


def reason_for(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()
