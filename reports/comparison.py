"""Which runs are seeds of one experiment, and which experiments may be ranked together."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colorfast.reports import statistics
from colorfast.reports.collection import Problem, Summary
from colorfast.reports.metrics import headline
from colorfast.reports.record import IMPLIED_SETTINGS

HEADLINE = "headline"
_VERSIONS = {"strategy_sha256": "code", "weights_sha256": "weights", "glove_sha256": "GloVe", "model_version": "model"}


@dataclass(eq=False)
class Entry:
    """One strategy with one choice of model and settings, over its seeds."""

    summaries: list[Summary]
    label: str = ""

    @property
    def result(self) -> dict[str, Any]:
        """The first seed's."""
        return self.summaries[0].run.result

    @property
    def strategy(self) -> str:
        return self.result["strategy"]

    @property
    def is_bound(self) -> bool:
        return "whole stream" in self.result["privileges"]

    @cached_property
    def traits(self) -> dict[str, Any]:
        """All that sets it apart from another entry of its strategy."""
        versions = {f"{title} version": self.result.get(key) for key, title in _VERSIONS.items()}
        return {"model": self.result["model"], **IMPLIED_SETTINGS, **self.result["settings"], **versions}

    def values(self, name: str) -> np.ndarray:
        """A metric or a cost, by seed; NaN where it is undefined."""
        results = (summary.run.result for summary in self.summaries)
        own = [headline(r) if name == HEADLINE else r["cost"].get(name, r["metrics"].get(name)) for r in results]
        return np.array(own, float)

    def mean(self, name: str) -> float:
        return float(statistics.mean(self.values(name)))

    def half_width(self, name: str) -> float:
        return float(statistics.half_width(self.values(name)))


@dataclass(eq=False)
class Comparison:
    """Entries that were trained and tested on the same examples, best first."""

    entries: list[Entry]

    @property
    def result(self) -> dict[str, Any]:
        return self.entries[0].result

    @property
    def family(self) -> str:
        if not self.result["first_phase"]:
            return "stream"
        return "two phases" if self.result["sizes"]["experiences"] else "one phase"

    @property
    def test_sets(self) -> list[str]:
        """Those that are not empty."""
        return list(self.entries[0].summaries[0].curves)

    @property
    def contenders(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.is_bound and np.isfinite(entry.mean(HEADLINE))]

    def differences(self, metric: str) -> pd.DataFrame:
        """The leader less each other contender, corrected over all pairs of contenders."""
        by_seed = {
            entry.label: pd.Series(entry.values(metric), [own.run.result["seed"] for own in entry.summaries])
            for entry in self.contenders
        }
        pairs = statistics.paired_differences(pd.DataFrame(by_seed))
        return pairs[pairs["first"] == next(iter(by_seed), None)]


def compare(summaries: Iterable[Summary]) -> tuple[list[Comparison], list[Problem]]:
    """The comparisons, largest first and tests before validation, and the runs left out as copies of others."""
    groups: dict[str, dict[str, dict[int, Summary]]] = defaultdict(lambda: defaultdict(dict))
    copies = []
    for summary in summaries:
        result = summary.run.result
        task = [result[name] for name in ("scenario", "scenario_version", "split_fingerprint", "evaluated_on")]
        task += [result["data"]["name"], result["data"]["fingerprint"], result["settings"].get("stream_share")]
        experiment = json.dumps([result["strategy"], Entry([summary]).traits], sort_keys=True)
        kept = groups[json.dumps(task)][experiment].setdefault(result["seed"], summary)
        if kept is not summary:
            copies.append(Problem(str(summary.run.folder), f"It is the same run as {kept.run.folder}, counted once."))

    comparisons = []
    for experiments in groups.values():
        entries = [Entry([seeds[seed] for seed in sorted(seeds)]) for seeds in experiments.values()]
        _name(entries)
        entries.sort(key=lambda entry: (-np.nan_to_num(entry.mean(HEADLINE), nan=-1), entry.label))
        comparisons.append(Comparison(entries))
    comparisons.sort(key=lambda own: (own.result["evaluated_on"], -sum(len(entry.summaries) for entry in own.entries)))
    return comparisons, copies


def varying(traits: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that have more than one value, among those that have them."""
    values = defaultdict(set)
    for own in traits:
        for name, value in own.items():
            values[name].add(repr(value))
    return [name for name in values if len(values[name]) > 1]


def _name(entries: list[Entry]) -> None:
    """By strategy, and by the settings that were given and differ. Defaults are named only to tell two apart."""
    differing = varying([entry.traits for entry in entries])

    def given(entry: Entry) -> list[str]:
        names = {"model"}.union(*(own.run.result["given"] for own in entry.summaries))
        return [name for name in differing if name in names]

    alike = defaultdict(list)
    for entry in entries:
        alike[_label(entry, given(entry))].append(entry)
    for group in alike.values():
        names = sorted(set().union(*(entry.traits for entry in group)))
        others = varying([{name: entry.traits.get(name) for name in names} for entry in group])
        for entry in group:
            entry.label = _label(entry, given(entry) + others)


def _label(entry: Entry, names: Sequence[str]) -> str:
    shown = {name: entry.traits[name] for name in names if entry.traits.get(name, "") != ""}
    parts = [f"{name} {str(own)[:8]}" if name.endswith(" version") else f"{name}={own}" for name, own in shown.items()]
    return entry.strategy + (f" ({', '.join(parts)})" if parts else "")
