"""A periodic mesh that turns a source into its potential in place. Lengths are in cells."""

from collections.abc import Callable

import numpy as np
from ducc0 import fft

from tracerfield.gravity.cpu import kernels
from tracerfield.threads import SLAB_CELLS, for_slabs

# Thinner slabs read columns in pieces too short for the memory, and deposit many particles twice.
MIN_THICKNESS = 4


class Mesh:
    """`cells` (size,) * 3 in float32, as a view into `padded`.

    Each row of `padded` ends with a copy of its first cells, so stencils need no wrapping along the last
    axis. With one spare row a plane, no stride is a large power of two, which would thrash the cache.
    """

    def __init__(self, size: int, threads: int) -> None:
        self.size, self.threads = size, threads
        self.padded = np.zeros((size, size + 1, size + kernels.GHOSTS), np.float32)
        self.cells = self.padded[:, :size, :size]

    def set_modes(self, modes: np.ndarray) -> None:
        """Fill the mesh with the sum of modes laid out as rfftn, which are overwritten."""

        def columns(start: int, stop: int) -> None:
            fft.c2c(modes[:, start:stop], axes=(0,), forward=False, out=modes[:, start:stop])

        def planes(start: int, stop: int) -> None:
            out = self.cells[start:stop]
            fft.c2r(modes[start:stop], (1, 2), self.size, False, out=out, allow_overwriting_input=True)
            kernels.fill_ghosts(self.padded, start, stop)

        self._sweep(columns, planes)

    def solve_poisson(self, fill: Callable[[int, int], None] | None = None) -> None:
        """Replace the field s by u, with u(k) = s(k) / k^2 and no mean.

        1 / k^2 is even along each axis, so real sine and cosine transforms diagonalise it. They need no
        second array, and the six of them fit in three passes over memory. If given, `fill(start, stop)`
        writes each range of planes of s just before it is transformed, while it is still in the cache.
        """
        k_squared = ((2 * np.pi / self.size * ((np.arange(self.size) + 1) // 2)) ** 2).astype(np.float32)

        def forward_planes(start: int, stop: int) -> None:
            if fill:
                fill(start, stop)
            _transform(self.cells[start:stop], (2, 1), forward=True)

        def filter_columns(start: int, stop: int) -> None:
            _transform(self.cells[:, start:stop], (0,), forward=True)
            kernels.divide_by_k_squared(self.padded, k_squared, start, stop)
            _transform(self.cells[:, start:stop], (0,), forward=False)

        def backward_planes(start: int, stop: int) -> None:
            _transform(self.cells[start:stop], (2, 1), forward=False)
            kernels.fill_ghosts(self.padded, start, stop)

        self._sweep(forward_planes, filter_columns, backward_planes)

    def _sweep(self, *passes: Callable[[int, int], None]) -> None:
        for work in passes:
            for_slabs(work, self.size, min(self.size**2, SLAB_CELLS // MIN_THICKNESS), self.threads)


def _transform(values: np.ndarray, axes: tuple[int, ...], forward: bool) -> None:
    fft.r2r_fftpack(values, axes, real2hermitian=forward, forward=forward, out=values)
