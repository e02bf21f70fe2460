"""FastPM on CPU threads, in single precision. The result does not depend on the number of threads."""

from functools import partial

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.fields.deposit import deposit_inside
from tracerfield.gravity.cells import CELLS_PER_PARTICLE, linear_potential_table
from tracerfield.gravity.cpu import kernels
from tracerfield.gravity.cpu.mesh import Mesh
from tracerfield.gravity.cpu.particles import COLUMNS, Particles
from tracerfield.gravity.noise import white_noise
from tracerfield.gravity.schedule import Start, Step
from tracerfield.parameters import HUBBLE_VELOCITY
from tracerfield.threads import for_shares, for_slabs


class CpuEngine:
    """`particles`^3 particles in a periodic box of side `box` (Mpc/h). Inside, lengths are in mesh cells."""

    def __init__(self, particles: int, box: float, threads: int = 1) -> None:
        self._side, self._box, self._threads = particles, box, threads
        self._size = CELLS_PER_PARTICLE * particles
        self._cell = box / self._size
        self._mesh = Mesh(self._size, threads)
        self._particles = Particles(particles**3, self._size, threads)

    def start(self, seed: int, spectrum: LinearSpectrum, factors: Start) -> None:
        """Draw the linear field and place the particles by 2LPT."""
        size, threads, first = self._size, self._threads, self._mesh.padded
        second = Mesh(size, threads)
        self._set_linear_potential(white_noise(seed, size, threads, room=second.padded), spectrum)
        for_shares(lambda *span: kernels.second_order_source(first, second.padded, *span), size, threads)
        second.solve_poisson()

        def displace(start: int, stop: int) -> None:
            kernels.displace_lattice(first, second.padded, tuple(factors), self._particles.rows, start, stop)
            self._particles.moved(start * self._side**2, stop * self._side**2)

        for_slabs(displace, self._side, size**2, threads)

    def kick_and_drift(self, step: Step) -> None:
        """Compute the force, then update momenta and positions."""
        particles, mesh = self._particles, self._mesh
        particles.sort()
        mesh.solve_poisson(partial(particles.count_on_planes, mesh.padded))
        # The mesh held counts, whose mean is not 1.
        kick, drift = np.float32(step.kick * CELLS_PER_PARTICLE**3), np.float32(step.drift)

        def advance(start: int, stop: int) -> None:
            kernels.kick_and_drift(mesh.padded, particles.rows[start:stop], kick, drift)
            particles.moved(start, stop)

        for_slabs(advance, len(particles.rows), 2 * COLUMNS, self._threads)

    def deposit(self, grid: int, momentum_axis: int | None = None) -> np.ndarray:
        """The CIC sum on a (grid,) * 3 mesh of the particles, or of one component of p in Mpc/h."""
        rows = self._particles.rows
        if momentum_axis is None:
            return deposit_inside(rows, self._size, grid, None, self._threads)
        return deposit_inside(rows, self._size, grid, rows[:, 3 + momentum_axis], self._threads) * self._cell

    def positions(self) -> np.ndarray:
        """Mpc/h, (particles^3, 3), in lattice order with the last axis fastest."""
        return self._particles.in_lattice_order(slice(0, 3)) * self._cell

    def velocities(self) -> np.ndarray:
        """a times the peculiar velocities, in km/s, (particles^3, 3), in lattice order."""
        return self._particles.in_lattice_order(slice(3, 6)) * (self._cell * HUBBLE_VELOCITY)

    def _set_linear_potential(self, modes: np.ndarray, spectrum: LinearSpectrum) -> None:
        size = self._size
        amplitude = linear_potential_table(spectrum, size, self._box)
        for_slabs(lambda *span: kernels.scale_modes(modes, amplitude, *span), size, size**2, self._threads)
        self._mesh.set_modes(modes)
