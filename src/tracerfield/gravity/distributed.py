"""FastPM over MPI ranks, in double precision, with the noise of pmesh and the force and LPT of the fastpm package."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5
from pmesh.pm import ParticleMesh

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.gravity.cells import CELLS_PER_PARTICLE
from tracerfield.gravity.schedule import Start, Step
from tracerfield.parameters import HUBBLE_VELOCITY, effective_seed


def _force_module(name: str) -> ModuleType:
    """A part of `fastpm.force`, without running the package's top level, which needs nbodykit."""
    package = find_spec("fastpm")
    if package is None:
        raise ModuleNotFoundError("No module named 'fastpm'")
    sys.modules.setdefault("fastpm", module_from_spec(package))
    return import_module(f"fastpm.force.{name}")


lpt, gravity = _force_module("lpt"), _force_module("gravity")


class FastpmEngine:
    """`particles`^3 particles in `box` Mpc/h. Every rank makes each call; all but the first get empty arrays back."""

    def __init__(self, particles: int, box: float) -> None:
        self._side, self._box = particles, box
        self._ranks = pkl5.Intracomm(MPI.COMM_WORLD)  # its messages may pass 2 GB
        self._mesh = self._cube(CELLS_PER_PARTICLE * particles)
        self._lattice, self._index = self._cube(particles).generate_uniform_particle_grid(0, float, return_id=True)

    def start(self, seed: int, spectrum: LinearSpectrum, factors: Start) -> None:
        """Draw the linear field and place the particles by 2LPT."""

        def coloured(k: list[np.ndarray], noise: np.ndarray) -> np.ndarray:
            # The mean mode holds no noise, so any amplitude will do for it.
            length = np.sqrt(sum(axis**2 for axis in k)).clip(min=2 * np.pi / self._box)
            return noise * np.sqrt(spectrum(length) / self._box**3) if length.size else noise

        linear = self._mesh.generate_whitenoise(effective_seed(seed)).apply(coloured, out=...)
        first, second = lpt.lpt1(linear, self._lattice), lpt.lpt1(lpt.lpt2source(linear), self._lattice)
        self._position = self._lattice + factors.d1 * first + factors.d2 * second
        self._momentum = factors.g1 * first + factors.g2 * second

    def kick_and_drift(self, step: Step) -> None:
        """Compute the force, then update momenta and positions."""
        layout = self._mesh.decompose(self._position)
        here = layout.exchange(self._position)
        density = self._mesh.paint(here, mass=float(CELLS_PER_PARTICLE**3)).r2c(out=...)
        self._momentum += layout.gather(gravity.longrange(here, density, split=0, factor=step.kick))
        self._position += step.drift * self._momentum

    def deposit(self, grid: int, momentum_axis: int | None = None) -> np.ndarray:
        """The CIC sum on a (grid,) * 3 mesh of the particles, or of one component of p in Mpc/h."""
        mesh, weight = self._cube(grid), 1.0 if momentum_axis is None else self._momentum[:, momentum_axis]
        field = mesh.paint(self._position, mass=weight, layout=mesh.decompose(self._position))
        return self._assemble((grid,) * 3, field.slices, field.value)

    def positions(self) -> np.ndarray:
        """Mpc/h, (particles^3, 3), in lattice order with the last axis fastest."""
        return self._assemble((self._side**3, 3), self._index, self._position % self._box)

    def velocities(self) -> np.ndarray:
        """a times the peculiar velocities, in km/s, (particles^3, 3), in lattice order."""
        return self._assemble((self._side**3, 3), self._index, HUBBLE_VELOCITY * self._momentum)

    def _cube(self, size: int) -> ParticleMesh:
        return ParticleMesh([size] * 3, self._box, MPI.COMM_WORLD)

    def _assemble(self, shape: tuple[int, ...], place: object, values: np.ndarray) -> np.ndarray:
        parts = self._ranks.gather((place, values.astype(np.float32)))
        whole = np.empty(shape if parts else (0, *shape[1:]), np.float32)
        for where, part in parts or ():
            whole[where] = part
        return whole
