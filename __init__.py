"""Continual-learning benchmarks on Avalanche."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colorfast.benchmarks.data.download import download_data as download_data
    from colorfast.benchmarks.harness.attention import attention as attention
    from colorfast.benchmarks.harness.datasets import build_scenario as build_scenario
    from colorfast.benchmarks.harness.plan import list_components as list_components
    from colorfast.benchmarks.harness.prepare import prepare_data as prepare_data
    from colorfast.benchmarks.harness.reproduce import reproduce as reproduce
    from colorfast.benchmarks.harness.run import run as run
    from colorfast.benchmarks.harness.sweep import sweep as sweep
    from colorfast.benchmarks.harness.tune import tune as tune
    from colorfast.benchmarks.scenarios.info import data_info as data_info
    from colorfast.errors import UserError as UserError
    from colorfast.reports.record import load_run as load_run
    from colorfast.reports.report import report as report
    from colorfast.reports.report import results as results

__version__ = "0.2.0"

# Avalanche imports qpsolvers for GEM, which nothing here uses.
warnings.filterwarnings("ignore", message="no QP solver found")

# Imported on first use: torch and Avalanche take seconds to load.
_MODULE_OF = {
    "UserError": "errors",
    "attention": "benchmarks.harness.attention",
    "build_scenario": "benchmarks.harness.datasets",
    "data_info": "benchmarks.scenarios.info",
    "download_data": "benchmarks.data.download",
    "list_components": "benchmarks.harness.plan",
    "load_run": "reports.record",
    "prepare_data": "benchmarks.harness.prepare",
    "report": "reports.report",
    "reproduce": "benchmarks.harness.reproduce",
    "results": "reports.report",
    "run": "benchmarks.harness.run",
    "sweep": "benchmarks.harness.sweep",
    "tune": "benchmarks.harness.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'colorfast' has no attribute {name!r}")
    return getattr(import_module(f"colorfast.{_MODULE_OF[name]}"), name)
