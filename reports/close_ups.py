"""Heatmaps of one row: what it forgot, and what it confuses."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns

from colorfast.reports import statistics
from colorfast.reports.description import Nouns, plural
from colorfast.reports.entry import Entry
from colorfast.reports.figures import align
from colorfast.reports.style import Plot, new_axes, plot_of, printable
from colorfast.reports.wording import shortened

MOST_LABELS = 30  # in a confusion matrix
_NO_ANSWER = ""


def forgetting(entry: Entry, number: int, nouns: Nouns) -> Iterator[Plot]:
    matrices = [summary.changes for summary in entry.scored if summary.changes is not None]
    if len(matrices) < len(entry.scored):
        return
    # Where the split depends on the seed, so may the number of tested groups.
    rows = max(map(len, matrices))
    padded = [np.pad(matrix, ((0, rows - len(matrix)), (0, 0)), constant_values=np.nan) for matrix in matrices]
    changes = 100 * statistics.mean(align(entry.scored, padded))[:, 1:]
    axes = new_axes("Training done, %", f"Tested {plural(nouns.group)}, in order of arrival")
    extent = (0, 100, rows + 0.5, 0.5)
    image = axes.imshow(changes, "RdBu", aspect="auto", vmin=-60, vmax=60, extent=extent, interpolation="none")
    axes.locator_params("y", integer=True)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="Change in accuracy, points", extend="both", fraction=0.2, pad=0.03)
    yield plot_of(f"forgetting-{number}", entry.title, axes)


def confusions(entry: Entry, number: int, nouns: Nouns) -> Iterator[Plot]:
    counts = pd.concat([summary.confusions for summary in entry.scored]).rename("count").reset_index()
    if counts.empty:
        return
    counts = counts.astype({"label": str, "predicted": str})
    labels = _shown_labels(counts)
    counts = counts[counts["label"].isin(labels)]
    further = [answer for answer in _commonest(counts, "predicted") if answer not in [*labels, _NO_ANSWER]]
    answers = [*labels, *further][: MOST_LABELS + 5]
    if _NO_ANSWER not in answers and (counts["predicted"] == _NO_ANSWER).any():
        answers.append(_NO_ANSWER)

    table = np.zeros((len(labels), len(answers) + 1))  # an answer that is not shown has the index -1
    cells = pd.Index(labels).get_indexer(counts["label"]), pd.Index(answers).get_indexer(counts["predicted"])
    np.add.at(table, cells, counts["count"].to_numpy())
    shares = 100 * table / table.sum(axis=1, keepdims=True)
    headings = [_tick(answer) or "(no answer)" for answer in answers]
    if table[:, -1].any():
        headings.append("(others)")

    axes = new_axes("Answer", f"True {nouns.label}, commonest first")
    axes.figure.set_size_inches(4.6, 4.2)  # type: ignore[union-attr]
    axes.set_position((0.23, 0.25, 0.75, 0.73))
    palette = sns.color_palette("rocket_r", as_cmap=True)
    image = axes.imshow(shares[:, : len(headings)], palette, vmin=0, vmax=100, interpolation="none", aspect="auto")
    axes.set_xticks(range(len(headings)), headings, rotation=90, fontsize=7 if len(headings) <= 25 else 5.5)
    axes.set_yticks(range(len(labels)), map(_tick, labels), fontsize=7)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="Share of the row, %", fraction=0.17, pad=0.03)
    yield plot_of(f"confusions-{number}", entry.title, axes)


def _shown_labels(counts: pd.DataFrame) -> list[str]:
    """Commonest first. If there are too many, those with the most mistakes are kept."""
    labels = _commonest(counts, "label")
    by_mistakes = _commonest(counts[counts["label"] != counts["predicted"]], "label")
    kept = set(list(dict.fromkeys(by_mistakes + labels))[:MOST_LABELS])
    return [label for label in labels if label in kept]


def _commonest(counts: pd.DataFrame, column: str) -> list[str]:
    return counts.groupby(column)["count"].sum().sort_values(ascending=False, kind="stable").index.tolist()


def _tick(name: str) -> str:
    return shortened(printable(name), 14)
