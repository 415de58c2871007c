"""The scenario API, and the built-in scenarios that use it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colorfast.benchmarks.scenarios.base import LoadRequest as LoadRequest
    from colorfast.benchmarks.scenarios.base import Scenario as Scenario
    from colorfast.benchmarks.scenarios.examples import Examples as Examples
    from colorfast.benchmarks.scenarios.scenario_data import ScenarioData as ScenarioData

# Each is imported on first use, because `data info` and `data prepare` live here too and do without torch.
_MODULE_OF = {"Examples": "examples", "LoadRequest": "base", "Scenario": "base", "ScenarioData": "scenario_data"}

SCENARIOS = {
    "gqa-nonstationary": f"{__name__}.gqa.scenarios:GqaNonstationary",
    "gqa-stationary": f"{__name__}.gqa.scenarios:GqaStationary",
    "cogent": f"{__name__}.clevr.scenarios:Cogent",
    "clevr": f"{__name__}.clevr.scenarios:Clevr",
    "clevr-to-cogent": f"{__name__}.clevr.scenarios:ClevrToCogent",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
