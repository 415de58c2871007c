"""A finished run's tables, checked against its result and reduced to what figures show."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colorfast.reports import record
from colorfast.reports.counts import FINAL, MODEL
from colorfast.reports.csv_files import read_categories


@dataclass(frozen=True, eq=False)
class Summary:
    run: record.Run
    progress: np.ndarray  # [points], the share of training done
    curves: dict[str, np.ndarray]  # for each test set that is not empty, [points]
    is_sampled: bool  # whether the curves use samples of the test sets
    changes: np.ndarray | None  # [groups in order of arrival, points]: accuracy less that just after learning
    confusions: pd.Series  # counts by (label, predicted)

    @property
    def folder(self) -> Path:
        return self.run.folder

    @property
    def header(self) -> dict[str, Any]:
        return self.run.result

    @property
    def seed(self) -> int:
        return self.run.result["seed"]


def summarise(run: record.Run) -> Summary:
    """Raises ValueError or LookupError if the run's files are damaged."""
    counts = read_categories(run.folder / record.COUNTS)
    counts = counts[counts["predictor"] == MODEL]
    points = counts[counts["occasion"] == "curve"]
    positions, point = np.unique(points["position"], return_inverse=True)
    sizes = {name: run.result["sizes"][name] for name in run.result["test_sets"]}
    set_names = counts["test_set"].cat.categories
    by_set = dict(zip(set_names, _accuracy(points, "test_set", point, len(positions)), strict=True))
    curves = {name: by_set[name] for name, size in sizes.items() if size}

    whole = counts[counts["occasion"] == FINAL]
    finals = dict(zip(set_names, _accuracy(whole, "test_set", 0, 1), strict=True)) if len(whole) else curves
    predictions = read_categories(run.folder / record.PREDICTIONS, usecols=["label", "predicted"])
    scores_agree = all(np.isclose(finals[name][-1], run.metrics[name] or 0) for name in curves)
    last_test = whole if len(whole) else points
    tested = last_test["total"].to_numpy()[last_test["position"].to_numpy() == positions[-1]].sum()
    if not scores_agree or not len(predictions) == tested == sum(sizes.values()):
        raise ValueError(f"its tables do not agree with {record.RESULT}")
    run.exhibits  # noqa: B018 - read now, so that a damaged file is listed with the other problems

    changes = None
    learned = counts[counts["occasion"] == "after"]
    if len(learned):
        tracked = (points["test_set"] == run.result["test_sets"][0]).to_numpy()
        changes = _changes(learned, _accuracy(points[tracked], "group", point[tracked], len(positions)), positions)
    confusions = predictions.groupby(["label", "predicted"], observed=True).size()
    return Summary(run, positions / max(positions[-1], 1), curves, len(whole) > 0, changes, confusions)


def _changes(learned: pd.DataFrame, along: np.ndarray, positions: np.ndarray) -> np.ndarray | None:
    """`along` is [groups, points]. A change is NaN until its group is learned."""
    groups, first_rows = np.unique(learned["group"].cat.codes, return_index=True)
    learned_at = learned["position"].to_numpy()[first_rows]
    if learned_at.min() >= positions[-1]:  # nothing had time to be forgotten
        return None
    changes = (along - _accuracy(learned, "group", 0, 1))[groups]
    changes = np.where(positions >= learned_at[:, None], changes, np.nan)
    return changes[np.lexsort((first_rows, learned_at))]


def _accuracy(counts: pd.DataFrame, column: str, point: np.ndarray | int, points: int) -> np.ndarray:
    """[the column's categories, points]"""
    size = len(counts[column].cat.categories) * points
    cells = counts[column].cat.codes.to_numpy(int) * points + point
    correct, total = (np.bincount(cells, counts[name].to_numpy(float), size) for name in ("correct", "total"))
    return (correct / np.where(total, total, np.nan)).reshape(-1, points)
