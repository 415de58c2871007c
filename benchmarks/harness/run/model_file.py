"""Writing the file from which `predict` and `evaluate` rebuild the model that a run tested."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from colorfast.benchmarks.harness.plan.experiment import Experiment
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.run.learner import Prepared
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.packed_model import PackedModel, pack
from colorfast.benchmarks.harness.train.signed_file import SignedWriter
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.benchmarks.scenarios.learned import Learned
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """What is in `bytes` needs the user's modules, so it is unpickled only once those can be imported."""

    python: tuple[int, int] | None  # set if it holds bytecode, as for a notebook's class
    sources: dict[str, bytes]  # the user's files, by path
    paths: dict[str, str]  # and each module's path
    model: PackedModel | str  # or why it could not be saved
    probe: bytes  # one input, its task, and the logits that it gave
    learned: bytes
    scenario: bytes | str
    scenario_settings: dict[str, Any]
    has_users_model: bool
    is_conditioned: bool  # whether x is a `Conditioned`
    has_backbone: bool  # whether `model` takes the features of the network in the run's other file


def write_model_file(
    path: Path,
    plan: Plan,
    scenario: Scenario,
    data: ScenarioData,
    evaluator: Evaluator,
    prepared: Prepared,
    has_backbone: bool,
) -> None:
    """`data` is as the scenario loaded it."""
    part = plan.experiment.scenario
    trained = data.early(plan.settings["stream_share"])
    learned = Learned.from_data(
        trained, scenario.condition_names(data) if prepared.is_told_conditions else (), scenario.reader(data)
    )
    paths, sources = user_sources(plan.experiment)
    has_bytecode = any(item.__module__ == "__main__" for code in plan.experiment.codes for item in code.functions)
    content = ModelFile(
        python=sys.version_info[:2] if has_bytecode else None,
        sources=sources,
        paths=paths,
        model=evaluator.packed_model,
        probe=evaluator.probe,
        learned=pack(learned),
        scenario="it was given as an object" if part.is_finished_object else _or_reason(lambda: pack(part.choice)),
        scenario_settings=plan.values_of(part),
        has_users_model=not plan.experiment.model.is_built_in,
        is_conditioned=plan.is_conditioned,
        has_backbone=has_backbone,
    )
    SignedWriter(path).finish(content)


def write_backbone(path: Path, network: nn.Module) -> None:
    """The frozen network under a run's features, with its weights."""
    SignedWriter(path).finish(_or_reason(lambda: pack(network)))


def user_sources(experiment: Experiment) -> tuple[dict[str, str], dict[str, bytes]]:
    """The path of each of the user's modules, and the text at each path."""
    modules = experiment.modules
    files = {file for code in experiment.codes for file in code.files}
    # The caller may have imported some before the run.
    candidates = list(sys.modules.items()) if files - modules.sources.keys() else []
    imported = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in candidates}
    paths = {name: file for name, file in imported.items() if file in files and name != "__main__"} | modules.paths
    return paths, {file: Path(file).read_bytes() for file in files - modules.sources.keys()} | modules.sources


def _or_reason(make: Callable[[], bytes]) -> bytes | str:
    try:
        return make()
    except Exception as error:  # each kind of object refuses in its own way
        return str(error)
