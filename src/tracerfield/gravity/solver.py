"""One box from seed to its redshift, on any engine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tracerfield.cosmology.background import scale_factor
from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.gravity.schedule import Start, Step, schedule
from tracerfield.parameters import HUBBLE_VELOCITY


class Depositing(Protocol):
    """Any particles that can be mapped."""

    def deposit(self, grid: int, momentum_axis: int | None = None) -> np.ndarray:
        """The CIC sum on a (grid,) * 3 mesh of the particles, or of one component of p in Mpc/h."""


class Engine(Depositing, Protocol):
    """Holds the particles of one box. It can be started again for the next box."""

    def start(self, seed: int, spectrum: LinearSpectrum, factors: Start) -> None:
        """Draw the linear field and place the particles by 2LPT."""

    def kick_and_drift(self, step: Step) -> None:
        """Compute the force, then update momenta and positions."""

    def positions(self) -> np.ndarray:
        """Mpc/h, (particles^3, 3), in lattice order with the last axis fastest."""

    def velocities(self) -> np.ndarray:
        """a times the peculiar velocities, in km/s, (particles^3, 3), in lattice order."""


class Maps(NamedTuple):
    """One box, in float32."""

    density: np.ndarray  # 1 + delta, (grid, grid, grid)
    velocity: np.ndarray  # km/s, (components, grid, grid, grid): momentum over mass, 0 in empty voxels


def evolve(
    engine: Engine,
    seed: int,
    spectrum: LinearSpectrum,
    omega_m: float,
    *,
    steps: int = 10,
    a_start: float = 0.1,
    redshift: float = 0.0,
    velocities: bool = True,
) -> None:
    """Run a box with this spectrum at z = 0. Without `velocities`, the momenta stop half a step short."""
    start, sequence = schedule(omega_m, steps, a_start, scale_factor(redshift))
    engine.start(seed, spectrum, start)
    for step in sequence if velocities else sequence[:-1]:
        engine.kick_and_drift(step)


def maps(engine: Depositing, grid: int, velocity_axes: Sequence[int] = (), redshift: float = 0.0) -> Maps:
    """The density of an evolved box, unsmoothed, and its velocity along each of the given axes."""
    mass = engine.deposit(grid)
    velocity = np.zeros((len(velocity_axes), *mass.shape), np.float32)
    for component, axis in zip(velocity, velocity_axes, strict=True):
        np.divide(HUBBLE_VELOCITY * (1 + redshift) * engine.deposit(grid, axis), mass, out=component, where=mass > 0)
    # Under MPI, only the first rank holds a map.
    mean = float(mass.mean(dtype=float)) if mass.size else 1.0
    return Maps((mass / mean).astype(np.float32, copy=False), velocity)
