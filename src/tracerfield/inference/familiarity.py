"""Whether an observation is like the simulations that a posterior knows.

Each check is a Mahalanobis distance in a few statistics. The limits are set together on the distances of held-out
simulations, each left out of its own fit, so the rate of false alarms holds whatever their distribution.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracerfield.learning.statistics import MapStatistics

FALSE_ALARMS = 0.01
FOLDS = 10
# In a logarithm or a correlation coefficient. No emulator is right to better than this.
LEAST_SCATTER = 0.02
# Added to the variance along each direction, in units of that of one statistic.
RIDGE = 0.1
# Also stands for a distance that is not a number.
FARTHEST = 1e9
PARTS = ("centre", "matrix")


class Verdict(NamedTuple):
    """Passing does not show that the simulations are right, only that these statistics do not contradict them."""

    distances: dict[str, float]  # by check, over its limit
    false_alarm_rate: float  # of all the checks together
    simulations: int

    @property
    def off(self) -> list[str]:
        """The checks that failed, the worst first."""
        return [name for name, value in sorted(self.distances.items(), key=lambda each: -each[1]) if value > 1]

    @property
    def familiar(self) -> bool:
        """Whether none did."""
        return not self.off

    @property
    def faults(self) -> list[str]:
        """The message, if a check failed."""
        return [] if self.familiar else [str(self)]

    def __str__(self) -> str:
        rate = (
            f"The check's false-alarm rate is {self.false_alarm_rate:.1%}, on {self.simulations} held-out simulations."
        )
        if self.familiar:
            return f"The data look like the simulations, which does not show that those are right. {rate}"
        off = ", ".join(f"{name} ({self.distances[name]:.1f} times its limit)" for name in self.off)
        return f"The data are unlike the simulations (out of distribution). What is off: {off}. {rate}"


class Familiarity:
    """An observation is its maps (boxes, tracers, n, n, n) and the posterior's latent vector."""

    def __init__(self, tracers: Sequence[str], statistics: MapStatistics) -> None:
        self._tracers, self._statistics = tracers, statistics
        self._reference: dict[str, np.ndarray] = {}

    def fit(self, observations: Iterable[tuple[Tensor, Tensor]]) -> dict[str, np.ndarray]:
        """To independent simulations that the posterior has not learnt from. Returns the arrays that `load` takes."""
        first = next(observations := iter(observations))
        self._statistics.to(first[0].device).fit(first[0])
        rows, sizes = [], []
        for maps, latent in chain([first], observations):
            rows.append(self._features(maps, latent))
            sizes.append(rms(maps))
        features = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        distances = np.array([_left_out_distances(values) for values in features.values()])
        usual = np.quantile(distances, 0.9, axis=1).clip(min=1)
        beyond = max(1, int(FALSE_ALARMS * (len(rows) + 1)))
        limits = usual * np.sort((distances / usual[:, None]).max(0).clip(min=1))[-beyond]
        arrays = {f"statistics/{name}": value.cpu().numpy() for name, value in self._statistics.state_dict().items()}
        for (name, values), limit in zip(features.items(), limits, strict=True):
            centre, matrix = _gaussian(values)
            arrays |= {f"centre/{name}": centre, f"matrix/{name}": matrix / limit}
        self._reference = arrays | {"counts": np.array([beyond, len(rows)]), "rms": np.quantile(sizes, [0, 1], 0).T}
        return self._reference

    def load(self, arrays: Mapping[str, np.ndarray]) -> Familiarity:
        """Restore what `fit` returned."""
        own = self._statistics.state_dict()
        self._statistics.load_state_dict({name: torch.tensor(arrays[f"statistics/{name}"]) for name in own})
        self._reference = dict(arrays)
        return self

    @property
    def rms_ranges(self) -> np.ndarray:
        """(tracers, 2): the least and the largest `rms` of the simulations."""
        return self._reference["rms"]

    def check(self, maps: Tensor, latent: Tensor) -> Verdict:
        """How far one observation lies from the simulations."""
        self._statistics.to(maps.device)
        distances = {
            name: float(np.fmin(_distance(values, *(self._reference[f"{part}/{name}"] for part in PARTS)), FARTHEST))
            for name, values in self._features(maps, latent).items()
        }
        beyond, count = self._reference["counts"].tolist()
        return Verdict(distances, beyond / (count + 1), count)

    def _features(self, maps: Tensor, latent: Tensor) -> dict[str, np.ndarray]:
        statistics, count = self._statistics, len(self._tracers)
        means, spectra = statistics.means(maps).mean(0), statistics.spectra(maps).mean(0)
        histograms, found = torch.cat(statistics.histograms(maps), -1).mean(0), {}
        for index, name in enumerate(self._tracers):
            mean = means[index, None]
            found[f"{name} mean"] = (
                (mean / statistics.sizes[0, index]).asinh() if statistics.signed[index] else mean.log()
            )
            found[f"{name} histogram"], found[f"{name} P(k)"] = histograms[index], spectra[index].log()
        for pair, correlation in zip(combinations(self._tracers, 2), spectra[count:], strict=True):
            found[f"{'-'.join(pair)} correlation"] = correlation
        return {name: values.double().cpu().numpy() for name, values in (found | {"latent": latent}).items()}


def rms(maps: Tensor) -> np.ndarray:
    """Of each tracer in (boxes, tracers, n, n, n), about 0."""
    return maps.square().mean((0, 2, 3, 4), dtype=torch.float64).sqrt().cpu().numpy()


def _gaussian(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and the matrix that whitens about it."""
    centre, scatter = rows.mean(0), np.hypot(rows.std(0), LEAST_SCATTER)
    scaled = (rows - centre) / scatter
    variances, directions = np.linalg.eigh(scaled.T @ scaled / len(rows))
    return centre, directions / scatter[:, None] / np.sqrt(variances + RIDGE)


def _distance(rows: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.linalg.norm((rows - centre) @ matrix, axis=-1)


def _left_out_distances(rows: np.ndarray) -> np.ndarray:
    folds = np.array_split(np.arange(len(rows)), min(FOLDS, len(rows)))
    return np.concatenate([_distance(rows[fold], *_gaussian(np.delete(rows, fold, 0))) for fold in folds])
