"""One row of a comparison: a strategy with one choice of model, settings and code, over its seeds."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from colorfast.reports import statistics
from colorfast.reports.collection import Attempt, Failure
from colorfast.reports.photographs import FinalAnswers, noise_of_mean
from colorfast.reports.record import UPPER_BOUND
from colorfast.reports.summary import Summary
from colorfast.reports.table import Cell, percent
from colorfast.reports.wording import no_effect, seeds_text


@dataclass(eq=False)
class Entry:
    finished: dict[int, Summary] = field(default_factory=dict)  # by seed
    failed: dict[int, Failure] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # all that its runs read
    label: str = ""
    label_parts: dict[tuple[str, str], str] = field(default_factory=dict)  # by kind and name, as ("setting", "lr")
    scored: list[Summary] = field(default_factory=list)  # the runs behind its means, in tables and figures alike
    _half_widths: dict[str, float] = field(default_factory=dict)

    @property
    def attempts(self) -> list[Attempt]:
        """The finished runs first."""
        return [*self.finished.values(), *self.failed.values()]

    @cached_property
    def header(self) -> dict[str, Any]:
        """The first run's."""
        return self.attempts[0].header

    @property
    def strategy(self) -> str:
        return self.header["strategy"]

    @property
    def code(self) -> dict[str, str]:
        return self.header["identity"]["code"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The model and the settings as they are compared, with a file's content in the place of its path."""
        return {"model": self.header["model"], **self.header["identity"]["settings"]}

    def shown_setting(self, name: str) -> Any:
        """A setting as the user wrote it."""
        return self.header["settings"].get(name, self.settings.get(name))

    @cached_property
    def unranked(self) -> str | None:
        """Why its runs ask not to be ranked. One seed is enough."""
        reasons = dict.fromkeys(summary.header["unranked"] for summary in self.finished.values())
        return ", ".join(filter(None, reasons)) or None

    @cached_property
    def privileges(self) -> list[str]:
        """Those that any of its runs had."""
        return list(dict.fromkeys(name for summary in self.finished.values() for name in summary.header["privileges"]))

    @property
    def is_bound(self) -> bool:
        return self.unranked == UPPER_BOUND

    @property
    def title(self) -> str:
        """The label, and why it is never ranked."""
        return f"{self.label}, {self.unranked}" if self.unranked else self.label

    @cached_property
    def caveats(self) -> list[str]:
        """What every label of this row must say."""
        return [no_effect(name) + seeds for name, seeds in self._on_which_seeds("ineffective").items()]

    @property
    def notes(self) -> list[str]:
        return [f"{self.label}{seeds}: {note}" for note, seeds in self._on_which_seeds("notes").items()]

    def values(self, name: str) -> np.ndarray:
        """A metric or a cost of each scored run; NaN where it is undefined."""
        results = (summary.run.result for summary in self.scored)
        return np.array([result["cost"].get(name, result["metrics"].get(name)) for result in results], float)

    def by_seed(self, name: str) -> dict[int, float]:
        return dict(zip((summary.seed for summary in self.scored), self.values(name).tolist(), strict=True))

    def score(self, metric: str) -> Cell:
        """The mean and its interval, in per cent."""
        return percent(self.mean(metric), self.half_width(metric))

    def mean(self, name: str) -> float:
        return float(statistics.mean(self.values(name)))

    def half_width(self, name: str) -> float:
        if name not in self._half_widths:
            metric = self.scored[0].run.description.metrics.get(name) if self.scored else None
            noise = noise_of_mean(self.answers(), metric) if metric else statistics.NO_NOISE
            self._half_widths[name] = float(statistics.half_width(self.values(name), noise))
        return self._half_widths[name]

    def answers(self) -> dict[int, FinalAnswers]:
        return {summary.seed: summary.final for summary in self.scored}

    def _on_which_seeds(self, key: str) -> dict[str, str]:
        """Each item in the results' lists under `key`, with a phrase that names its seeds unless all have it."""
        seeds_of = defaultdict(set)
        for seed, summary in self.finished.items():
            for item in summary.header[key]:
                seeds_of[item].add(seed)
        return {
            item: "" if seeds == self.finished.keys() else f" on {seeds_text(seeds)}"
            for item, seeds in seeds_of.items()
        }
