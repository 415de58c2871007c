"""Seen against novel accuracy, as a bias is added to the labels that an example's group never had in training.

It is the calibrated curve of compositional zero-shot learning (Chao et al., 2016), with the object given.
"""

import numpy as np
import pandas as pd

from colorfast.benchmarks.scenarios.metrics import COMBINATIONS, NOVEL, SEEN
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined


def calibrated_curve(logits: np.ndarray, data: ScenarioData) -> pd.DataFrame | None:
    """Both accuracies, from each `bias` up to the next. None without examples of both kinds.

    `logits` are those of the test sets, one after another.
    """
    if not all(len(data.test_sets.get(name, ())) for name in COMBINATIONS):
        return None
    examples, trained = data.examples, joined(data.train_stream)
    is_seen = np.zeros((len(examples.group_names), len(examples.label_names)), bool)
    is_seen[examples.groups[trained], examples.labels[trained]] = True
    is_novel = ~is_seen & is_seen.any(axis=0)
    set_of = np.repeat(list(data.test_sets), [len(rows) for rows in data.test_sets.values()])

    turning_points = {}  # of the examples that are right on one side: the bias at which the answer turns to novel
    for name in COMBINATIONS:
        rows = data.test_sets[name]
        seen, novel = (
            np.where(kind[examples.groups[rows]], logits[set_of == name], -np.inf) for kind in (is_seen, is_novel)
        )
        own = seen if name == SEEN else novel
        can_be_right = (own.argmax(axis=1) == examples.labels[rows]) & np.isfinite(own.max(axis=1))
        margins = seen[can_be_right].max(axis=1).astype(float) - novel[can_be_right].max(axis=1)
        turning_points[name] = np.sort(margins)
    biases = np.unique(np.concatenate([[-np.inf], *turning_points.values()]))
    biases = biases[biases < np.inf]
    turned = {name: np.searchsorted(points, biases, side="right") for name, points in turning_points.items()}
    right = {SEEN: len(turning_points[SEEN]) - turned[SEEN], NOVEL: turned[NOVEL]}
    return pd.DataFrame({"bias": biases} | {name: right[name] / len(data.test_sets[name]) for name in COMBINATIONS})


def area_under(curve: pd.DataFrame | None) -> float | None:
    """By trapezoids. The curve begins level, from a novel accuracy of 0."""
    if curve is None:
        return None
    seen, novel = curve[SEEN].to_numpy(), curve[NOVEL].to_numpy()
    return float(seen[0] * novel[0] + np.trapezoid(seen, novel))
