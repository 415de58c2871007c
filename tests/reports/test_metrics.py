import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast.benchmarks.scenarios.clevr.metrics import phase_metrics
from colorfast.benchmarks.scenarios.metrics import baseline_metrics, stream_metrics
from colorfast.reports.counts import curves

SETS = ["seen", "novel"]


def row(occasion, position, group, correct, total=10, *, arrived=True, test_set="seen", label="red", who="model"):
    names = {"predictor": who, "occasion": occasion, "test_set": test_set, "group": group, "label": label}
    return names | {"position": position, "arrived": arrived, "correct": correct, "total": total}


def from_matrix(matrix):
    """Counts for matrix[i][j]: correct out of 10 on object j after i objects, with a curve point after each."""
    rows = []
    for i, scores in enumerate(matrix):
        for j, correct in enumerate(scores):
            occasions = ["curve"] + ["after"] * (j == i - 1) + ["before"] * (j == i > 0)
            rows += [row(occasion, 100 * i, f"object {j}", correct, arrived=j < i) for occasion in occasions]
    return pd.DataFrame(rows)


def test_a_hand_worked_matrix():
    counts = from_matrix([[1, 2, 0], [6, 3, 1], [9, 8, 4], [5, 9, 7]])
    assert stream_metrics(counts, SETS) == pytest.approx(
        {
            "seen": 21 / 30,
            "seen_balanced": 21 / 30,
            "novel": None,
            "novel_balanced": None,
            "anytime": (6 / 10 + 17 / 20 + 21 / 30) / 3,
            "forgetting": ((0.9 - 0.5) + (0.9 - 0.9)) / 2,
            "bwt": ((0.5 - 0.6) + (0.9 - 0.8)) / 2,
            "fwt": ((0.3 - 0.2) + (0.4 - 0.0)) / 2,
            "worst_case": (0.5 + 0.8 + 0.7) / 3,
            "stability_gap": None,
        }
    )
    assert curves(counts)["seen"].to_dict() == pytest.approx({0: 3 / 30, 100: 10 / 30, 200: 21 / 30, 300: 21 / 30})


@given(
    st.integers(2, 4).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 10)] * n), min_size=n + 1, max_size=n + 1))
)
def test_transfer_equals_the_textbook_sums(matrix):
    count = len(matrix[0])
    metrics = stream_metrics(from_matrix(matrix), SETS)
    sums = {
        "forgetting": sum(max(scores[j] for scores in matrix[j + 1 :]) - matrix[-1][j] for j in range(count - 1)),
        "bwt": sum(matrix[-1][j] - matrix[j + 1][j] for j in range(count - 1)),
        "fwt": sum(matrix[j][j] - matrix[0][j] for j in range(1, count)),
    }
    for name, total in sums.items():
        assert metrics[name] == pytest.approx(total / 10 / (count - 1))


def test_other_test_sets_and_baselines_do_not_leak_into_forgetting():
    counts = from_matrix([[5, 5], [5, 5], [5, 5]])
    others = [row("curve", 100, "object 0", 10, test_set="novel"), row("curve", 200, "object 0", 1, test_set="novel")]
    counts = pd.concat([counts, pd.DataFrame([*others, row("curve", 200, "object 0", 3, who="blind")])])
    metrics = stream_metrics(counts, SETS)
    assert (metrics["forgetting"], metrics["bwt"], metrics["seen"], metrics["novel"]) == (0, 0, 0.5, 0.1)
    assert baseline_metrics(counts, SETS)["blind"]["seen"] == 0.3


def test_an_untested_last_object_does_not_push_out_the_one_before():
    counts = from_matrix([[0, 0, 0], [8, 0, 0], [8, 6, 0], [8, 2, 0]])
    assert stream_metrics(counts[counts["group"] != "object 2"], SETS)["bwt"] == pytest.approx(-0.2)


def test_balanced_accuracy_weighs_colours_equally_and_transfer_needs_a_sorted_stream():
    rows = [row("curve", 9, "car", 60, 60), row("curve", 9, "bus", 12, 30), row("curve", 9, "car", 2, label="teal")]
    metrics = stream_metrics(pd.DataFrame(rows), SETS)
    assert (metrics["seen"], metrics["seen_balanced"]) == pytest.approx((0.74, (0.8 + 0.2) / 2))
    assert metrics["forgetting"] is metrics["bwt"] is metrics["fwt"] is None


def test_phase_metrics_on_a_hand_worked_table():
    columns = ["predictor", "occasion", "position", "test_set", "group", "pairs", "correct", "total"]
    rows = [
        ("model", "first phase", 900, "validation", "count", "seen", 1, 10),
        ("model", "curve", 0, "a", "count", "seen", 9, 10),
        ("model", "curve", 0, "b", "count", "novel", 2, 10),
        ("model", "curve", 0, "b", "exist", "seen", 8, 10),
        ("model", "curve", 25, "a", "count", "seen", 10, 10),
        ("model", "curve", 50, "a", "count", "seen", 7, 10),
        ("model", "curve", 50, "b", "count", "novel", 7, 10),
        ("model", "curve", 50, "b", "exist", "seen", 9, 10),
        ("model", "curve", 50, "extra", "count", "seen", 0, 10),
        ("question only", "curve", 50, "a", "count", "seen", 3, 10),
    ]
    expected = {"a_before": 0.9, "a_after": 0.7, "b_before": 0.5, "b_after": 0.8, "a": 0.7, "b": 0.8}
    expected |= {
        "zero_shot_gap": 0.4,
        "gain": 0.3,
        "forgetting": 0.2,
        "bwt": -0.2,
        "mean_after": 0.75,
        "extra_after": 0,
    }
    expected |= {"b_before_novel_pairs": 0.2, "b_after_seen_pairs": 0.9, "b_after_count": 0.7, "a_after_exist": None}
    found = phase_metrics(pd.DataFrame(rows, columns=columns).assign(label="1"), ["a", "b", "extra"], ["a", "b"])
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_groups_may_share_an_experience_and_recur():
    # The experiences teach x and y, then z and x again, then w. Correct out of 10 at positions 0, 10, 20 and 30:
    scores = {"x": [1, 6, 9, 4], "y": [0, 8, 5, 7], "z": [2, 3, 9, 1], "w": [1, 0, 5, 10]}
    rows = [row("curve", 10 * i, group, along[i]) for group, along in scores.items() for i in range(4)]
    for group, experience in {"x": 0, "y": 0, "z": 1, "w": 2}.items():
        rows.append(row("after", 10 * experience + 10, group, scores[group][experience + 1]))
        if experience:
            rows.append(row("before", 10 * experience, group, scores[group][experience]))
    metrics = stream_metrics(pd.DataFrame(rows), SETS)
    assert metrics["forgetting"] == pytest.approx((0.5 + 0.1 + 0.8) / 3)
    assert metrics["bwt"] == pytest.approx((-0.2 - 0.1 - 0.8) / 3)
    assert metrics["fwt"] == pytest.approx((0.1 + 0.4) / 2)


def test_forgetting_never_compares_a_sample_with_the_whole_test_set():
    counts = from_matrix([[0, 0], [5, 0], [5, 5]])
    whole = [row("final", 200, "object 0", 90, 100), row("final", 200, "object 1", 50, 100)]
    metrics = stream_metrics(pd.concat([counts, pd.DataFrame(whole)]), SETS)
    assert (metrics["forgetting"], metrics["seen"]) == (0, 0.7)
