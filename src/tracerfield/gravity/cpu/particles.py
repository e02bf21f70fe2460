"""Particles kept in mesh order, so that the deposit and the kick walk through memory and not at random."""

import numpy as np
from numba import njit, uint64

from tracerfield.fields.deposit import add_to_planes, fold_planes
from tracerfield.threads import for_ranges, for_shares

# A row is x, y, z and p_x, p_y, p_z, in mesh cells, then the bits of the particle's index on the lattice.
COLUMNS = 7
# A row as one value, which is copied whole.
ROW = np.dtype([("bits", np.int32, COLUMNS)])
# Particles are sorted by plane, and within it by strips of 2^STRIP_BITS rows.
STRIP_BITS = 2


@njit(nogil=True, cache=True)
def _find_strips(rows: np.ndarray, per_plane: int, strips: np.ndarray) -> None:
    for particle in range(uint64(len(rows))):
        strips[particle] = np.int32(rows[particle, 0]) * per_plane + (np.int32(rows[particle, 1]) >> STRIP_BITS)


@njit(nogil=True, cache=True)
def _count(strips: np.ndarray, counts: np.ndarray) -> None:
    for strip in strips:
        counts[strip] += 1


@njit(nogil=True, cache=True)
def _scatter(rows: np.ndarray, strips: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for particle in range(uint64(len(rows))):
        place = places[strips[particle]]
        places[strips[particle]] = place + 1
        out[uint64(place)] = rows[particle]


@njit(nogil=True, cache=True)
def _put(rows: np.ndarray, places: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for particle in range(start, stop):
        out[places[particle]] = rows[particle]


class Particles:
    """`count` particles inside a mesh of `size` points a side."""

    def __init__(self, count: int, size: int, threads: int) -> None:
        self._size, self._threads = size, threads
        self.rows, self._spare = np.zeros((2, count, COLUMNS), np.float32)
        self._strips, self._per_plane = np.zeros(count, np.uint32), (size >> STRIP_BITS) + 1
        self._first_in_plane = np.zeros(size + 1, int)

    def moved(self, start: int, stop: int) -> None:
        """Note where a range of particles now lies. Call it as they move, while they are in the cache."""
        _find_strips(self.rows[start:stop], self._per_plane, self._strips[start:stop])

    def sort(self) -> None:
        """A stable counting sort, so the order does not depend on the number of threads."""
        threads, out = self._threads, self._spare.view(ROW)[:, 0]
        rows, strips = (np.array_split(values, threads) for values in (self.rows.view(ROW)[:, 0], self._strips))
        counts = np.zeros((threads, self._size * self._per_plane), np.int64)
        for_ranges(lambda part, _: _count(strips[part], counts[part]), range(threads + 1), threads)
        starts = np.cumulative_sum(counts.T.ravel(), include_initial=True)
        places = starts[:-1].reshape(-1, threads).T.copy()
        for_ranges(lambda part, _: _scatter(rows[part], strips[part], places[part], out), range(threads + 1), threads)
        self._first_in_plane = starts[:: self._per_plane * threads]
        self.rows, self._spare = self._spare, self.rows

    def count_on_planes(self, mesh: np.ndarray, start: int, stop: int) -> None:
        """Overwrite some planes of a padded mesh with their CIC counts. The particles must be sorted."""
        mesh[start:stop] = 0
        first = self._first_in_plane
        add_to_planes(mesh, self.rows[first[max(start - 1, 0)] : first[stop]], None, np.float32(1), start, stop)
        if start == 0 and stop < self._size:
            add_to_planes(mesh, self.rows[first[-2] :], None, np.float32(1), start, stop)
        fold_planes(mesh, start, stop)

    def in_lattice_order(self, columns: slice) -> np.ndarray:
        """Some columns, as a view that the next sort overwrites."""
        out = self._spare.view(ROW)[:, 0]
        rows, index = self.rows.view(ROW)[:, 0], self.rows.view(np.int32)[:, -1]
        for_shares(lambda *span: _put(rows, index, out, *span), len(rows), self._threads)
        return self._spare[:, columns]
