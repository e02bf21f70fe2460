"""From draws of the velocity field, in real space, to single galaxies, which are seen in redshift space."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np
from numba import njit, uint64

from tracerfield.fields.deposit import interpolate
from tracerfield.parameters import HUBBLE_VELOCITY, f_sigma_8
from tracerfield.threads import for_shares

ONE_DEVIATION = 0.6827
DENSITY_BINS = 8
# A galaxy is flagged if this share of the draws maps several real positions to its own.
AMBIGUOUS_SHARE = 0.25


class Solved(NamedTuple):
    """Each galaxy's velocity on the grid's scale, over the draws."""

    mean: np.ndarray  # (galaxies, 3), km/s
    variance: np.ndarray  # (galaxies, 3)
    ambiguous: np.ndarray  # (galaxies,)


@njit(forceinline=True, fastmath=True)
def _across(columns: np.ndarray, j: int, k: int, y: float, z: float, axis: int, i: int) -> float:
    """A component on plane i, at the fractions y and z beyond column (j, k)."""
    a, b, c, n = uint64(j), uint64(k), uint64(axis), uint64(i)
    one = uint64(1)
    near = (1 - z) * columns[a, b, c, n] + z * columns[a, b + one, c, n]
    return (1 - y) * near + y * ((1 - z) * columns[a + one, b, c, n] + z * columns[a + one, b + one, c, n])


@njit(nogil=True, cache=True, fastmath=True)
def _add_draw(
    columns: np.ndarray, reach: int, position: np.ndarray, per_velocity: float, sums: np.ndarray, start: int, stop: int
) -> None:
    """Lengths are in voxels. `columns` is (y, z, component, x), wrapped by `reach` along x."""
    for galaxy in range(start, stop):
        s, j, k = position[galaxy, 0], int(position[galaxy, 1]), int(position[galaxy, 2])
        y, z, first = position[galaxy, 1] - j, position[galaxy, 2] - k, int(s)
        # x + v / (a H) - s is linear between planes. Of its rising roots, the nearest is taken.
        roots, nearest, plane, share, before = 0, np.inf, first + reach, 0.0, 1.0
        for i in range(first, first + 2 * reach + 2):
            here = i - reach - s + per_velocity * _across(columns, j, k, y, z, 0, i)
            if before <= 0 and here > 0:
                part = before / (before - here)
                distance, roots = abs(i - 1 - reach + part - s), roots + 1
                if distance < nearest:
                    nearest, plane, share = distance, i - 1, part
            before = here
        for axis in range(3):
            low = _across(columns, j, k, y, z, axis, plane)
            velocity = low + share * (_across(columns, j, k, y, z, axis, plane + 1) - low)
            sums[galaxy, axis] += velocity
            sums[galaxy, 3 + axis] += velocity * velocity
        sums[galaxy, 6] += roots != 1


def solve(fields: Iterable[np.ndarray], position: np.ndarray, side: float, threads: int = 1) -> Solved:
    """Solve s = x + v_x(x) / (a H) in each field (3, n, n, n), for positions s (galaxies, 3) in [0, side]."""
    fields = iter(fields)
    first = next(fields)
    voxel, sums, draws = side / first.shape[-1], np.zeros((len(position), 7), np.float32), 0
    scaled = (position / voxel).astype(np.float32)
    # In this order, the field is read from the cache.
    order = np.argsort(scaled[:, 1].astype(np.int16), kind="stable")
    scaled = scaled[order]
    for field in chain([first], fields):
        draws += 1
        reach = ceil(float(np.abs(field[0]).max()) / (HUBBLE_VELOCITY * voxel) + 1e-3)
        columns = np.pad(field.transpose(2, 3, 0, 1), [(0, 2), (0, 2), (0, 0), (reach, reach + 2)], "wrap")
        per_velocity = 1 / (HUBBLE_VELOCITY * voxel)
        work = partial(_add_draw, np.ascontiguousarray(columns, np.float32), reach, scaled, per_velocity, sums)
        for_shares(work, len(position), threads)
    sums[order] = sums / draws
    mean = sums[:, :3].copy()
    return Solved(mean, (sums[:, 3:6] - mean**2).clip(0), sums[:, 6] >= AMBIGUOUS_SHARE)


class Surroundings(NamedTuple):
    """What the motions within a voxel depend on, at each galaxy in redshift space."""

    density: np.ndarray  # delta_g / b
    slope: np.ndarray  # of a logarithm of the galaxies along the line of sight, per voxel
    speed: np.ndarray  # f sigma_8

    @classmethod
    def of(cls, galaxies: np.ndarray, position: np.ndarray, side: float, parameters: np.ndarray) -> Surroundings:
        """From the map of 1 + delta, and an estimate of Omega_m, sigma_8 and b."""
        omega_m, sigma_8, bias = parameters.astype(np.float32)
        logarithm = np.log(galaxies + bias)
        fields = (galaxies - 1) / bias, (np.roll(logarithm, -1, 0) - np.roll(logarithm, 1, 0)) / 2
        density, slope = (interpolate(field, position, side) for field in fields)
        return cls(density, slope, np.broadcast_to(f_sigma_8(omega_m, sigma_8), density.shape))


class Scatter(NamedTuple):
    """The motions that the grid does not resolve, in bins of density, at f sigma_8 = 1.

    They spread a cluster along the line of sight. So a galaxy on its far side is probably moving away, although the
    flow there falls back. By Tweedie's formula, that mean goes as their variance times the slope of the density.
    """

    density: np.ndarray  # (bins,)
    per_slope: np.ndarray  # (bins,), km/s
    deviation: np.ndarray  # (2, bins), km/s: along the line of sight, and across it

    @classmethod
    def fit(cls, errors: np.ndarray, variance: np.ndarray, around: Surroundings) -> Scatter:
        """To the true velocities minus the grid's, (galaxies, 3). At every density, 68% then lie within the spread."""
        bins = np.array_split(np.argsort(around.density), DENSITY_BINS)
        pull, along = (around.speed * around.slope).astype(float), errors[:, 0] / around.speed
        per_slope = np.array([pull[rows] @ along[rows] / (pull[rows] @ pull[rows]) for rows in bins])
        fitted = cls(np.array([np.median(around.density[rows]) for rows in bins]), per_slope, np.empty(0))
        excess = (fitted.mean(-errors, around) ** 2 - variance) / around.speed[:, None] ** 2
        needed = [[np.quantile(part[rows], ONE_DEVIATION) for rows in bins] for part in (excess[:, 0], excess[:, 1:])]
        return fitted._replace(deviation=np.sqrt(np.clip(needed, 0, None)))

    def mean(self, on_grid: np.ndarray, around: Surroundings) -> np.ndarray:
        """The expected velocities (galaxies, 3), given the grid's."""
        total = on_grid.copy()
        total[:, 0] += around.speed**2 * around.slope * np.interp(around.density, self.density, self.per_slope)
        return total

    def spread(self, variance: np.ndarray, around: Surroundings) -> np.ndarray:
        """The half-width of each 68% interval, (galaxies, 3) in km/s."""
        total = variance.copy()
        for axes, deviation in zip((slice(0, 1), slice(1, 3)), self.deviation, strict=True):
            total[:, axes] += ((around.speed * np.interp(around.density, self.density, deviation)) ** 2)[:, None]
        return np.sqrt(total, out=total)
