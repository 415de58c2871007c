"""A finished run's tables, checked against its result and reduced to what the report shows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from colorfast.reports import record
from colorfast.reports.counts import FINAL, MODEL
from colorfast.reports.csv_files import read_columns
from colorfast.reports.photographs import FinalAnswers
from colorfast.storage import exists

RAISED_ACCURACIES = np.linspace(0, 1, 51)
LOGGED_PLACES = 101  # logged values are averaged within each per cent of training, from 0 to 100


@dataclass(frozen=True)
class GroupHistory:
    """The accuracy in the first test set on each group that was learned, in order of arrival."""

    names: list[str]
    examples: np.ndarray  # [groups]
    learned: np.ndarray  # [groups], just after learning the group
    along: np.ndarray  # [groups, points], NaN until the group is learned
    could_forget: np.ndarray  # [groups], whether training went on after it


@dataclass(frozen=True, eq=False)
class Summary:
    run: record.Run
    progress: np.ndarray  # [points], the share of training done
    curves: dict[str, np.ndarray]  # for each test set that is not empty, [points]
    is_sampled: bool  # whether the curves use samples of the test sets
    history: GroupHistory | None  # None if nothing had time to be forgotten
    answers: Counter[tuple[str, str]]  # by (label, predicted)
    final: FinalAnswers
    calibrated: np.ndarray | None  # the lowered accuracy at each of RAISED_ACCURACIES, and 0 at those never reached
    logged: dict[str, np.ndarray]  # by name, [LOGGED_PLACES]. NaN where nothing finite was logged

    @property
    def folder(self) -> Path:
        return self.run.folder

    @property
    def header(self) -> dict[str, Any]:
        return self.run.result

    @property
    def seed(self) -> int:
        return self.run.result["seed"]


class _Counts:
    """The columns of counts.csv."""

    def __init__(self, path: Path) -> None:
        texts, numbers = read_columns(
            path, ["predictor", "occasion", "test_set", "group"], ["position", "correct", "total"]
        )
        self.predictor, self.occasion, self.test_set, (self.group, self.group_names) = texts
        self.position, self.correct, self.total = numbers

    def accuracy(self, rows: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
        """The accuracy of the chosen `rows` in each of `size` cells. `cells` holds the cell of every row."""
        correct = np.bincount(cells[rows], self.correct[rows], size)
        total = np.bincount(cells[rows], self.total[rows], size)
        return correct / np.where(total, total, np.nan)


def summarise(run: record.Run) -> Summary:
    """Raises ValueError or LookupError if the run's files are damaged."""
    counts = _Counts(run.folder / record.COUNTS)
    of_model = counts.predictor.equals(MODEL)
    on_curve = of_model & counts.occasion.equals("curve")
    positions = np.unique(counts.position[on_curve])
    point = np.searchsorted(positions, counts.position)
    sizes = {name: run.result["sizes"][name] for name in run.result["test_sets"]}
    in_set = {name: counts.test_set.equals(name) for name, size in sizes.items() if size}
    curves = {name: counts.accuracy(on_curve & rows, point, len(positions)) for name, rows in in_set.items()}

    of_whole_sets = of_model & counts.occasion.equals(FINAL)
    is_sampled = bool(of_whole_sets.any())
    last_test = (of_whole_sets if is_sampled else on_curve) & (counts.position == positions[-1])
    finals = {name: counts.accuracy(last_test & rows, point, len(positions))[-1] for name, rows in in_set.items()}
    answers, final = _answers(run)
    scores_agree = all(np.isclose(score, run.metrics[name] or 0) for name, score in finals.items())
    if not scores_agree or not answers.total() == counts.total[last_test].sum() == sum(sizes.values()):
        raise ValueError(f"its tables do not agree with {record.RESULT}")
    run.exhibits  # noqa: B018 - read now, so that a damaged file is listed with the other problems

    tracked = of_model & counts.test_set.equals(run.result["test_sets"][0])
    history = _history(counts, tracked & counts.occasion.equals("after"), tracked & on_curve, positions)
    progress = positions / max(positions[-1], 1)
    return Summary(run, progress, curves, is_sampled, history, answers, final, _calibrated(run), _logged(run))


def _history(
    counts: _Counts, after_learning: np.ndarray, on_curve: np.ndarray, positions: np.ndarray
) -> GroupHistory | None:
    groups, first_rows = np.unique(counts.group[after_learning], return_index=True)
    learned_at = counts.position[after_learning][first_rows]
    if not (learned_at < positions[-1]).any():
        return None
    arrival = np.lexsort((first_rows, learned_at))
    groups, learned_at = groups[arrival], learned_at[arrival]

    group_count = len(counts.group_names)
    cells = counts.group * len(positions) + np.searchsorted(positions, counts.position)
    along = counts.accuracy(on_curve, cells, group_count * len(positions)).reshape(group_count, -1)
    return GroupHistory(
        names=[counts.group_names[group] for group in groups],
        examples=np.bincount(counts.group[after_learning], counts.total[after_learning])[groups],
        learned=counts.accuracy(after_learning, counts.group, group_count)[groups],
        along=np.where(positions >= learned_at[:, None], along[groups], np.nan),
        could_forget=learned_at < positions[-1],
    )


def _answers(run: record.Run) -> tuple[Counter[tuple[str, str]], FinalAnswers]:
    path, names = run.folder / record.PREDICTIONS, ["test_set", "label", "predicted"]
    if run.result["format"] == 1:  # its examples are named "photograph/number"
        (test_set, labels, answers, examples), _ = read_columns(path, [*names, "example"], [])
        photograph = pd.factorize(np.array([name.partition("/")[0] for name in examples.names]))[0][examples.codes]
    else:
        (test_set, labels, answers), [photograph] = read_columns(path, names, ["photograph"])
    width = len(answers.names)
    cells, totals = np.unique(labels.codes * width + answers.codes, return_counts=True)
    pairs = [(labels.names[cell // width], answers.names[cell % width]) for cell in cells.tolist()]
    is_right = pd.Index(labels.names).get_indexer(pd.Index(answers.names))[answers.codes] == labels.codes
    split = f"{run.result['split_fingerprint']} {crc32(labels.codes)}"
    final = FinalAnswers(test_set, photograph.astype(np.int32), is_right, split)
    return Counter(dict(zip(pairs, totals.tolist(), strict=True))), final


def _calibrated(run: record.Run) -> np.ndarray | None:
    if (curve := run.calibrated_curve) is None:
        return None
    _, lowered, raised = curve.to_numpy().T
    return np.append(lowered, 0)[np.searchsorted(raised, RAISED_ACCURACIES)]


def _logged(run: record.Run) -> dict[str, np.ndarray]:
    if not exists(run.folder / record.LOGGED):
        return {}
    logged = run.logged
    position, values = logged["position"].to_numpy(), logged["value"].to_numpy()
    end = max(run.result["cost"]["train_examples"], position.max(initial=1))
    places = np.ceil((LOGGED_PLACES - 1) * position / end).astype(int)
    codes, names = pd.factorize(logged["name"])
    means = {}
    for code, name in enumerate(names):
        rows = (codes == code) & np.isfinite(values)
        number = np.bincount(places[rows], minlength=LOGGED_PLACES)
        means[name] = np.bincount(places[rows], values[rows], LOGGED_PLACES) / np.where(number, number, np.nan)
    return means
