"""Galaxies that ride on matter particles. They are biased in real space, and only then shifted."""

from typing import NamedTuple

import numpy as np
from ducc0 import fft

from tracerfield.fields.deposit import deposit_inside, interpolate
from tracerfield.parameters import HUBBLE_VELOCITY, LINEAR_K

DENSITY_BINS, EXPONENTS = 2048, 64
# The scatter of velocities about the flow on the scales that a distance survey resolves, and their rms; km/s.
THERMAL_SCATTER, TYPICAL_VELOCITY = 300.0, 300.0


class Points(NamedTuple):
    """Particles or galaxies in a periodic box. `gravity.solver.maps` takes them as it takes an engine."""

    position: np.ndarray  # (n, 3), Mpc/h, in [0, side]
    velocity: np.ndarray  # (n, 3), km/s
    side: float
    weight: np.ndarray | None = None
    threads: int = 1

    @classmethod
    def of(cls, catalog: np.ndarray, side: float) -> Points:
        """From rows of x, y, z, vx, vy, vz."""
        return cls(np.ascontiguousarray(catalog[:, :3]), catalog[:, 3:], side)

    def catalog(self, rows: np.ndarray) -> np.ndarray:
        """Some of them, as such rows."""
        return np.hstack([self.position[rows], self.velocity[rows]], dtype=np.float32)

    def deposit(self, grid: int, momentum_axis: int | None = None) -> np.ndarray:
        """The CIC sum of the weights, or of weight times one component of v / 100 km/s."""
        weight = self.weight
        if momentum_axis is not None:
            momentum = self.velocity[:, momentum_axis] / np.float32(HUBBLE_VELOCITY)
            weight = momentum if weight is None else weight * momentum
        return deposit_inside(self.position, self.side, grid, weight, self.threads)

    def in_redshift_space(self) -> Points:
        """s = x + v_x / (a H), at z = 0."""
        position = self.position.copy()
        position[:, 0] = (position[:, 0] + self.velocity[:, 0] / HUBBLE_VELOCITY) % self.side
        return self._replace(position=position)


class Matter:
    """The particles of one box, with its 1 + delta."""

    def __init__(self, particles: Points, density: np.ndarray) -> None:
        self.particles, grid = particles, len(density)
        self._density = interpolate(density, particles.position, particles.side, particles.threads)
        k = 2 * np.pi * np.fft.fftfreq(grid, particles.side / grid)
        squared = k[:, None, None] ** 2 + k[:, None] ** 2 + k[: grid // 2 + 1] ** 2
        long_modes = fft.r2c(density, inorm=2) * ((squared > 0) & (squared <= LINEAR_K**2))
        self._long_waves = fft.c2r(long_modes, lastsize=grid, forward=False)
        self._at_particles = self._long_waves_at(particles)

    def bias(self, galaxies: Points) -> float:
        """P_gm / P_mm, with each summed over the modes up to `LINEAR_K`."""
        return float(np.average(self._long_waves_at(galaxies), weights=galaxies.weight) / self._matter_power)

    def linearly_biased(self, bias: float) -> Points:
        """The particles, weighted so that 1 + delta_g = max(1 + b delta, 0). The clipping lowers their bias."""
        return self.particles._replace(weight=(1 + bias * (self._density - 1)).clip(0) / self._density)

    def positively_biased(self, bias: float) -> Points:
        """The particles, weighted by the power of their 1 + delta that gives them this `bias`, or comes nearest."""
        logarithm = np.log(self._density)
        step = np.ptp(logarithm) / (DENSITY_BINS - 1)
        bins = np.rint((logarithm - logarithm.min()) / step).astype(np.int16)
        counts, sums = np.bincount(bins), np.bincount(bins, self._at_particles)
        levels = step * (np.arange(len(counts)) - len(counts))
        exponents = np.linspace(-1, bias + 1, EXPONENTS)
        weights = np.exp(np.outer(exponents, levels))
        # At high powers one peak takes over, and the bias may fall again. The first power that is enough is taken.
        reached = np.maximum.accumulate(weights @ sums / (weights @ counts) / self._matter_power)
        exponent = np.interp(min(bias, reached[-1] - 1e-6), reached, exponents)
        return self.particles._replace(weight=np.exp(exponent * levels).astype(np.float32)[bins])

    @property
    def _matter_power(self) -> float:
        return float(self._at_particles.mean(dtype=float))

    def _long_waves_at(self, points: Points) -> np.ndarray:
        return interpolate(self._long_waves, points.position, points.side, points.threads)


def sampled(weighted: Points, count: int, rng: np.random.Generator) -> np.ndarray:
    """A catalogue (count, 6) in random order: a Poisson sample of the weights, given its total."""
    assert weighted.weight is not None
    return weighted.catalog(
        rng.choice(len(weighted.weight), count, p=weighted.weight / weighted.weight.sum(dtype=float))
    )


def surveyed_velocity(galaxies: Points, grid: int, depth: float, error: float, rng: np.random.Generator) -> np.ndarray:
    """What a distance survey makes of v_x: a redshift-space map in km/s, which is 0 where nothing is known.

    The observer is where the grid's symmetries leave a point unmoved, and reaches `depth` Mpc/h. Errors that are
    Gaussian in ln(distance) give velocities with Gaussian errors of `error` times c z (Watkins & Feldman 2015).
    """
    seen = galaxies.in_redshift_space()
    distance = np.linalg.norm(seen.position - galaxies.side * (1 - 1 / grid) / 2, axis=1)
    variance = (error * HUBBLE_VELOCITY * distance) ** 2 + THERMAL_SCATTER**2
    measured = seen.velocity + (np.sqrt(variance) * rng.normal(size=len(distance)))[:, None]
    survey = seen._replace(velocity=measured, weight=(distance <= depth) / variance)
    momentum = HUBBLE_VELOCITY * survey.deposit(grid, 0)
    return (momentum / (survey.deposit(grid) + TYPICAL_VELOCITY**-2)).astype(np.float32)
