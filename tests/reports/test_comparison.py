"""Which runs pool, how rows are named, and which seeds they are ranked on."""

import csv
import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colorfast
from colorfast.reports import record, tables
from colorfast.reports.collection import collect
from colorfast.reports.comparison import compare
from colorfast.reports.differences import Differences
from colorfast.reports.ranking import Seeds, ranking_seeds
from colorfast.reports.verdict import verdict

OLD, NEW = "a" * 64, "b" * 64


def comparisons(records):
    attempts, problems = collect(records.folder)
    assert not problems
    return compare(attempts)[0]


def seeds_by_label(records):
    [comparison] = comparisons(records)
    return {entry.label: sorted(attempt.seed for attempt in entry.attempts) for entry in comparison.entries}


def summary(comparison):
    return {row["Strategy"]: row for row in csv.DictReader(io.StringIO(tables.summary_table(comparison).csv()))}


def verdict_text(comparison):
    return " ".join(verdict(comparison, Differences(comparison)))


def data(fingerprint):
    return {"name": "digits", "fingerprint": fingerprint, "origin": "a folder", "is_full": False}


@pytest.mark.parametrize(
    "change",
    [{"data": data("other")}, {"split_fingerprint": "other"}, {"scenario": "other"}, {"evaluated_on": "validation"},
     {"settings": {"stream_share": 0.5}}, {"task_fingerprint": "other"}],
)  # fmt: skip
def test_runs_on_other_data_or_splits_are_ranked_apart(records, change):
    records.row("a", [0.5, 0.5])
    records.finish("a", 2, **change)
    assert [len(comparison.summaries) for comparison in comparisons(records)] == [2, 1]


def test_a_split_may_depend_on_the_seed_but_one_seed_never_has_two(records):
    for strategy, version, seeds in (("a", "old", [0, 1]), ("b", "new", [1, 2]), ("c", "old", [0, 1, 3])):
        for seed in seeds:
            records.finish(strategy, seed, task_fingerprint="t", data=data(version), split_fingerprint=f"s{seed}")
    records.finish("d", 0, task_fingerprint="t", data=data("old"), split_fingerprint="edited")
    records.finish("d", 1, task_fingerprint="t", data=data("old"), split_fingerprint="edited")
    found = [sorted(entry.label for entry in comparison.entries) for comparison in comparisons(records)]
    assert found == [["a", "c"], ["b"], ["d"]]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ({}, {"settings": {"lr": 0.5}}, ["a", "a (lr=0.5)"]),
        ({}, {"model": "cnn"}, ["a (model=mlp)", "a (model=cnn)"]),
        ({"compared": {"clip": 1}}, {"compared": {"clip": 2}}, ["a (clip=1)", "a (clip=2)"]),
        ({"code": {"my.py": OLD}}, {"code": {"my.py": NEW, "colorfast/x.py": NEW}},
         ["a (my.py aaaaaa)", "a (my.py bbbbbb)"]),
        ({}, {"code": {"torch": "2.17.0"}}, ["a (torch 2.16.0)", "a (torch 2.17.0)"]),
        ({}, {"code": {"utils.py": NEW}}, ["a (without utils.py)", "a (utils.py bbbbbb)"]),
        ({"inputs": {"the file p": OLD}}, {"inputs": {"the file p": NEW}},
         ["a (the file p aaaaaa)", "a (the file p bbbbbb)"]),
        ({"code": {"my.py": OLD}}, {"code": {"my.py": OLD[:-1] + "b"}}, ["a (my.py aaaaaa)", "a (my.py aaaaaa) #2"]),
        ({}, {"code": {"colorfast/x.py": NEW}, "versions": {"colorfast": "0.4.0"}},
         ["a (colorfast 0.3.0)", "a (colorfast 0.4.0)"]),
        ({"settings": {"weights": "w.pt"}, "compared": {"weights": OLD}},
         {"settings": {"weights": "w.pt"}, "compared": {"weights": NEW}},
         ["a (weights=w.pt aaaaaa)", "a (weights=w.pt bbbbbb)"]),
    ],
)  # fmt: skip
def test_runs_that_differ_in_more_than_the_seed_are_named_apart(records, first, second, labels):
    records.row("a", [0.5, 0.5], **first)
    records.finish("a", 2, **second)
    assert seeds_by_label(records) == dict(zip(labels, [[0, 1], [2]], strict=True))


def test_what_cannot_change_a_result_parts_no_seeds(records):
    same = {"compared": {"weights": OLD}}
    records.finish("a", 0, settings={"weights": "w.pt"}, inputs={"the file 0": OLD}, **same)
    records.finish("a", 1, settings={"weights": "./w.pt", "eval_batch_size": 3}, inputs={"the file 1": NEW}, **same)
    records.finish("a", 2, settings={"weights": "w.pt"}, versions={"colorfast": "0.3.1"}, **same)
    assert seeds_by_label(records) == {"a": [0, 1, 2]}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"a": [0.9, 0.5, 0.7], "b": [0.8, 0.41, 0.59]}, "a leads with 70.0% on the set “Test”, 10.0"),
        (
            {"a": [0.9, 0.5, 0.7], "b": [0.5, 0.8, 0.6], "c": [0.5, 0.1, 0.31]},
            "but no clear lead over b. Its lead over the rest is clear",
        ),
        ({"a": [0.9, 0.91], "b": [0.1, 0.1]}, "No winner is claimed"),
        ({"a": [0.5]}, "a reaches 50.0%"),
        ({}, "nothing to rank"),
        ({"a": [0.5, None], "b": [None, 0.5]}, "share no finished seed"),
        ({"a": [0.5, 0.7, None], "b": [0.4, 0.4, None]}, "a has the highest mean, 60.0%"),
    ],
)
def test_the_verdict_never_names_an_unranked_row(records, rows, words):
    records.row("top", [1, 1, 1], unranked="upper bound")
    records.row("cheat", [0.99, 0.98, 0.99], unranked="read future examples")
    for strategy, scores in rows.items():
        records.row(strategy, scores)
    [comparison] = comparisons(records)
    assert words in verdict_text(comparison)
    assert {"top, upper bound", "cheat, read future examples"} <= summary(comparison).keys()


