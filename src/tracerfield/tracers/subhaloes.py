"""Every halo and satellite above 1e9 Msun/h: found where the run resolves it, sampled where it does not."""

from typing import NamedTuple

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.cosmology.mass_function import haloes_per_bin
from tracerfield.parameters import CRITICAL_DENSITY
from tracerfield.tracers.fitted import FITTED, Fit
from tracerfield.tracers.haloes import Groups, friends_of_friends

MIN_MASS = 1e9  # the paper's cut, Msun/h
LINKING_LENGTH = 0.2  # of the mean particle spacing
MIN_PARTICLES = 20

# A host of mass M has `satellites` (M / m)^SLOPE satellites that fell in with more than m, up to MAX_SHARE M.
SATELLITE_SLOPE = 0.9
SATELLITE_MAX_SHARE = 0.3


class Haloes(NamedTuple):
    """A run's particles and their groups: all of the stand-in that is not random."""

    position: np.ndarray  # Mpc/h, (particles, 3)
    groups: Groups
    box: float  # Mpc/h
    omega_m: float


class Subhaloes(NamedTuple):
    """Central haloes, then satellites."""

    position: np.ndarray  # Mpc/h, (n, 3)
    mass: np.ndarray  # Msun/h: the whole halo for a central, the mass at infall for a satellite
    host: np.ndarray  # the row of its central; a central's own row


def find_haloes(position: np.ndarray, box: float, omega_m: float, threads: int = 1) -> Haloes:
    """The friends-of-friends groups of a box with these particles (n, 3)."""
    length, least = LINKING_LENGTH * box / np.cbrt(len(position)), _resolution(len(position), box, omega_m)[1]
    return Haloes(position, friends_of_friends(position, box, length, least, threads), box, omega_m)


def populate(haloes: Haloes, spectrum: LinearSpectrum, rng: np.random.Generator, fit: Fit = FITTED) -> Subhaloes:
    """One draw of a box's subhaloes, given the linear spectrum at its redshift.

    A group's central sits on its densest particle, and its satellites on random ones. Haloes too light to
    form a group follow the Sheth-Tormen mass function, and sit on random ungrouped particles.
    """
    position, groups, box, omega_m = haloes
    particle_mass, min_size = _resolution(len(position), box, omega_m)
    group_mass = groups.size * particle_mass

    small_mass = _unresolved_masses(min_size * particle_mass, box, spectrum, omega_m, rng)
    small_site = rng.choice(groups.field, len(small_mass))

    host, satellite_mass = _satellites(group_mass, fit.satellites, rng)
    # A group lists its particles from the densest down.
    rank = (groups.size[host] * rng.random(len(host)) ** fit.concentration).astype(int)
    satellite_site = groups.members[(np.cumsum(groups.size) - groups.size)[host] + rank]

    return Subhaloes(
        position[np.concatenate([groups.centre, small_site, satellite_site])],
        np.concatenate([group_mass, small_mass, satellite_mass]),
        np.concatenate([np.arange(len(group_mass) + len(small_mass)), host]),
    )


def _resolution(particles: int, box: float, omega_m: float) -> tuple[float, int]:
    """A particle's mass, and the particles in the smallest group."""
    mass = omega_m * CRITICAL_DENSITY * box**3 / particles
    return mass, max(MIN_PARTICLES, int(np.ceil(MIN_MASS / mass)))


def _unresolved_masses(
    limit: float, box: float, spectrum: LinearSpectrum, omega_m: float, rng: np.random.Generator
) -> np.ndarray:
    edges = np.geomspace(MIN_MASS, limit, 41)
    counts = rng.poisson(np.maximum(haloes_per_bin(spectrum, omega_m, edges), 0) * box**3)
    return np.repeat(edges[:-1], counts) * (edges[1] / edges[0]) ** rng.random(counts.sum())


def _satellites(host_mass: np.ndarray, amplitude: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each satellite's host and mass. (M / m)^SLOPE counts satellites, so it is uniformly distributed."""
    heaviest = SATELLITE_MAX_SHARE**-SATELLITE_SLOPE
    span = np.maximum((host_mass / MIN_MASS) ** SATELLITE_SLOPE - heaviest, 0)
    host = np.repeat(np.arange(len(host_mass)), rng.poisson(amplitude * span))
    return host, host_mass[host] * (heaviest + span[host] * rng.random(len(host))) ** (-1 / SATELLITE_SLOPE)
