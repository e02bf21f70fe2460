"""Summaries of a periodic galaxy catalogue that resolve the inside of a voxel: the statistics of neighbour counts."""

import numpy as np
from numba import njit

# Galaxies are sorted into cells, this many of which span the largest radius.
CELLS_PER_RADIUS = 2
# Keeps the logarithms finite where a box has no close pair.
MEAN_FLOOR, PAIR_FLOOR = 1e-3, 0.5
# Indices into the radii. The marks' radius is about that of a galaxy's halo.
MARK_RADIUS = 8
ISOLATION_RADII = slice(2, 16)
COVARIANCE_RADII = slice(4, None, 2)


def count_neighbours(positions: np.ndarray, side: float, radii: np.ndarray) -> np.ndarray:
    """Return (galaxies, radii): the other galaxies within each of the increasing `radii`. Lengths are in Mpc/h."""
    wrapped = np.asarray(positions, float) % side
    cell_count = min(int(CELLS_PER_RADIUS * side / radii[-1]), round(np.cbrt(len(wrapped))))
    # With fewer, the search would reach one cell from both sides.
    if cell_count < 2 * CELLS_PER_RADIUS + 1:
        cell_count = 1
    cells = np.ravel_multi_index(tuple((wrapped.T * (cell_count / side)).astype(int)), (cell_count,) * 3, mode="clip")
    order = np.argsort(cells)
    cell_starts = np.searchsorted(cells[order], np.arange(cell_count**3 + 1))
    counts = np.empty((len(wrapped), len(radii)), np.int64)
    counts[order] = _count_in_shells(
        wrapped[order], cell_starts, cell_count, float(side), np.square(radii, dtype=float)
    )
    return counts.cumsum(axis=1)


@njit(nogil=True, cache=True)
def _count_in_shells(
    positions: np.ndarray, cell_starts: np.ndarray, cell_count: int, side: float, squared_radii: np.ndarray
) -> np.ndarray:
    """Return each galaxy's neighbours between successive radii, for `positions` that are sorted by cell."""
    counts = np.zeros((len(positions), len(squared_radii)), np.int64)
    reach = CELLS_PER_RADIUS if cell_count > 1 else 0
    width = 2 * reach + 1
    for x, y, z in np.ndindex(cell_count, cell_count, cell_count):
        cell = (x * cell_count + y) * cell_count + z
        for dx, dy, dz in np.ndindex(width, width, width):
            row = (x + dx - reach) % cell_count * cell_count + (y + dy - reach) % cell_count
            other_cell = row * cell_count + (z + dz - reach) % cell_count
            for first in range(cell_starts[cell], cell_starts[cell + 1]):
                for second in range(max(first + 1, cell_starts[other_cell]), cell_starts[other_cell + 1]):
                    squared_distance = 0.0
                    for axis in range(3):
                        separation = abs(positions[first, axis] - positions[second, axis])
                        squared_distance += min(separation, side - separation) ** 2
                    # Most pairs lie in the outer shells.
                    shell = len(squared_radii)
                    while shell > 0 and squared_distance <= squared_radii[shell - 1]:
                        shell -= 1
                    if shell < len(squared_radii):
                        counts[first, shell] += 1
                        counts[second, shell] += 1
    return counts


def count_summaries(radius_count: int) -> int:
    """Return the length of the vector that `summarise_catalog` gives."""
    return len(summarise_catalog(np.zeros((1, 3)), 1.0, 1.0, radius_count))


def summarise_catalog(positions: np.ndarray, side: float, smallest_radius: float, radius_count: int) -> np.ndarray:
    """Return a vector of summaries of `positions` (galaxies, 3), in a box of `side`. Lengths are in Mpc/h.

    With n the neighbours within each radius, they are: the logarithm of the number of galaxies; the means of
    ln(1 + n) and of 1 / (1 + n); the share of galaxies with n = 0; the covariance of ln(1 + n) between radii; and
    pair counts that are weighted by 1 / (1 + n) at one radius. Plain pair counts are dominated by the largest cluster.
    """
    counts = count_neighbours(positions, side, smallest_radius * np.sqrt(2) ** np.arange(radius_count))
    logarithms = np.log1p(counts)
    covariance = np.cov(logarithms[:, COVARIANCE_RADII].T, ddof=0)
    marked_pairs = (1 / (1 + counts[:, MARK_RADIUS])) @ np.diff(counts, axis=1, prepend=0)
    parts = [
        np.log([len(counts)]),
        np.log(logarithms.mean(axis=0) + MEAN_FLOOR),
        np.log((1 / (1 + counts)).mean(axis=0)),
        np.sqrt((counts[:, ISOLATION_RADII] == 0).mean(axis=0)),
        covariance[np.triu_indices(len(covariance))],
        np.log((marked_pairs + PAIR_FLOOR) / len(counts)),
    ]
    return np.concatenate(parts).astype(np.float32)