def test_a_row_that_fails_on_its_worst_seeds_does_not_lead(records):
    records.row("steady", [0.4, 0.41, 0.39, 0.2, 0.21, 0.19])
    records.row("fragile", [0.5, 0.52, 0.49, None, None, None])
    [comparison] = comparisons(records)
    assert verdict_text(comparison).startswith("steady reaches 30.0%")
    assert "fragile failed on 3 of 6 seeds" in verdict_text(comparison)
    rows = summary(comparison)
    assert list(rows) == ["steady", "fragile"] and not tables.difference_table(comparison, Differences(comparison)).rows
    assert rows["fragile"]["Remarks"].startswith("Not ranked.")
    assert "Failed on seeds 3 to 5: The loss became NaN." in rows["fragile"]["Remarks"]

    table = colorfast.results(records.folder).query("metric == 'forgetting' and label == 'fragile'")
    assert table["failure"].tolist() == [None] * 3 + ["The loss became NaN."] * 3
    assert np.isnan(table["value"]).tolist() == [False] * 3 + [True] * 3 and not table["ranked"].any()


def test_means_are_over_the_shared_seeds_and_a_trial_does_not_shrink_them(records):
    records.row("a", [0.3, 0.3, 0.3, 0.3, 0.9])
    records.row("b", [0.4, 0.41, 0.39, 0.4])
    records.row("trial", [0.99])
    [comparison] = comparisons(records)
    rows = summary(comparison)
    assert [(name, float(row["Test"])) for name, row in rows.items()] == [
        ("b", pytest.approx(40)), ("a", pytest.approx(30)), ("trial", pytest.approx(99)),
    ]  # fmt: skip
    assert "leave out seed 4" in rows["a"]["Remarks"] and "Not ranked" in rows["trial"]["Remarks"]
    assert "ranked on seeds 0 to 3" in tables.summary_table(comparison).latex()
    assert verdict_text(comparison).startswith("b leads") and "trial" in verdict_text(comparison)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([range(10), range(10), range(9)], range(9)),
        ([range(10), range(10), range(3)], range(10)),
        ([range(10), range(3)], range(3)),
        ([range(10), [0]], range(10)),
        ([range(10), range(10), *[[0]] * 50], range(10)),
        ([range(3), range(3, 6)], range(3)),
        ([range(5), range(2, 7)], range(2, 5)),
    ],
)
def test_the_choice_of_seeds(rows, expected):
    assert ranking_seeds([Seeds(frozenset(seeds), frozenset()) for seeds in rows]) == list(expected)


@given(st.lists(st.lists(st.booleans(), min_size=5, max_size=5), max_size=4))
def test_failures_remove_no_seed_from_a_row_that_finished_them_all(outcomes):
    everything = frozenset(range(5))
    finished = [frozenset(np.flatnonzero(row).tolist()) for row in outcomes] + [everything]
    assert ranking_seeds([Seeds(seeds, everything - seeds) for seeds in finished]) == [0, 1, 2, 3, 4]


def test_a_failure_is_hidden_only_by_the_same_run_finished(records):
    records.fail("a", 0, "Killed.")
    records.finish("a", 0, inputs={"the file p": NEW})
    records.fail("a", 0, "Bad prior.", inputs={"the file p": OLD})
    table = colorfast.results(records.folder).query("metric == 'test'")
    assert dict(zip(table["label"], table["failure"], strict=True)) == {
        "a (the file p bbbbbb)": None,
        "a (the file p aaaaaa)": "Bad prior.",
    }


def test_unfinished_damaged_and_copied_runs_are_listed_and_not_counted(records):
    folders = records.row("a", [0.5] * 8)
    shutil.copytree(folders[-1], records.folder / "z copy")
    (records.folder / "loop").symlink_to(records.folder)
    (folders[0] / "result.json").rename(folders[0] / "start.json")
    (folders[1] / "result.json").write_text('{"format": 2}')
    (folders[2] / "counts.csv").write_text("\n".join((folders[2] / "counts.csv").read_text().splitlines()[:40]))
    (folders[3] / "examples.json").write_text("[")
    (folders[4] / "predictions.csv").unlink()
    (folders[5] / "source").mkdir()
    (folders[5] / "source/counts.csv").touch()
    record.save_failure(records.folder / "early", "No such model.")
    table = colorfast.results([records.folder, records.folder])
    assert set(table["folder"]) == set(map(str, folders[5:]))
    problems = dict(table.attrs["problems"])
    assert "No such model." in problems.pop(str(records.folder / "early"))
    assert problems.keys() == set(map(str, [*folders[:5], records.folder / "z copy"]))
