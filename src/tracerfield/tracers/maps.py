"""Galaxy and HI maps (the paper's section 2.3), from catalogues of any origin. Lengths are in Mpc/h."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tracerfield.cosmology.background import expansion_rate, scale_factor
from tracerfield.fields.deposit import deposit, deposit_nearest
from tracerfield.parameters import CRITICAL_DENSITY, HUBBLE

# Positions (n, 3), and a mass for each in Msun/h.
Points = tuple[np.ndarray, np.ndarray]


class Gridded(NamedTuple):
    """One tracer on (grid,) * 3 voxels, unsmoothed."""

    cloud: np.ndarray  # by CIC, as in the paper
    nearest: np.ndarray  # each point whole, in the voxel that holds it


def grid_galaxies(galaxies: Points, box: float, grid: int, min_stellar_mass: float) -> Gridded:
    """Galaxies per voxel: all of them by CIC, and as counts those with more than this mass in stars."""
    position, stars = galaxies
    return Gridded(deposit(position, box, grid), deposit_nearest(position[stars > min_stellar_mass], box, grid))


def brightness_temperature(hi_density: np.ndarray, omega_m: float, redshift: float = 0.0) -> np.ndarray:
    """T_b = 189 h (1 + z)^2 / E(z) rho_HI / rho_c in mK, for a comoving density in (Msun/h) / (Mpc/h)^3."""
    evolution = (1 + redshift) ** 2 / expansion_rate(omega_m, scale_factor(redshift))
    return 189 * HUBBLE * evolution * hi_density / CRITICAL_DENSITY


def grid_hydrogen(slices: Iterable[Points], box: float, grid: int, omega_m: float, redshift: float = 0.0) -> Gridded:
    """T_b in mK, from HI that comes a slice at a time."""
    mass = np.zeros((2, grid, grid, grid))
    for position, weight in slices:
        mass[0] += deposit(position, box, grid, weight)
        mass[1] += deposit_nearest(position, box, grid, weight)
    return Gridded(*brightness_temperature(mass / (box / grid) ** 3, omega_m, redshift))
