"""Intervals and paired tests over seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit  # Student's t. scipy.stats takes a second longer to import

CONFIDENCE = 0.95
FEWEST_SEEDS = 3  # with fewer in common, a difference is not tested
ROUNDING_ERROR = 1e-12  # scores that are closer than this are equal


def half_width(values: np.ndarray) -> np.ndarray:
    """Half of Student's interval for the mean down each column, leaving out NaN. It is NaN for a single value."""
    count = np.isfinite(values).sum(axis=0)
    squares = np.nansum((values - mean(values)) ** 2, axis=0)
    return stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(squares / np.maximum(count * (count - 1), 1))


def mean(values: np.ndarray) -> np.ndarray:
    """Down each column, leaving out NaN."""
    count = np.isfinite(values).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)


def paired_differences(scores: pd.DataFrame) -> pd.DataFrame:
    """A t-test of `first` minus `second` for each pair of columns, over the seeds (rows) that both have.

    `p_corrected` is Holm's, over all the pairs tested. That covers picking the leader after seeing the scores.
    """
    first, second = np.triu_indices(scores.shape[1], 1)
    values = scores.to_numpy(float)
    differences = values[:, first] - values[:, second]
    seeds, average, half = np.isfinite(differences).sum(axis=0), mean(differences), half_width(differences)
    # A difference that is the same for every seed has no measured noise to be compared with.
    testable = (seeds >= FEWEST_SEEDS) & (half > ROUNDING_ERROR)
    degrees = seeds[testable] - 1
    t = average[testable] / half[testable] * stdtrit(degrees, (1 + CONFIDENCE) / 2)
    p, corrected = np.full((2, len(first)), np.nan)
    p[testable] = 2 * stdtr(degrees, -np.abs(t))
    corrected[testable] = holm(p[testable])
    return pd.DataFrame(
        {
            "first": scores.columns[first],
            "second": scores.columns[second],
            "seeds": seeds,
            "wins": (differences > ROUNDING_ERROR).sum(axis=0),
            "losses": (differences < -ROUNDING_ERROR).sum(axis=0),
            "difference": average,
            "half_width": half,
            "p": p,
            "p_corrected": corrected,
            "distinguishable": corrected < 1 - CONFIDENCE,
        }
    )


def holm(p: np.ndarray) -> np.ndarray:
    order, corrected = np.argsort(p), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return corrected
