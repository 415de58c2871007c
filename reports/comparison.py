"""Rows that were trained and tested on the same examples, and their ranking."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from colorfast.reports import statistics
from colorfast.reports.collection import Attempt, Problem
from colorfast.reports.description import Description
from colorfast.reports.entry import Entry
from colorfast.reports.grouping import pool_seeds, split_by_task
from colorfast.reports.labels import name_entries
from colorfast.reports.looks import looks_of
from colorfast.reports.photographs import is_resampled
from colorfast.reports.ranking import Seeds, ranking_seeds
from colorfast.reports.summary import Summary


class Comparison:
    """Making one names its entries and chooses the runs that each is scored on."""

    def __init__(self, entries: Sequence[Entry], rank_by: str | None = None) -> None:
        name_entries(entries)
        by_label = sorted(entries, key=lambda entry: entry.label)  # not by score, which more seeds would change
        self.upper_bounds = {entry.strategy for entry in entries if entry.is_bound}
        looks = looks_of([entry.strategy for entry in by_label], self.upper_bounds)
        self.looks = dict(zip(by_label, looks, strict=True))
        headers = [attempt.header for entry in entries for attempt in entry.attempts]
        # The record that speaks for all: a finished run's if there is one, in the newest format.
        self.header: dict[str, Any] = max(headers, key=lambda header: ("metrics" in header, header["format"]))
        self.description = msgspec.convert(self.header["description"], Description).ranked_by(rank_by)

        rankable = [entry for entry in entries if not entry.unranked]
        self.seeds = ranking_seeds([Seeds(frozenset(entry.finished), frozenset(entry.failed)) for entry in rankable])
        for entry in entries:
            seeds = self.seeds if self.has_the_seeds(entry) else sorted(entry.finished)
            entry.scored = [entry.finished[seed] for seed in seeds]
        self.entries = sorted(entries, key=self._place)

    def has_the_seeds(self, entry: Entry) -> bool:
        """Whether it finished every seed of the ranking."""
        return bool(self.seeds) and all(seed in entry.finished for seed in self.seeds)

    @cached_property
    def contenders(self) -> list[Entry]:
        """The ranked rows, best first."""
        return [entry for entry in self.entries if self._is_ranked(entry)]

    @cached_property
    def incomplete(self) -> list[Entry]:
        """The rows that are not ranked only because they lack a result for some seed of the ranking."""
        return [entry for entry in self.entries if not entry.unranked and not self.has_the_seeds(entry)]

    @cached_property
    def summaries(self) -> list[Summary]:
        """Every finished run."""
        return [summary for entry in self.entries for summary in entry.finished.values()]

    @cached_property
    def test_sets(self) -> list[str]:
        """Those that are not empty. If no run finished, that is unknown, and all are given."""
        names = list(self.description.test_sets)
        return [name for name in names if any(name in summary.curves for summary in self.summaries)] or names

    @cached_property
    def compared(self) -> list[str]:
        """The metrics that rows are compared on, less the accuracies on empty test sets."""
        metrics, empty = self.description.metrics, self.description.test_sets.keys() - set(self.test_sets)
        return [
            name
            for name in self.description.compared
            if empty.isdisjoint(metrics[name].harmonic_mean_of)
            and not (metrics[name].accuracy_on and empty.issuperset(metrics[name].accuracy_on))
        ]

    @property
    def has_stream(self) -> bool:
        return any(len(summary.progress) > 1 for summary in self.summaries)

    def size_text(self, name: str) -> str:
        """The number of examples in a set, or its range if it depends on the seed."""
        sizes = sorted({summary.header["sizes"].get(name, 0) for summary in self.summaries})
        return f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"

    @cached_property
    def scored(self) -> list[Entry]:
        """The rows that have a finished run."""
        return [entry for entry in self.entries if entry.scored]

    @cached_property
    def has_several_seeds(self) -> bool:
        """Whether any score is a mean, with an interval."""
        return any(len(entry.scored) > 1 for entry in self.entries)

    @cached_property
    def shared_settings(self) -> dict[str, Any]:
        """Those that all rows have alike, as the user wrote them."""
        first, *others = (entry.header["settings"] for entry in self.entries)
        return {name: value for name, value in first.items() if all(row.get(name) == value for row in others)}

    def blind_scores(self, metric: str) -> dict[str, float]:
        """Each blind baseline's mean over the ranking's seeds, since a scenario's split may depend on the seed."""
        by_seed = {summary.seed: summary.header["baselines"] for summary in self.summaries}
        by_run = [by_seed[seed] for seed in self.seeds or by_seed]
        formula = self.description.metrics[metric]
        means = {}
        for name in dict.fromkeys(name for baselines in by_run for name in baselines):
            scores = [[baselines.get(name, {}).get(part) for baselines in by_run] for part in formula.test_sets]
            means[name] = float(statistics.mean(formula.combine(np.array(scores, float)))) if scores else np.nan
        return means

    @cached_property
    def resampled(self) -> list[str]:
        """The metrics whose intervals count the test sample in every row."""
        rows = [entry.answers() for entry in self.scored if len(entry.scored) > 1]
        return [name for name, metric in self.description.metrics.items() if is_resampled(rows, metric)]

    def best_blind(self, metric: str) -> tuple[str, float] | None:
        """The name and the score of the blind baseline that is hardest to beat."""
        scores = [(name, score) for name, score in self.blind_scores(metric).items() if np.isfinite(score)]
        return max(scores, key=lambda item: item[1], default=None)

    def full_label(self, entry: Entry) -> str:
        return entry.label + self.standing(entry)

    def standing(self, entry: Entry) -> str:
        """What must follow a row's label wherever the ranking's table is not beside it."""
        if entry.unranked:
            return f", {entry.unranked}"
        if not self.has_the_seeds(entry):
            return ", not ranked: some seeds failed" if entry.failed else ", not ranked: other seeds"
        return ""

    def _is_ranked(self, entry: Entry) -> bool:
        has_score = bool(np.isfinite(entry.mean(self.description.headline)))
        return not entry.unranked and self.has_the_seeds(entry) and has_score

    def _place(self, entry: Entry) -> tuple[bool, bool, float, str]:
        """Bounds and ranked rows by their scores, then the other rows by theirs."""
        score = np.nan_to_num(entry.mean(self.description.headline), nan=-np.inf)
        return not (entry.is_bound or self._is_ranked(entry)), not entry.finished, -score, entry.label


def compare(attempts: Iterable[Attempt], rank_by: str | None = None) -> tuple[list[Comparison], list[Problem]]:
    """The comparisons, largest first and tests before validation, and the runs left out as copies of others."""
    comparisons, copies = [], []
    for task in split_by_task(attempts):
        entries, task_copies = pool_seeds(task)
        comparisons.append(Comparison(entries, rank_by))
        copies += task_copies
    comparisons.sort(key=_order)
    return comparisons, copies


def _order(comparison: Comparison) -> tuple[str, int, str]:
    first_folder = min(str(attempt.folder) for entry in comparison.entries for attempt in entry.attempts)
    return comparison.header["evaluated_on"], -len(comparison.summaries), first_folder
