"""From a label for each example to the raw counts, and to the table of predictions."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import joined


class Tallies:
    """`answers` always has an entry for every row of the scenario."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self.counts: list[list[Any]] = []
        # What counts are broken down by: for each column, every row's index into a list of names.
        self._columns = {
            "group": (examples.groups, examples.group_names),
            **examples.facets,
            "label": (examples.labels, examples.label_names),
        }

    def add(
        self,
        predictor: str,
        occasion: str,
        place: int,
        test_set: str,
        rows: np.ndarray,
        answers: np.ndarray,
        arrived: Container[int],
    ) -> None:
        """`arrived` are the groups that have been trained on."""
        codes, names = zip(*self._columns.values(), strict=True)
        shape = tuple(map(len, names))
        cells, cell_of = np.unique(np.ravel_multi_index([code[rows] for code in codes], shape), return_inverse=True)
        totals = np.bincount(cell_of, minlength=len(cells))
        corrects = np.bincount(cell_of[answers[rows] == self.examples.labels[rows]], minlength=len(cells))
        for *cell, correct, total in np.column_stack([*np.unravel_index(cells, shape), corrects, totals]).tolist():
            named = [column[index] for column, index in zip(names, cell, strict=True)]
            self.counts.append([predictor, occasion, place, test_set, *named, cell[0] in arrived, correct, total])

    def table(self) -> pd.DataFrame:
        columns = ["predictor", "occasion", "position", "test_set", *self._columns, "arrived", "correct", "total"]
        # In the stream's order, although the untrained model may have been tested late.
        return pd.DataFrame(self.counts, columns=columns).sort_values("position", kind="stable", ignore_index=True)

    def predictions(self, test_sets: Mapping[str, np.ndarray], answers: np.ndarray) -> pd.DataFrame:
        rows = joined(test_sets.values())
        photographs = self.examples.images if self.examples.photographs is None else self.examples.photographs
        return pd.DataFrame(
            {
                "test_set": np.repeat(list(test_sets), [len(part) for part in test_sets.values()]),
                "example": self.examples.ids(rows),
                **{column: np.array(names)[codes[rows]] for column, (codes, names) in self._columns.items()},
                "predicted": np.array([*self.examples.label_names, ""])[answers[rows]],
                "photograph": pd.factorize(rows if photographs is None else np.asarray(photographs)[rows])[0],
            }
        )
