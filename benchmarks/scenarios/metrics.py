"""The metrics of any stream, as pure functions of a run's raw counts. docs/metrics.md gives the formulas."""

from collections.abc import Sequence

import pandas as pd

# Words of counts.csv. `reports` has its own copies, so that no edit there can change a metric.
MODEL = "model"  # the `predictor` of counts that are not a blind baseline's
FINAL = "final"  # the `occasion` of the last test of whole sets, if the curves use samples of them
FIRST_PHASE = "first phase"  # the `occasion` of the validation counts of a first phase
BEFORE_SWITCH, AFTER_SWITCH = "before switch", "after switch"  # the `occasion` of tests of the earlier groups
SEEN, NOVEL = COMBINATIONS = ("seen", "novel_combination")  # the test sets that recombination is measured on

type Metrics = dict[str, float | None]


def stream_metrics(counts: pd.DataFrame, test_sets: Sequence[str]) -> Metrics:
    """The model's metrics. Those about the course of the run use the first test set."""
    counts = counts[counts["predictor"] == MODEL]
    tracked = counts[counts["test_set"] == test_sets[0]]
    along = {"anytime": anytime_accuracy(tracked), **transfer(tracked), "stability_gap": stability_gap(tracked)}
    return final_accuracies(counts, test_sets) | along


def baseline_metrics(counts: pd.DataFrame, test_sets: Sequence[str]) -> dict[str, Metrics]:
    """The accuracies of each blind baseline."""
    baselines = counts[counts["predictor"] != MODEL].groupby("predictor")
    return {str(name): final_accuracies(baseline_counts, test_sets) for name, baseline_counts in baselines}


def final_accuracies(counts: pd.DataFrame, test_sets: Sequence[str]) -> Metrics:
    """One predictor's last accuracy on each test set: overall, and as the mean over labels."""
    occasion = FINAL if (counts["occasion"] == FINAL).any() else "curve"
    points = counts[counts["occasion"] == occasion]
    final = points[points["position"] == points["position"].max()]
    parts = {name: final[final["test_set"] == name] for name in test_sets}
    overall = {name: mean_accuracy(part, "test_set") for name, part in parts.items()}
    balanced = {f"{name}_balanced": mean_accuracy(part, "label") for name, part in parts.items()}
    if not overall.keys() >= set(COMBINATIONS):
        return overall | balanced
    return overall | balanced | {"harmonic_mean": harmonic_mean(overall[SEEN], overall[NOVEL])}


def harmonic_mean(seen: float | None, novel: float | None) -> float | None:
    if seen is None or novel is None:
        return None
    return 2 * seen * novel / (seen + novel) if seen + novel else 0.0


def anytime_accuracy(counts: pd.DataFrame) -> float | None:
    """The mean, over evaluation points, of the accuracy on the groups that have arrived."""
    return mean_accuracy(counts[(counts["occasion"] == "curve") & counts["arrived"]], "position")


def transfer(counts: pd.DataFrame) -> Metrics:
    """Forgetting, backward and forward transfer, and the worst-case accuracy, as means over groups.

    A group is learned at its `after` counts, which are taken at the end of the first experience that teaches it.
    Its `before` counts are from just before that experience. Without such counts, the metrics are None.
    """
    position = counts["position"]
    end = position.max()
    on_curve = counts["occasion"] == "curve"
    untrained = _accuracy(counts[on_curve & (position == 0)], ["group"])
    final = _accuracy(counts[on_curve & (position == end)], ["group"])
    just_before = _accuracy(counts[counts["occasion"] == "before"], ["group"])

    # Groups that are learned at the very end have had no time to be forgotten.
    learned = counts[(counts["occasion"] == "after") & (position < end)]
    just_after = _accuracy(learned, ["group"])
    learned_at = learned.groupby("group")["position"].first().reindex(counts["group"]).to_numpy()
    # The final test of the whole set is left out: all other counts are of a sample, and cannot be compared with it.
    since_learned = counts[(position >= learned_at) & (counts["occasion"] != FINAL)]
    history = _accuracy(since_learned, ["group", "position", "occasion"])
    best = history[~history.index.isin([BEFORE_SWITCH, AFTER_SWITCH], level="occasion")].groupby("group").max()
    worst = history.groupby("group").min().combine_first(final)
    return {
        "forgetting": _mean(best - final),
        "bwt": _mean(final - just_after),
        "fwt": _mean(just_before - untrained),
        "worst_case": _mean(worst) if len(history) else None,
    }


def stability_gap(counts: pd.DataFrame) -> float | None:
    """The mean, over switches to a new experience, of the deepest fall that its first steps cause on earlier groups."""
    before, after = (
        _accuracy(counts[counts["occasion"] == name], ["position"]) for name in (BEFORE_SWITCH, AFTER_SWITCH)
    )
    switches = before.index[before.index.searchsorted(after.index) - 1]
    return _mean((before - after.groupby(switches).min()).clip(lower=0))


def mean_accuracy(counts: pd.DataFrame, over: str) -> float | None:
    """The mean of correct / total over the values of a column, or None if there are no counts."""
    return _mean(_accuracy(counts, [over]))


def _accuracy(counts: pd.DataFrame, by: list[str]) -> pd.Series:
    sums = counts.groupby(by)[["correct", "total"]].sum()
    return sums["correct"] / sums["total"]


def _mean(values: pd.Series) -> float | None:
    defined = values.dropna()
    return float(defined.mean()) if len(defined) else None
