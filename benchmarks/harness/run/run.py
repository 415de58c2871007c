"""One run, from its plan to its folder."""

import shutil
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
from colorfast.benchmarks.harness.plan.config import config_text
from colorfast.benchmarks.harness.plan.experiment import Choices, ModelChoice, ScenarioChoice
from colorfast.benchmarks.harness.plan.plan import Plan, make_plan
from colorfast.benchmarks.harness.run.context import RunContext
from colorfast.benchmarks.harness.run.folders import changes_since_earlier, claim, identity_of, run_folder
from colorfast.benchmarks.harness.run.frozen_features import head_over_features, without_fixed_trunk
from colorfast.benchmarks.harness.run.learner import prepare
from colorfast.benchmarks.harness.run.model_file import write_model_file
from colorfast.benchmarks.harness.run.networks import build_network
from colorfast.benchmarks.harness.run.saving import save_finished
from colorfast.benchmarks.harness.run.scenario import load_planned_scenario
from colorfast.benchmarks.harness.train.budget import CostSettings
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import set_memory
from colorfast.benchmarks.harness.train.recorder import NO_TRACKERS, STREAM_PHASE, Recorder, Trackers
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.code_digest import text_digest
from colorfast.errors import Diverged, OverBudget, UserError
from colorfast.hardware import choose_device, unused_gpu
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
    tensorboard: bool = False,
    wandb: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> record.Run:
    """Train `strategy` on `scenario` and record it in a folder under `out`.

    The scenario, the strategy and the model are each text as on the command line, a class, a function or an object.
    A list of strategies joins them. The same call again resumes the run, or returns it if it is finished.
    Bad input raises `UserError`. With `progress` off, nothing is printed. With `report` on, the folder also gets a
    report of the run. `wandb` names a Weights & Biases project to send the curves to.
    """
    plan = make_plan(Choices(scenario, model, strategy), data, seed, settings or {})
    chosen_device, trackers = choose_device(str(device)), Trackers(tensorboard, wandb)
    if progress and device == "auto" and (reason := unused_gpu()):
        tqdm.write(reason)
    finished = run_plan(plan, chosen_device, Path(out).expanduser(), progress=progress, trackers=trackers)
    if report and not exists(finished.folder / record.REPORT):
        from colorfast.reports.report import report as write_report  # a sweep's runs do without it

        write_report([finished.folder], finished.folder / record.REPORT)
    return finished


def run_plan(
    plan: Plan,
    device: torch.device,
    out: Path,
    *,
    progress: bool,
    trackers: Trackers = NO_TRACKERS,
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
        runtime.fast_and_repeatable(device),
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
        header = make_header(plan, scenario, data)
        if record.is_finished(folder := run_folder(out, plan, header, inputs)):
            say("This run is already finished.")
            return record.load_run(folder)
        while not record.is_finished(folder):
            with claim(folder, wait):
                if not record.is_finished(folder):  # by another process, which may have read other inputs
                    on_start(folder)
                    recorder = Recorder(folder, trackers, header)
                    context = RunContext(
                        plan=plan,
                        device=device,
                        inputs=inputs,
                        recorder=recorder,
                        progress=progress,
                        say=say,
                        tell=tell or say,
                    )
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
        (folder / record.CONFIG).write_text(config_text(plan, data.data["paths"]), "utf-8", "backslashreplace")
        with runtime.explaining_failures(), context.recorder:
            loaded, backbone = data, None
            if plan.features == "none":
                context.say(f"Loading {plan.experiment.model.name}.")
                model = build_network(plan, data, plan.seed)
            else:
                data, model, notes, backbone = head_over_features(context, data)
                header = header | notes
            prepared = prepare(context, data.early(plan.settings["stream_share"]), model)
            if not backbone:
                prepared, backbone = without_fixed_trunk(context, prepared)
            phase = context.phase(
                STREAM_PHASE,
                prepared.data,
                folder,
                settings=plan.stream_settings(),
                evaluation=plan.run_settings(EvaluationSettings),
                seed=plan.seed,
                codes=[plan.experiment.model_code, plan.experiment.strategy_code],
                costs=plan.run_settings(CostSettings),
            )
            if plan.fits_memory and prepared.data.experiences:
                set_memory(prepared.learner, memory := phase.fit_memory(prepared.learner))
                header = header | {"settings": header["settings"] | {"memory": memory}}
                context.say(f"The memory holds {memory:,} examples, to fit in the budget.")
            context.say(f"Training on {context.device}.")
            is_training = True
            trained = phase.train(prepared.learner)
            if backbone:
                shutil.copyfile(backbone, folder / record.BACKBONE)
            write_model_file(
                folder / record.MODEL, plan, scenario, loaded, trained.evaluator, prepared, backbone is not None
            )
            save_finished(context, scenario, prepared, trained, header, folder)
    except (Exception, SystemExit) as error:
        is_bad_input = isinstance(error, UserError) and not isinstance(error, Diverged | OverBudget) and not is_training
        with suppress(OSError):  # the disk may be what failed
            if is_bad_input and not was_started:
                _remove_start(folder)
            else:
                record.save_failure(folder, reason_for(error), context.inputs.digests)
        raise


def _remove_start(folder: Path) -> None:
    """Bad input leaves no run behind."""
    for name in (record.TENSORBOARD, record.WANDB):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (record.CONFIG, record.PROGRESS, record.START):
        (folder / name).unlink(missing_ok=True)


def reason_for(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()
