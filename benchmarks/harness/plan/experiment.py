"""A run's scenario, model and strategy, loaded together, with the digests of their code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from avalanche.benchmarks import CLScenario
from torch import nn

from colorfast.benchmarks.harness.identity.libraries import NUMERICAL_LIBRARIES, library_version
from colorfast.benchmarks.harness.identity.user_code import UserCode
from colorfast.benchmarks.harness.identity.user_modules import UserModules
from colorfast.benchmarks.harness.plan.composition import Composition, StrategyChoice
from colorfast.benchmarks.harness.plan.loader import MODEL, SCENARIO, find
from colorfast.benchmarks.harness.plan.parts import ModelPart, Part, ScenarioPart
from colorfast.benchmarks.scenarios.base import Scenario
from colorfast.code_digest import module_digests
from colorfast.errors import UserError
from colorfast.models.base import Model
from colorfast.runtime import private_randomness, seed_globals

type ScenarioChoice = str | type | Scenario | CLScenario | Callable[..., Any]
type ModelChoice = str | type | Model | nn.Module | Callable[..., Any] | None

HARNESS = "colorfast.benchmarks.harness.run.run"  # it imports all of the harness that a run depends on


class Choices(NamedTuple):
    """As the user gave them."""

    scenario: ScenarioChoice
    model: ModelChoice
    strategy: StrategyChoice

    def objects(self) -> list[Any]:
        """Those that were not given as text."""
        strategies = self.strategy if isinstance(self.strategy, list | tuple) else [self.strategy]
        return [choice for choice in (self.scenario, self.model, *strategies) if not isinstance(choice, str | None)]


class Experiment:
    def __init__(self, choices: Choices, modules: UserModules | None = None) -> None:
        has_objects = any(
            not str(getattr(item, "__module__", "")).startswith("colorfast.") for item in choices.objects()
        )
        self.modules = modules or UserModules(keep_imported=has_objects)
        with importing(self.modules):
            self.scenario = ScenarioPart(find(SCENARIO, choices.scenario, self.modules))
            model = self.scenario.kind.default_model if choices.model is None else choices.model
            self.model = ModelPart(find(MODEL, model, self.modules))
            self.strategy = Composition(choices.strategy, self.modules)
            self._check_fit()
            # A benchmark that is given as an object is described by the fingerprint of its data.
            scenario_roots = [] if self.scenario.is_finished_object else [self.scenario.definition]
            self.scenario_code = UserCode(scenario_roots, self.modules)
            self.model_code = UserCode([self.model.definition], self.modules)
            self.strategy_code = UserCode(self.strategy.kinds, self.modules)
            self._environment = {name: library_version(name) for name in NUMERICAL_LIBRARIES}
            if torch.get_default_dtype() != torch.float32:
                self._environment["the default dtype"] = str(torch.get_default_dtype())

    @property
    def parts(self) -> list[Part]:
        return [self.scenario, self.model, *self.strategy.parts]

    @property
    def located_choices(self) -> Choices:
        """With each name looked up, so that another process finds the same parts."""
        return Choices(self.scenario.choice, self.model.choice, [part.choice for part in self.strategy.parts])

    @property
    def codes(self) -> list[UserCode]:
        return [self.scenario_code, self.model_code, self.strategy_code]

    @property
    def has_first_phase(self) -> bool:
        return bool(self.scenario.kind.stream_settings)

    @cached_property
    def code_digests(self) -> dict[str, str]:
        return self.digests_of(HARNESS, self.codes)

    def digests_of(self, our_module: str, codes: list[UserCode]) -> dict[str, str]:
        """By readable names: all the code that `our_module` and `codes` can reach, and the libraries' versions."""
        digests = self._environment | module_digests(our_module)
        for code in codes:
            digests |= code.our_digests
            for name, digest in code.digests.items():
                # Two parts may reach different pieces of one file.
                digests[name] = digest if digests.get(name, digest) == digest else f"{digests[name]} {digest}"
        return dict(sorted(digests.items()))

    def _check_fit(self) -> None:
        scenario, model = self.scenario, self.model
        if model.kind.inputs not in (None, scenario.kind.inputs):
            raise UserError(
                f"{model.name} takes {model.kind.inputs}, and {scenario.name} has {scenario.kind.inputs}. "
                f"Choose a model such as {scenario.kind.default_model}."
            )
        if self.has_first_phase:
            self.strategy.check_after_first_phase()
        if self.strategy.needs_conditions and not scenario.kind.condition_privilege:
            raise UserError(
                f"{self.strategy.name} must be told each example's object or condition, and {scenario.name} has none."
            )


@contextmanager
def importing(modules: UserModules) -> Iterator[None]:
    """What a file draws at random while it is imported is the same every time, and shifts nothing of the caller's."""
    with modules.active(), private_randomness():
        seed_globals(0, "import")
        yield
