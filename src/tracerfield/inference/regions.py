"""Highest-density regions of a 2-D posterior, and the figure of merit (FoM) 1 / A68."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from tracerfield.errors import TracerfieldError

LogDensity = Callable[[np.ndarray], np.ndarray]

LEVEL = 0.68
GRID_SIZES = (48, 96, 192, 384, 768)
# A grid is fine enough when each of its four interleaved quarters gives its area to this fraction. Its own
# error is then several times smaller.
AREA_TOLERANCE = 0.05
# The grid exceeds the samples' range by this share of it on each side.
MARGIN = 0.2


@dataclass(frozen=True)
class DensityGrid:
    """A distribution as the mass in each cell of a rectangular grid."""

    edges: np.ndarray  # (2, n + 1)
    mass: np.ndarray  # (n, n), summing to 1
    log_norm: float = 0.0  # ln of the integral of the density that was tabulated

    @classmethod
    def tabulate(cls, log_density: LogDensity, edges: np.ndarray) -> DensityGrid:
        """Evaluate a function of points (m, 2) at the centre of each cell."""
        points = np.stack(np.meshgrid(*_centres(edges), indexing="ij"), axis=-1)
        values = log_density(points.reshape(-1, 2)).reshape(points.shape[:2])
        weight = np.exp(values - values.max()) * np.outer(*np.diff(edges))
        return cls(edges, weight / weight.sum(), values.max() + np.log(weight.sum()))

    @property
    def centres(self) -> np.ndarray:
        """The cells' centres along each parameter, (2, n)."""
        return _centres(self.edges)

    @property
    def areas(self) -> np.ndarray:
        """The area of each cell."""
        return np.outer(*np.diff(self.edges))

    @property
    def density(self) -> np.ndarray:
        """The normalised density in each cell."""
        return self.mass / self.areas

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each parameter."""
        marginals = np.array([self.mass.sum(axis=1), self.mass.sum(axis=0)])
        mean = (marginals * self.centres).sum(axis=1)
        spread = (self.centres - mean[:, None]) ** 2 + np.diff(self.edges) ** 2 / 12
        return mean, np.sqrt((marginals * spread).sum(axis=1))

    def area(self, level: float = LEVEL) -> float:
        """The area of the smallest region that holds this share of the mass."""
        return _region(self.mass, self.areas, level)[0]

    def threshold(self, level: float) -> float:
        """The density on the edge of that region."""
        return _region(self.mass, self.areas, level)[1]

    def mass_above(self, log_density: float) -> float:
        """The mass of the highest-density region that just holds a point with this unnormalised density."""
        return float(self.mass[self.density > np.exp(log_density - self.log_norm)].sum())


def density_grid(log_density: LogDensity, samples: np.ndarray, bounds: np.ndarray) -> DensityGrid:
    """The density inside the prior `bounds`, on a grid around its `samples` that is refined until it converges."""
    guides = [_guide_points(values, *limits) for values, limits in zip(samples.T, bounds, strict=True)]
    for n in GRID_SIZES:
        edges = np.array([np.quantile(guide, np.linspace(0, 1, n + 1)) for guide in guides])
        grid = DensityGrid.tabulate(log_density, edges)
        quarters = [
            4 * _region(grid.mass[i::2, j::2], grid.areas[i::2, j::2], LEVEL)[0] for i in (0, 1) for j in (0, 1)
        ]
        if np.allclose(quarters, grid.area(), rtol=AREA_TOLERANCE, atol=0):
            return grid
    raise TracerfieldError(f"A posterior is too thin for its area to be measured on {n}^2 points.")


def mean_grid(grids: Sequence[DensityGrid], n: int = 80) -> DensityGrid:
    """The mean of several distributions, on one even grid that spans them all."""
    ends = np.array([grid.edges[:, [0, -1]] for grid in grids])
    edges = np.linspace(ends.min(axis=(0, 2)), ends.max(axis=(0, 2)), n + 1).T
    total = np.zeros((n, n))
    for grid in grids:
        # The share of each of its cells that falls in each new one.
        rows, columns = (
            np.diff(np.clip((new - old[:-1, None]) / np.diff(old)[:, None], 0, 1))
            for new, old in zip(edges, grid.edges, strict=True)
        )
        total += rows.T @ grid.mass @ columns
    return DensityGrid(edges, total / len(grids))


def box_area(bounds: np.ndarray) -> float:
    """The area, or the volume, within bounds (parameters, 2)."""
    return float(np.prod(np.diff(bounds)))


def prior_fom(bounds: np.ndarray) -> float:
    """The FoM of the uniform prior."""
    return 1 / (LEVEL * box_area(bounds))


def ellipse_fom(samples: np.ndarray) -> float:
    """The FoM of a Gaussian with the samples' covariance: a cross-check, wrong for curved or cut posteriors."""
    return float(1 / (-2 * np.pi * np.log(1 - LEVEL) * np.sqrt(np.linalg.det(np.cov(samples.T)))))


def _centres(edges: np.ndarray) -> np.ndarray:
    return (edges[:, 1:] + edges[:, :-1]) / 2


def _guide_points(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Points as dense as the cells should be along one parameter.

    Half are even. Half follow a smooth fit to the samples, as a posterior can pile up against the prior's edge.
    """
    margin = MARGIN * np.ptp(values)
    even = np.linspace(max(values.min() - margin, low), min(values.max() + margin, high), 4096)
    logits = logit(np.clip((values - low) / (high - low), 1e-6, 1 - 1e-6))
    logistic = logit(np.linspace(0, 1, len(even))[1:-1]) * np.sqrt(3) / np.pi
    fitted = low + (high - low) * expit(logits.mean() + logits.std() * logistic)
    return np.concatenate([even, fitted[(even[0] < fitted) & (fitted < even[-1])]])


def _region(mass: np.ndarray, areas: np.ndarray, level: float) -> tuple[float, float]:
    """A region's area and edge density. Counting cells, and part of the last, is right on a plateau too."""
    density = (mass / areas).ravel()
    order = np.argsort(-density)
    enclosed, covered = (np.cumulative_sum(cells.ravel()[order], include_initial=True) for cells in (mass, areas))
    wanted = level * enclosed[-1]
    return float(np.interp(wanted, enclosed, covered)), float(np.interp(wanted, enclosed[1:], density[order]))
