"""The coordinates in which a posterior is learnt, for rows that may be log-uniform or have loose limits."""

from typing import NamedTuple, Self

import numpy as np

from tracerfield.inference.metrics import Distribution

# A parameter can count as log-uniform only if its values span this ratio.
MIN_LOG_RATIO = 10
# The support reaches beyond the rows by this share of their range, or by this many of their mean gaps.
MARGIN_SHARE, MARGIN_GAPS = 0.05, 10
TINY = np.finfo(float).tiny


class ParameterSpace(NamedTuple):
    """Each parameter, or its natural logarithm, within `bounds` (parameters, 2) in those coordinates."""

    is_logarithmic: np.ndarray
    bounds: np.ndarray

    @classmethod
    def fit(cls, parameters: np.ndarray, limits: np.ndarray) -> Self:
        """Choose the space for draws (rows, parameters) from a prior that lies within `limits` (parameters, 2)."""
        lowest, highest = parameters.min(axis=0), parameters.max(axis=0)
        logarithms = np.log(parameters.clip(TINY))
        with np.errstate(divide="ignore"):
            log_uniform_likelihood = -logarithms.mean(axis=0) - np.log(np.ptp(logarithms, axis=0))
            is_likelier = log_uniform_likelihood > -np.log(highest - lowest)
        space = cls((lowest > 0) & (highest > MIN_LOG_RATIO * lowest) & is_likelier, limits)
        low, high = space.transform(np.array([lowest, highest]))
        margin = np.where(high > low, max(MARGIN_SHARE, MARGIN_GAPS / len(parameters)) * (high - low), np.inf)
        return space._replace(bounds=np.clip([low - margin, high + margin], *space.transform(limits.T)).T)

    def transform(self, parameters: np.ndarray) -> np.ndarray:
        """Return the coordinates of `parameters` (..., parameters)."""
        return np.where(self.is_logarithmic, np.log(parameters.clip(TINY)), parameters)

    def invert(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the parameters at `coordinates` (..., parameters)."""
        return np.exp(coordinates, where=self.is_logarithmic, out=coordinates.astype(float))


class InParameterUnits:
    """One observation's posterior in the coordinates of `space`, as a distribution of the parameters themselves."""

    def __init__(self, posterior: Distribution, space: ParameterSpace, limits: np.ndarray) -> None:
        self._posterior, self._space, self.bounds = posterior, space, limits

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return ln q at points (n, parameters), with the Jacobian of the logarithms."""
        coordinates = self._space.transform(theta)
        return self._posterior.log_density(coordinates) - coordinates[:, self._space.is_logarithmic].sum(axis=1)

    def sample(self, count: int) -> tuple[np.ndarray, float]:
        """Return `count` draws, and the share of the network's draws that fell inside its support."""
        coordinates, acceptance = self._posterior.sample(count)
        return self._space.invert(coordinates).clip(*self.bounds.T), acceptance
