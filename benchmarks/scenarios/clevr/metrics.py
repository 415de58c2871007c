"""The metrics of a scenario with a first phase, from a run's raw counts. docs/metrics.md gives the formulas."""

from collections.abc import Iterator, Sequence
from itertools import product

import pandas as pd

from colorfast.benchmarks.scenarios.metrics import MODEL, Metrics, final_accuracies, mean_accuracy


def phase_metrics(counts: pd.DataFrame, test_sets: Sequence[str], headline_sets: Sequence[str]) -> Metrics:
    """The model's metrics. What needs a second phase is None without one.

    `mean_after` is the mean over those of `headline_sets` that are not empty.
    """
    metrics = final_accuracies(counts[counts["predictor"] == MODEL], test_sets)
    metrics |= {name: mean_accuracy(part, "test_set") for name, part in _phase_parts(counts, test_sets)}
    after = [score for name in headline_sets if (score := metrics[f"{name}_after"]) is not None]

    def difference(first: str, second: str) -> float | None:
        minuend, subtrahend = metrics.get(first), metrics.get(second)
        return None if minuend is None or subtrahend is None else minuend - subtrahend

    return metrics | {
        "zero_shot_gap": difference("a_before", "b_before"),
        "gain": difference("b_after", "b_before"),
        "forgetting": difference("a_before", "a_after"),
        "bwt": difference("a_after", "a_before"),
        "mean_after": sum(after) / len(after) if after else None,
    }


def phase_sizes(counts: pd.DataFrame, test_sets: Sequence[str]) -> dict[str, int]:
    """The number of questions behind each of the accuracies before and after."""
    return {name: int(part["total"].sum()) for name, part in _phase_parts(counts, test_sets)}


def _phase_parts(counts: pd.DataFrame, test_sets: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    points = counts[(counts["predictor"] == MODEL) & (counts["occasion"] == "curve")]
    position = points["position"]
    moments = {"before": position == 0, "after": (position > 0) & (position == position.max())}
    question_types = sorted(set(points["group"]) - {"unknown"})
    for name, (moment, is_then) in product(test_sets, moments.items()):
        part = points[is_then & (points["test_set"] == name)]
        yield f"{name}_{moment}", part
        for question_type in question_types:
            yield f"{name}_{moment}_{question_type}", part[part["group"] == question_type]
        for novelty in ("seen", "novel"):
            yield f"{name}_{moment}_{novelty}_pairs", part[part["pairs"] == novelty]
