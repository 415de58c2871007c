from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from colorfast.reports.paper import Paper, PaperRow

OURS = [0.84, 0.87, 0.88, 0.91]
THEIRS = np.array([0.80, 0.81, 0.82, 0.86, 0.83, 0.84])


def row(scores, is_full=True, **published):
    result = {"data": {"is_full": is_full}, "evaluated_on": "test", "ineffective": [], "notes": []}
    runs = [SimpleNamespace(metrics={"test": score}, result=result) for score in scores]
    return PaperRow("ER", "test", THEIRS.mean(), runs, **published)


def test_the_difference_has_welchs_interval_or_ours_alone_without_a_published_spread():
    for published, test in (
        ({"published_sd": THEIRS.std(ddof=1), "published_runs": 6}, stats.ttest_ind(OURS, THEIRS, equal_var=False)),
        ({}, stats.ttest_1samp(np.array(OURS) - THEIRS.mean(), 0)),
    ):
        difference, half_width = row(OURS, **published).difference()
        assert (difference - half_width, difference + half_width) == pytest.approx(test.confidence_interval())


def test_one_seed_has_no_interval_and_no_seed_no_difference():
    spread = {"published_sd": 0.0004, "published_runs": 10}
    table = Paper("a paper", [row([0.8], **spread), row([], **spread)], {}).table()
    assert table.headings[2:5] == ["Published, %", "Published SD", "Difference"]
    assert [cell.text for cell in table.rows[0].cells[1:5]] == ["80.0", "82.7", "0.04", "\N{MINUS SIGN}2.7"]
    assert table.rows[1].cells[4].text == "n/a"


def test_other_data_gets_no_published_number_and_no_difference():
    paper = Paper("a paper", [row(OURS, is_full=False, published_sd=0.01, published_runs=10)], {})
    assert paper.table().headings == ["Row", "Ours, %", "Seeds", "Metric", "Note"] and "82.7" not in paper.text()


def test_changed_settings_travel_with_the_table_into_its_files():
    table = Paper("a paper", [row(OURS)], {"order": "shuffled"}).table()
    assert "order=shuffled" in table.csv() and "order=shuffled" in table.latex()
