"""Intervals and paired tests, which count the noise of the seeds and that of the test sample."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit  # Student's t. scipy.stats takes a second longer to import

CONFIDENCE = 0.95
FEWEST_SEEDS = 3  # with fewer in common, a difference is not tested
ROUNDING_ERROR = 1e-12  # scores that are closer than this are equal


class SampleNoise(NamedTuple):
    """The variance that a score has from the choice of test examples, however many seeds there are."""

    variance: np.ndarray | float = 0.0
    degrees: float = np.inf


NO_NOISE = SampleNoise()


def half_width(values: np.ndarray, noise: SampleNoise = NO_NOISE) -> np.ndarray:
    """Half of the interval for the mean down each column, leaving out NaN. It is NaN for a single value."""
    estimates = [_standard_error(values, counted) for counted in (NO_NOISE, noise)]
    # The sample brings degrees of freedom too, which must not leave the interval narrower than the seeds' alone.
    return np.maximum(*(stdtrit(degrees, (1 + CONFIDENCE) / 2) * error for error, degrees in estimates))


def _p_value(values: np.ndarray, noise: SampleNoise) -> np.ndarray:
    """For a mean of zero. It is under 0.05 exactly where the interval leaves zero out."""
    estimates = [_standard_error(values, counted) for counted in (NO_NOISE, noise)]
    size = np.abs(mean(values))
    return np.maximum(*(2 * stdtr(degrees, -size / error.clip(min=ROUNDING_ERROR)) for error, degrees in estimates))


def _standard_error(values: np.ndarray, noise: SampleNoise) -> tuple[np.ndarray, np.ndarray]:
    """With its degrees of freedom, by Satterthwaite's formula. Without sample noise, these are Student's."""
    count = np.isfinite(values).sum(axis=0)
    seed_degrees = np.where(count > 1, count - 1, np.nan)
    of_seeds = np.nansum((values - mean(values)) ** 2, axis=0) / (count * seed_degrees)
    variance = of_seeds + noise.variance
    share = 1 - noise.variance / np.where(variance > 0, variance, 1)
    return np.sqrt(variance), 1 / (share**2 / seed_degrees + (1 - share) ** 2 / noise.degrees)


def mean(values: np.ndarray) -> np.ndarray:
    """Down each column, leaving out NaN."""
    count = np.isfinite(values).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)


def paired_differences(scores: pd.DataFrame, noise: SampleNoise = NO_NOISE) -> pd.DataFrame:
    """A t-test of `first` minus `second` for each pair of columns, over the seeds (rows) that both have.

    `p_corrected` is Holm's, over all the pairs tested. That covers picking the leader after seeing the scores.
    The `noise` is that of each difference, as [columns, columns].
    """
    first, second = np.triu_indices(scores.shape[1], 1)
    values = scores.to_numpy(float)
    differences = values[:, first] - values[:, second]
    noise = noise._replace(variance=np.broadcast_to(noise.variance, 2 * scores.shape[1:])[first, second])
    seeds, average, half = np.isfinite(differences).sum(axis=0), mean(differences), half_width(differences, noise)
    # A difference that is the same for every seed and photograph has no measured noise to be compared with.
    testable = (seeds >= FEWEST_SEEDS) & (half > np.sqrt(ROUNDING_ERROR))
    p, corrected = np.where(testable, _p_value(differences, noise), np.nan), np.full(len(first), np.nan)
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
