"""Holding a strategy to a number of bytes: measuring what it keeps as it trains, and sizing its memory to fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from colorfast.benchmarks.harness.train.access import AccessLog
from colorfast.benchmarks.harness.train.evaluation import Evaluator
from colorfast.benchmarks.harness.train.kept import Kept
from colorfast.errors import OVER_BUDGET, OverBudget
from colorfast.settings import Rate, setting
from colorfast.storage import size_text
from colorfast.strategies.core.flop_meter import Counting
from colorfast.strategies.core.loop import Observer

FITTED = "fitted to the budget"  # stands for the value of `memory` in a run's identity
TRIAL_MEMORIES = (8, 16)
_FILLED_SHARE = 0.99  # the rest is for what grows a little after the trial, such as counts by label
_FIRST_STEPS = (1, 2, 4)
_PLACES = 10


@dataclass(frozen=True, kw_only=True)
class CostSettings:
    """What a strategy may keep, and how its work is counted."""

    budget_mb: Rate | None = setting(None, "The most that the strategy may keep. Unless `memory` is set, it is sized.")
    count_flops: Counting = setting("sampled", "`sampled` counts each kind of step, and `exact` every step; or `none`.")

    @property
    def budget_bytes(self) -> float:
        return float("inf") if self.budget_mb is None else 1e6 * self.budget_mb


class Bill(NamedTuple):
    bytes: int
    rows: int


def billed(kept: Kept, access: AccessLog) -> Bill:
    """A stored row costs its example's bytes, whether it was found or only seen to be read again."""
    rows = max(len(kept.rows), access.stored_rows())
    return Bill(kept.bytes + rows * access.examples.bytes_each, rows)


class ByteMeter(Observer):
    """The most that the strategy has kept: after its first steps, at each tenth of the stream, and at the end."""

    def __init__(self, evaluator: Evaluator, access: AccessLog, kept: Callable[[], Kept], costs: CostSettings) -> None:
        self.evaluator, self.access, self.kept, self.costs = evaluator, access, kept, costs
        self.most_bytes = 0
        self.most_rows = 0
        self.has_inputs = False
        self._steps = 0
        self._place = 0

    def step_ended(self) -> None:
        self._steps += 1
        place = _PLACES * self.evaluator.place // self.evaluator.total
        if self._steps in _FIRST_STEPS or place > self._place:
            self._place = place
            self.measure()

    def measure(self) -> None:
        kept = self.kept()
        size, rows = billed(kept, self.access)
        self.most_bytes, self.most_rows = max(self.most_bytes, size), max(self.most_rows, rows)
        self.has_inputs |= kept.has_inputs
        if size > self.costs.budget_bytes:
            raise _over_budget(f"{size_text(size)}{f', with {rows:,} stored examples' if rows else ''}", self.costs)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("most_bytes", "most_rows", "has_inputs", "_steps", "_place")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def fitting_memory(trial_bytes: list[int], costs: CostSettings, bytes_each: int) -> int:
    """The most examples that fit, from what the strategy kept with each of the `TRIAL_MEMORIES`."""
    (smaller, larger), (with_smaller, with_larger) = TRIAL_MEMORIES, trial_bytes
    for_each = max((with_larger - with_smaller) / (larger - smaller), bytes_each, 1)
    fixed = max(with_larger - larger * for_each, 0)
    count = int((_FILLED_SHARE * costs.budget_bytes - fixed) / for_each)
    if count < 1:
        raise _over_budget(f"{size_text(round(fixed + for_each))} with one stored example", costs)
    return count


def _over_budget(amount: str, costs: CostSettings) -> OverBudget:
    return OverBudget(
        f"{OVER_BUDGET} in budget_mb={costs.budget_mb:g}: it keeps {amount}. "
        "Raise the budget, or lower the settings that size what it keeps."
    )
