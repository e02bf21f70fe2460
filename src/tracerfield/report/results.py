"""What the figures of the posteriors are drawn from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracerfield.inference.regions import DensityGrid


class Tests(NamedTuple):
    """One scenario's posteriors for a set of observations."""

    truths: np.ndarray  # (tests, 2)
    samples: np.ndarray  # (tests, draws, 2)

    @property
    def ranks(self) -> np.ndarray:
        """The share of each marginal posterior that lies below the truth, (tests, 2)."""
        return (self.samples < self.truths[:, None]).mean(axis=1)


class Result(NamedTuple):
    """One scenario."""

    label: str  # its name, with a mark if it has not passed validation
    fiducial: Tests
    grids: Sequence[DensityGrid]  # of the fiducial observations
    from_prior: Tests
    credibility: np.ndarray  # of each truth from the prior
    history: Sequence[Mapping[str, float]]  # each epoch's losses


class Results(NamedTuple):
    """A study."""

    scenarios: Mapping[str, Result]
    bounds: np.ndarray
    source: str
    setting: str = ""  # the redshift and the survey, if any

    @property
    def truth(self) -> np.ndarray:
        """The fiducial cosmology."""
        return next(iter(self.scenarios.values())).fiducial.truths[0]

    def title(self, text: str) -> str:
        """Every figure says what its targets were."""
        return f"{text}; {self.source} targets{self.setting}"
