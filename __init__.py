"""Continual-learning benchmarks on Avalanche."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from colorfast.code_digest import SourceKeeper

if TYPE_CHECKING:
    from colorfast.benchmarks.data.download import download_data as download_data
    from colorfast.benchmarks.harness.plan.config import read_config as read_config
    from colorfast.benchmarks.harness.plan.listing import list_components as list_components
    from colorfast.benchmarks.harness.run.attention import attention as attention
    from colorfast.benchmarks.harness.run.run import run as run
    from colorfast.benchmarks.harness.run.scenario import build_scenario as build_scenario
    from colorfast.benchmarks.harness.sweep.reproduce import reproduce as reproduce
    from colorfast.benchmarks.harness.sweep.study import study as study
    from colorfast.benchmarks.harness.sweep.sweep import sweep as sweep
    from colorfast.benchmarks.harness.sweep.tune import tune as tune
    from colorfast.benchmarks.harness.use.clean import clean as clean
    from colorfast.benchmarks.harness.use.clean import removable as removable
    from colorfast.benchmarks.harness.use.evaluate import evaluate as evaluate
    from colorfast.benchmarks.harness.use.predict import predict as predict
    from colorfast.benchmarks.harness.use.saved_model import load_model as load_model
    from colorfast.benchmarks.scenarios.base import Scenario as Scenario
    from colorfast.benchmarks.scenarios.examples import Examples as Examples
    from colorfast.benchmarks.scenarios.info import data_info as data_info
    from colorfast.benchmarks.scenarios.prepare import prepare_data as prepare_data
    from colorfast.benchmarks.scenarios.scenario_data import ScenarioData as ScenarioData
    from colorfast.errors import UserError as UserError
    from colorfast.reports.inventory import list_runs as list_runs
    from colorfast.reports.record import load_run as load_run
    from colorfast.reports.report import report as report
    from colorfast.reports.report import results as results
    from colorfast.settings import setting as setting

__version__ = "0.3.0"

sys.meta_path.insert(0, SourceKeeper())

# Avalanche imports qpsolvers, which loads each of its solvers. These two load JAX, which adds 0.4 s, 120 MB and a
# warning to every start. GEM uses neither. Python treats a None entry as a module that is not installed.
for _solver in ("jaxopt_osqp_", "qpax_"):
    sys.modules.setdefault(f"qpsolvers.solvers.{_solver}", None)  # type: ignore[arg-type]

# Imported on first use: torch and Avalanche take seconds to load.
_MODULE_OF = {
    "Examples": "benchmarks.scenarios.examples",
    "Scenario": "benchmarks.scenarios.base",
    "ScenarioData": "benchmarks.scenarios.scenario_data",
    "UserError": "errors",
    "attention": "benchmarks.harness.run.attention",
    "build_scenario": "benchmarks.harness.run.scenario",
    "clean": "benchmarks.harness.use.clean",
    "data_info": "benchmarks.scenarios.info",
    "download_data": "benchmarks.data.download",
    "evaluate": "benchmarks.harness.use.evaluate",
    "list_components": "benchmarks.harness.plan.listing",
    "list_runs": "reports.inventory",
    "load_model": "benchmarks.harness.use.saved_model",
    "load_run": "reports.record",
    "predict": "benchmarks.harness.use.predict",
    "prepare_data": "benchmarks.scenarios.prepare",
    "read_config": "benchmarks.harness.plan.config",
    "removable": "benchmarks.harness.use.clean",
    "report": "reports.report",
    "reproduce": "benchmarks.harness.sweep.reproduce",
    "results": "reports.report",
    "run": "benchmarks.harness.run.run",
    "setting": "settings",
    "study": "benchmarks.harness.sweep.study",
    "sweep": "benchmarks.harness.sweep.sweep",
    "tune": "benchmarks.harness.sweep.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'colorfast' has no attribute {name!r}")
    return getattr(import_module(f"colorfast.{_MODULE_OF[name]}"), name)
