"""What every step of one run needs to know."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from colorfast.benchmarks.harness.identity.inputs import InputLog
from colorfast.benchmarks.harness.identity.user_code import UserCode
from colorfast.benchmarks.harness.plan.plan import Plan
from colorfast.benchmarks.harness.train.budget import CostSettings
from colorfast.benchmarks.harness.train.evaluation import EvaluationSettings
from colorfast.benchmarks.harness.train.phase import Phase
from colorfast.benchmarks.harness.train.recorder import Recorder
from colorfast.benchmarks.harness.train.user_state import UserState
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData
from colorfast.strategies.core.recipe import TrainerSettings


@dataclass(frozen=True, kw_only=True)
class RunContext:
    plan: Plan
    device: torch.device
    inputs: InputLog
    recorder: Recorder
    progress: bool
    say: Callable[[str], None]  # what it is doing
    tell: Callable[[str], None]  # what the user should know, even in a sweep

    def phase(
        self,
        label: str,
        data: ScenarioData,
        folder: Path,
        *,
        settings: TrainerSettings,
        evaluation: EvaluationSettings,
        seed: int,
        codes: list[UserCode],
        costs: CostSettings | None = None,
    ) -> Phase:
        """`codes` are those that train and test in it, besides the scenario's."""
        return Phase(
            data=data,
            settings=settings,
            evaluation=evaluation,
            seed=seed,
            device=self.device,
            folder=folder,
            label=label,
            costs=costs or CostSettings(),
            progress=self.progress,
            tell=self.tell,
            recorder=self.recorder,
            user_state=UserState([self.plan.experiment.scenario_code, *codes], codes, self.inputs),
        )
