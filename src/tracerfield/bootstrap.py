"""The bootstrap behind every quoted error."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 400


def resampled(
    statistic: Callable[[np.ndarray], float], values: np.ndarray, rng: np.random.Generator | int = 0
) -> np.ndarray:
    """The statistic of each of many resamplings of the rows of `values`."""
    choices = np.random.default_rng(rng).integers(len(values), size=(RESAMPLES, len(values)))
    return np.array([statistic(values[rows]) for rows in choices])


def error_of(statistic: Callable[[np.ndarray], float], values: np.ndarray, rng: np.random.Generator | int = 0) -> float:
    """Its standard deviation over those."""
    return float(resampled(statistic, values, rng).std())
