"""Every metric, as a pure function of a run's raw counts. docs/metrics.md gives the formulas."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

MODEL = "model"  # the `predictor` of counts that are not a blind baseline's
FINAL = "final"  # the `occasion` of the last test of whole sets, if the curves use samples of them
FIRST_PHASE = "first phase"  # the `occasion` of the validation counts of a first phase
Metrics = dict[str, float | None]


def run_metrics(counts: pd.DataFrame, test_sets: Sequence[str]) -> Metrics:
    """The model's metrics. Those about the course of the run use the first test set."""
    counts = counts[counts["predictor"] == MODEL]
    tracked = counts[counts["test_set"] == test_sets[0]]
    return final_accuracies(counts, test_sets) | {"anytime": anytime_accuracy(tracked)} | transfer(tracked)


def phase_metrics(counts: pd.DataFrame, test_sets: Sequence[str]) -> Metrics:
    """The model's metrics in a scenario with a first phase. What needs a second phase is None without one."""
    metrics = final_accuracies(counts[counts["predictor"] == MODEL], test_sets)
    metrics |= {name: _mean(_accuracy(part, ["test_set"])) for name, part in _phase_parts(counts, test_sets)}

    def difference(first: str, second: str) -> float | None:
        minuend, subtrahend = metrics.get(first), metrics.get(second)
        return None if minuend is None or subtrahend is None else minuend - subtrahend

    return metrics | {
        "zero_shot_gap": difference("a_before", "b_before"),
        "gain": difference("b_after", "b_before"),
        "forgetting": difference("a_before", "a_after"),
        "bwt": difference("a_after", "a_before"),
    }


def headline(result: Mapping[str, Any]) -> float | None:
    """What runs are ranked by: `seen` on GQA, `clevr` on CLEVR, and after a second phase the test sets' mean."""
    metrics = result["metrics"]
    if not result["first_phase"] or not result["sizes"]["experiences"]:
        return metrics["clevr" if result["first_phase"] else "seen"]
    finals = [metrics[name] for name in result["test_sets"] if metrics[name] is not None]
    return sum(finals) / len(finals) if finals else None


def phase_sizes(counts: pd.DataFrame, test_sets: Sequence[str]) -> dict[str, int]:
    """The number of questions behind each of the accuracies before and after."""
    return {name: int(part["total"].sum()) for name, part in _phase_parts(counts, test_sets)}


def first_phase_curve(counts: pd.DataFrame) -> pd.Series:
    """Validation accuracy by the number of first-phase examples trained on."""
    return _accuracy(counts[counts["occasion"] == FIRST_PHASE], ["position"])


def _phase_parts(counts: pd.DataFrame, test_sets: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    points = counts[(counts["predictor"] == MODEL) & (counts["occasion"] == "curve")]
    position = points["position"]
    moments = {"before": position == 0, "after": (position > 0) & (position == position.max())}
    for name, (moment, is_then) in product(test_sets, moments.items()):
        part = points[is_then & (points["test_set"] == name)]
        yield f"{name}_{moment}", part
        for kind in sorted(set(points["group"]) - {"unknown"}):
            yield f"{name}_{moment}_{kind}", part[part["group"] == kind]
        for novelty in ("seen", "novel"):
            yield f"{name}_{moment}_{novelty}_pairs", part[part["pairs"] == novelty]


def baseline_metrics(counts: pd.DataFrame, test_sets: Sequence[str]) -> dict[str, Metrics]:
    baselines = counts[counts["predictor"] != MODEL].groupby("predictor")
    return {str(name): final_accuracies(own, test_sets) for name, own in baselines}


def curves(counts: pd.DataFrame) -> pd.DataFrame:
    """The model's accuracy, with a row for each evaluation point and a column for each test set."""
    points = counts[(counts["predictor"] == MODEL) & (counts["occasion"] == "curve")]
    return _accuracy(points, ["position", "test_set"]).unstack()


def final_accuracies(counts: pd.DataFrame, test_sets: Sequence[str]) -> Metrics:
    points = counts[counts["occasion"] == (FINAL if (counts["occasion"] == FINAL).any() else "curve")]
    final = points[points["position"] == points["position"].max()]
    parts = {name: final[final["test_set"] == name] for name in test_sets}
    overall = {name: _mean(_accuracy(part, ["test_set"])) for name, part in parts.items()}
    return overall | {f"{name}_balanced": _mean(_accuracy(part, ["label"])) for name, part in parts.items()}


def anytime_accuracy(counts: pd.DataFrame) -> float | None:
    """The mean, over evaluation points, of the accuracy on the groups that have arrived."""
    return _mean(_accuracy(counts[(counts["occasion"] == "curve") & counts["arrived"]], ["position"]))


def transfer(counts: pd.DataFrame) -> Metrics:
    """Forgetting, and backward and forward transfer: None unless each experience teaches one group."""
    position, end = counts["position"], counts["position"].max()
    on_curve = counts["occasion"] == "curve"
    untrained = _accuracy(counts[on_curve & (position == 0)], ["group"])
    final = _accuracy(counts[on_curve & (position == end)], ["group"])
    just_before = _accuracy(counts[counts["occasion"] == "before"], ["group"])

    learned = counts[(counts["occasion"] == "after") & (position < end)]  # all groups but the last
    just_after = _accuracy(learned, ["group"])
    learned_at = learned.groupby("group")["position"].first().reindex(counts["group"]).to_numpy()
    best = _accuracy(counts[position >= learned_at], ["group", "position", "occasion"]).groupby("group").max()
    return {"forgetting": _mean(best - final), "bwt": _mean(final - just_after), "fwt": _mean(just_before - untrained)}


def _accuracy(counts: pd.DataFrame, by: list[str]) -> pd.Series:
    sums = counts.groupby(by)[["correct", "total"]].sum()
    return sums["correct"] / sums["total"]


def _mean(values: pd.Series) -> float | None:
    defined = values.dropna()
    return float(defined.mean()) if len(defined) else None
