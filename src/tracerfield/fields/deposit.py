"""Cloud-in-cell (CIC) assignment to a periodic mesh, with mesh point 0 at x = 0."""

import numpy as np
from numba import njit, uint64

from tracerfield.errors import TracerfieldError
from tracerfield.simd import add_pair
from tracerfield.threads import for_shares


@njit(nogil=True, cache=True, fastmath=True)
def add_to_planes(
    mesh: np.ndarray, position: np.ndarray, weight: np.ndarray | None, scale: float, start: int, stop: int
) -> None:
    """Add particles to a range of planes, in order, and leave the other planes to other threads.

    The first three columns of `position`, times `scale`, must lie in [0, len(mesh)]. The mesh has at least one
    spare row and column, which take what crosses the far faces until `fold_planes` is called.
    """
    size, first, last, one = uint64(len(mesh)), uint64(start), uint64(stop), np.float32(1)
    cells, row, plane = mesh.reshape(-1), uint64(mesh.shape[2]), uint64(mesh[0].size)

    def bracket(x: float) -> tuple[int, np.float32]:
        below = uint64(np.int64(x))
        return below if below < size else uint64(0), np.float32(x - np.floor(x))

    def add(corner: int, mass: np.float32, y: np.float32, z: np.float32) -> None:
        add_pair(cells, corner, mass * (one - y), one - z, z)
        add_pair(cells, corner + row, mass * y, one - z, z)

    for particle in range(uint64(len(position))):
        i0, x = bracket(position[particle, 0] * scale)
        i1 = i0 + uint64(1) if i0 + uint64(1) < size else uint64(0)
        owns0, owns1 = i0 - first < last - first, i1 - first < last - first
        if not (owns0 or owns1):
            continue
        j, y = bracket(position[particle, 1] * scale)
        k, z = bracket(position[particle, 2] * scale)
        mass = one if weight is None else weight[particle]
        if owns0:
            add(i0 * plane + j * row + k, mass * (one - x), y, z)
        if owns1:
            add(i1 * plane + j * row + k, mass * x, y, z)


@njit(nogil=True, cache=True)
def fold_planes(mesh: np.ndarray, start: int, stop: int) -> None:
    """Add the spare row and column of some planes to their first."""
    size = len(mesh)
    for i in range(start, stop):
        for k in range(size + 1):
            mesh[i, 0, k] += mesh[i, size, k]
        for j in range(size):
            mesh[i, j, 0] += mesh[i, j, size]


def deposit_inside(position: np.ndarray, box: float, grid: int, weight: np.ndarray | None, threads: int) -> np.ndarray:
    """`deposit` without its checks, for positions in [0, box]. The sums do not depend on `threads`."""
    mesh = np.zeros((grid, grid + 1, grid + 1))
    for_shares(lambda *planes: add_to_planes(mesh, position, weight, grid / box, *planes), grid, threads)
    fold_planes(mesh, 0, grid)
    return mesh[:, :-1, :-1]


def deposit(
    position: np.ndarray, box: float, grid: int, weight: np.ndarray | None = None, threads: int = 1
) -> np.ndarray:
    """The weight (or count) in each voxel, (grid,) * 3 in float64, of positions (n, 3) in the box's unit."""
    if position.ndim != 2 or position.shape[1] != 3 or not np.isfinite(position).all():
        raise TracerfieldError("Positions must be finite numbers in an array of shape (n, 3).")
    if weight is not None and weight.shape != position.shape[:1]:
        raise TracerfieldError(f"There are {len(position)} positions, but weights of shape {weight.shape}.")
    return deposit_inside(np.mod(position, box, dtype=float), box, grid, weight, threads)


@njit(nogil=True, cache=True, fastmath=True)
def _read_out(padded: np.ndarray, position: np.ndarray, scale: float, out: np.ndarray) -> None:
    for point in range(uint64(len(out))):
        x, y, z = position[point, 0] * scale, position[point, 1] * scale, position[point, 2] * scale
        i, j, k = uint64(np.int64(x)), uint64(np.int64(y)), uint64(np.int64(z))
        total = 0.0
        for a in range(uint64(2)):
            for b in range(uint64(2)):
                row = padded[i + a, j + b]
                along = row[k] + (z - k) * (row[k + uint64(1)] - row[k])
                total += (x - i if a else 1 - (x - i)) * (y - j if b else 1 - (y - j)) * along
        out[point] = total


def interpolate(field: np.ndarray, position: np.ndarray, box: float, threads: int = 1) -> np.ndarray:
    """A cube's CIC values, in float32, at positions (n, 3) in [0, box]. It is the transpose of `deposit`."""
    padded, out = np.pad(field, (0, 2), "wrap"), np.empty(len(position), np.float32)
    for_shares(lambda a, b: _read_out(padded, position[a:b], len(field) / box, out[a:b]), len(out), threads)
    return out


def deposit_nearest(position: np.ndarray, box: float, grid: int, weight: np.ndarray | None = None) -> np.ndarray:
    """`deposit`, with each point given whole to its nearest mesh point."""
    voxel = np.floor(position * (grid / box) + 0.5).astype(np.intp)
    index = np.ravel_multi_index(tuple(voxel.T), (grid,) * 3, mode="wrap")
    return np.bincount(index, weight, grid**3).reshape(grid, grid, grid).astype(float, copy=False)
