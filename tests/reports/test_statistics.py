import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from colorfast.benchmarks.studies.coverage import METRICS, World, coverage
from colorfast.reports.csv_files import Coded
from colorfast.reports.photographs import FinalAnswers, noise_of_differences, noise_of_mean
from colorfast.reports.statistics import half_width, holm, paired_differences

# Student's own example (1908): the hours of sleep that ten patients gained from two drugs.
SLEEP = pd.DataFrame(
    {
        "first": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
        "second": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    }
)


def test_an_interval_worked_by_hand():
    # s = 2, n = 3, and t(0.975, 2) = 4.303
    assert half_width(np.array([1, 3, np.nan, 5])) == pytest.approx(4.303 * 2 / 3**0.5, abs=1e-3)
    assert np.isnan(half_width(np.array([1.0])))


def test_students_paired_example():
    [pair] = paired_differences(SLEEP).itertuples()
    assert (pair.difference, pair.half_width) == pytest.approx((-1.58, 0.8799), abs=1e-4)
    assert pair.p == pair.p_corrected == pytest.approx(0.002833, abs=1e-6)


def test_holm_worked_by_hand():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005, 0.9])) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@given(st.integers(0, 10**6))
def test_only_shared_seeds_are_paired_and_the_test_is_scipys(seed):
    random = np.random.default_rng(seed)
    scores = pd.DataFrame(random.normal(size=(6, 3))).mask(random.random((6, 3)) < 0.3)
    for pair in paired_differences(scores).itertuples():
        both = scores[[pair.first, pair.second]].dropna().to_numpy().T
        assert pair.seeds == both.shape[1]
        assert pair.p == pytest.approx(stats.ttest_rel(*both).pvalue if pair.seeds >= 3 else np.nan, nan_ok=True)


def test_a_difference_that_no_seed_changes_is_not_called_significant():
    pairs = paired_differences(pd.DataFrame({"a": [0.7] * 5, "b": [0.6] * 5}))
    assert not pairs["distinguishable"].any()


@pytest.mark.parametrize(("groups", "lowest"), [(2, 0.035), (6, 0.015)])
def test_groups_from_one_distribution_are_called_different_about_5_per_cent_of_the_time(groups, lowest):
    random = np.random.default_rng(0)
    trials = random.normal(size=(1500, 5, groups)) + random.normal(size=(1500, 5, 1))  # seeds share some noise
    share = np.mean([paired_differences(pd.DataFrame(own))["distinguishable"].any() for own in trials])
    assert lowest < share < 0.065


def answers(is_right, photograph):
    return FinalAnswers(Coded(np.zeros(len(is_right), int), ["seen"]), np.asarray(photograph), np.asarray(is_right), "")


@given(st.lists(st.booleans(), min_size=3, max_size=30), st.integers(1, 4))
def test_copies_of_a_crop_in_its_photograph_do_not_narrow_the_interval(is_right, copies):
    run = answers(np.repeat(is_right, copies), np.repeat(np.arange(len(is_right)), copies))
    noise = noise_of_mean(dict.fromkeys(range(3), run), METRICS["accuracy"])
    expected = stats.t.ppf(0.975, len(is_right) - 1) * np.std(is_right, ddof=1) / len(is_right) ** 0.5
    assert half_width(np.full(3, np.mean(is_right)), noise) == pytest.approx(expected, abs=1e-6)


def test_rows_with_other_seeds_are_compared_on_those_that_they_share():
    random = np.random.default_rng(0)
    skills = random.random((3, 40))
    rows = [
        {seed: answers(skill + random.random(40) / 4 > 0.6, np.arange(40)) for seed in seeds}
        for skill, seeds in zip(skills, [(0, 1, 2), (1, 2, 3), (0, 1, 2)], strict=True)
    ]
    variance = noise_of_differences(rows, METRICS["accuracy"]).variance
    first, second = (rows[0][seed].is_right.astype(int) - rows[1][seed].is_right for seed in (1, 2))
    assert variance[0, 1] == variance[1, 0] == pytest.approx(np.cov(first, second)[0, 1] / 40)


def test_intervals_cover_a_known_truth_where_those_over_seeds_alone_do_not():
    mean, difference, seeds_alone = coverage(World(3, 55, 0.05), METRICS["harmonic mean"], trials=600)
    assert 0.93 <= mean <= 0.985 and 0.93 <= difference <= 0.985 and seeds_alone < 0.8
