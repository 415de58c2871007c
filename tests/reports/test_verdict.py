"""What a report claims, about the ranking and about any two rows."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from colorfast.reports.differences import Reading

HIGH, LOW = [0.9, 0.8, 0.85], [0.3, 0.21, 0.24]


@pytest.fixture
def verdict_of(records, section_of):
    def verdict(rows, **options):
        for strategy, scores in rows.items():
            records.row(strategy, scores, **options)
        return section_of(records.folder).verdict

    return verdict


@pytest.mark.parametrize("other", [[0.4, 0.5, 0.6], [0.6, 0.4, 0.5]])
def test_a_tie_is_no_lead(verdict_of, other):
    assert verdict_of({"a": [0.4, 0.5, 0.6], "b": other, "c": LOW})[0] == "a and b tie at 50.0% on the set “Test”."


def test_a_lead_that_no_seed_changes_is_not_tested(verdict_of):
    assert "the same on every seed, so it cannot be tested" in verdict_of({"a": [0.6] * 3, "b": [0.5] * 3})[0]


def test_each_test_set_has_its_own_leader(verdict_of):
    rows = {"a": list(zip(HIGH, LOW, strict=True)), "b": list(zip(LOW, HIGH, strict=True))}
    first, second, last = verdict_of(rows, test_sets=["old", "new"])
    assert first.startswith("a leads with 85.0% on the set “Old”") and second.startswith("b leads with 85.0% on “New”")
    assert last.startswith("With only 3 seeds")


@pytest.mark.parametrize(
    ("blind", "words"),
    [(9, "No ranked row scores above"), (5, "b does not score above"), (1, "Every ranked row scores above")],
)
def test_rows_are_held_against_the_blind_baseline(verdict_of, blind, words):
    sentence = f"{words} the blind baseline “one guess”, which gets {blind}0.0% on “Test” and sees no scan."
    assert sentence in verdict_of({"a": HIGH, "b": LOW}, blind=blind)


@pytest.mark.parametrize(("bound", "words"), [(0.8, "a scores above the “upper bound” joint"), (0.9, "gets 90.0%")])
def test_the_leader_is_held_against_the_upper_bound(records, verdict_of, bound, words):
    records.row("joint", [bound] * 3, unranked="upper bound")
    assert words in verdict_of({"a": HIGH})[1]


@pytest.mark.parametrize(
    ("evaluated_on", "words"), [("test", "values of lr were tried on the test data"), ("validation", "not as final")]
)
def test_a_sweep_of_a_setting_names_validation(records, verdict_of, evaluated_on, words):
    records.row("a", LOW, settings={"lr": 1.0}, evaluated_on=evaluated_on)
    assert words in verdict_of({"a": HIGH}, evaluated_on=evaluated_on)[1]


def test_any_two_rows_are_compared_as_scipy_does(records, section_of):
    scores = {
        "a": [0.9, 0.5, 0.7, 0.8],
        "b": [0.8, 0.43, 0.55, 0.76],
        "c": [0.1, 0.5, 0.3, 0.2],
        "d": [0.3, 0, 0.1, 0.2],
    }
    for strategy, row in scores.items():
        records.row(strategy, row)
    section = section_of(records.folder)
    found = {}
    for first, second in permutations(section.comparison.entries, 2):
        difference = found[first.label, second.label] = section.differences.between(first, second, "test")
        test = stats.ttest_rel(scores[first.label], scores[second.label])
        interval = difference.difference + np.array([-1, 1]) * difference.half_width
        assert (difference.p, *interval) == pytest.approx((test.pvalue, *test.confidence_interval()))
        assert difference.wins == np.greater(scores[first.label], scores[second.label]).sum()
    assert found["a", "d"].p_corrected == pytest.approx(6 * found["a", "d"].p)
    assert (found["a", "d"].reading, found["d", "a"].reading) == (Reading.HIGHER, Reading.LOWER)
    assert (found["a", "b"].reading, found["c", "d"].reading) == (Reading.UNCERTAIN, Reading.UNCLEAR)


def test_unranked_rows_can_be_compared_but_change_no_ranked_pair(records, section_of):
    records.row("a", [*HIGH, 0.8])
    records.row("b", [*LOW, 0.2])
    records.row("joint", [0.99, 0.9, 0.96, 0.9], unranked="upper bound")
    records.row("fragile", [0.99, 0.9, 0.96, None])
    records.row("late", [0.5], first_seed=7)
    section = section_of(records.folder)
    rows = {entry.label: entry for entry in section.comparison.entries}
    found = {name: section.differences.between(rows["a"], rows[name], "test") for name in rows.keys() - {"a"}}
    assert found["b"].p_corrected == found["b"].p
    assert {name: difference.reading for name, difference in found.items()} == {
        "b": Reading.HIGHER, "joint": Reading.LOWER, "fragile": Reading.FAILED, "late": Reading.NO_SEEDS,
    }  # fmt: skip
    assert np.isnan(found["fragile"].p_corrected)


def test_a_lead_that_no_seed_changes_is_tested_on_the_photographs(verdict_of):
    # a is right on 10 more of 100 photographs, so the difference is the mean of 10 ones and 90 zeros.
    half = 100 * stats.t.ppf(0.975, 99) * stats.sem([1] * 10 + [0] * 90)
    first = verdict_of({"a": [0.6] * 3, "b": [0.5] * 3}, photographs=100)[0]
    assert f"10.0 ± {half:.1f} points ahead of b" in first


def test_the_verdict_says_when_the_leader_spent_more(records, section_of):
    for name, scores, megabytes, teraflops in (("a", HIGH, 89, 2.1), ("b", [0.5] * 3, 88, 2), ("c", LOW, 0.3, 2)):
        records.row(name, scores, cost={"memory_bytes": megabytes * 1e6, "train_flops": teraflops * 1e12})
    verdict = section_of(records.folder).verdict
    assert verdict[1] == "a kept more than c (89.00 against 0.30 MB)." and "computed" not in " ".join(verdict)
    records.row("d", [0.1] * 3, cost={"memory_bytes": 0, "train_flops": 1e12})
    section = section_of(records.folder)
    assert section.verdict[1:3] == [
        "a kept more than c (89.00 against 0.30 MB), and more than 1 other row.",
        "a computed more than d (2.10 against 1.00 TFLOP).",
    ]
    assert {"cost-train_flops", "cost-memory_bytes"} <= {c.name for g in section.galleries for c in g.charts}
