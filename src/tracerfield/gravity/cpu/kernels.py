"""The inner loops of the CPU engine. Lengths are in cells, and meshes are `Mesh.padded` arrays.

Indices are unsigned, which spares numba's test for negative ones. The kernels share this file because
numba's cache does not notice a change to a helper in another.
"""

from typing import Any

import numpy as np
from numba import njit, uint64

from tracerfield.simd import lane, load, prefetch

# The second derivative spans nine points.
GHOSTS = 8

kernel = njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
helper = njit(fastmath=True, forceinline=True)


@helper
def _slope(before_2: Any, before_1: Any, after_1: Any, after_2: Any) -> Any:
    """The fourth-order central difference."""
    return np.float32(8 / 12) * (after_1 - before_1) - np.float32(1 / 12) * (after_2 - before_2)


@helper
def _wrap(x: float, size: float) -> np.float32:
    wrapped = x - size * np.floor(x * (np.float32(1) / size))
    # Rounding can leave the result just outside [0, size), at either end of the same periodic point.
    return wrapped if np.float32(0) <= wrapped < size else np.float32(0)


@helper
def _offsets(size: int, stride: int) -> np.ndarray:
    """Flat offsets along one axis: entry i + 4 belongs to index i, wrapped, for i from -4 to size + 3."""
    return ((np.arange(-4, size + 4) % size) * stride).astype(np.uint64)


@kernel
def fill_ghosts(mesh: np.ndarray, start: int, stop: int) -> None:
    """Repeat the start of each row after its end."""
    size = len(mesh)
    for i in range(start, stop):
        for j in range(size):
            for k in range(GHOSTS):
                mesh[i, j, size + k] = mesh[i, j, k]


@kernel
def scale_modes(modes: np.ndarray, by_radius_squared: np.ndarray, start: int, stop: int) -> None:
    """Multiply modes laid out as rfftn by a table over the integer |k / k_F|^2."""
    size = len(modes)
    for i in range(start, stop):
        for j in range(size):
            across = min(i, size - i) ** 2 + min(j, size - j) ** 2
            for k in range(size // 2 + 1):
                modes[i, j, k] *= by_radius_squared[uint64(across + k * k)]


@kernel
def divide_by_k_squared(modes: np.ndarray, k_squared: np.ndarray, start: int, stop: int) -> None:
    """Apply 1 / k^2 and the transforms' normalisation to a range of the second axis."""
    size = len(k_squared)
    norm = np.float32(1 / size**3)
    for i in range(size):
        for j in range(start, stop):
            across, row = k_squared[i] + k_squared[j], modes[i, j]
            for k in range(size):
                row[k] *= norm / max(across + k_squared[k], np.float32(1e-12))
    if start == 0:
        modes[0, 0, 0] = 0


@kernel
def _differentiate(f: np.ndarray, a: int, b: int, c: int, d: int, out: np.ndarray) -> None:
    """Fill `out` with slopes, from the four runs of a flat array that begin at these offsets."""
    for n in range(uint64(len(out))):
        out[n] = _slope(f[uint64(a) + n], f[uint64(b) + n], f[uint64(c) + n], f[uint64(d) + n])


@kernel
def second_order_source(potential: np.ndarray, source: np.ndarray, start: int, stop: int) -> None:
    """s = u_xx u_yy + u_xx u_zz + u_yy u_zz - u_xy^2 - u_xz^2 - u_yz^2 on a range of planes."""
    size, rows, width = potential.shape
    area = size * width
    u = potential.reshape(-1)
    # Flat planes: u_x on the five planes around the current one, as a ring; then u_y and u_z on that one.
    ring, uy, uz = np.zeros(5 * area, np.float32), np.zeros(area, np.float32), np.zeros(area, np.float32)
    second = np.zeros((6, width), np.float32)
    xx, yy, zz, xy, xz, yz = second[0], second[1], second[2], second[3], second[4], second[5]
    for i in range(start - 4, stop):
        newest = ring[(i + 2) % 5 * area :][:area]
        _across(u, 0, i + 2, size, rows * width, newest)
        if i < start:
            continue
        ux, here = ring[i % 5 * area :][:area], u[i * rows * width :][:area]
        _along(here, 0, uz)
        for j in range(size):
            _across(here, 0, j, size, width, uy[j * width :][:width])
        for j in range(size):
            _across(ring, j * width, i, 5, area, xx)
            _across(uy, 0, j, size, width, yy)
            _across(ux, 0, j, size, width, xy)
            _along(uz, j * width, zz)
            _along(ux, j * width, xz)
            _along(uy, j * width, yz)
            out = source[i, j]
            for k in range(width):
                out[k] = xx[k] * yy[k] + (xx[k] + yy[k]) * zz[k] - xy[k] * xy[k] - xz[k] * xz[k] - yz[k] * yz[k]
            # The first cells lacked neighbours, but their ghosts did not.
            for k in range(4):
                out[k] = out[size + k]


@helper
def _across(f: np.ndarray, base: int, at: int, period: int, stride: int, out: np.ndarray) -> None:
    """The derivative across rows or planes that lie `stride` apart and repeat after `period`."""
    a, b, c, d = (at - 2) % period, (at - 1) % period, (at + 1) % period, (at + 2) % period
    _differentiate(f, base + a * stride, base + b * stride, base + c * stride, base + d * stride, out)


@helper
def _along(f: np.ndarray, base: int, out: np.ndarray) -> None:
    """The derivative along a row, but for two cells at each end."""
    _differentiate(f, base, base + 1, base + 3, base + 4, out[2:-2])


@kernel
def displace_lattice(
    first: np.ndarray,
    second: np.ndarray,
    factors: tuple[float, float, float, float],
    particles: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Start planes of particles from the even mesh points, given the two 2LPT potentials."""
    size, rows, width = first.shape
    side = size // 2
    d1, d2, g1, g2 = factors
    u1, u2 = first.reshape(-1), second.reshape(-1)
    plane, row, cell = _offsets(size, rows * width), _offsets(size, width), _offsets(size, 1)

    def place(particle: int, axis: int, base: int, offsets: np.ndarray, q: int) -> None:
        a, b, c, d = (
            base + offsets[q + 2],
            base + offsets[q + 3],
            base + offsets[q + 5],
            base + offsets[q + 6],
        )
        psi1 = _slope(u1[a], u1[b], u1[c], u1[d])
        psi2 = np.float32(3 / 7) * _slope(u2[a], u2[b], u2[c], u2[d])
        particles[particle, axis] = _wrap(np.float32(q + d1 * psi1 + d2 * psi2), np.float32(size))
        particles[particle, 3 + axis] = g1 * psi1 + g2 * psi2

    index = particles.view(np.int32)
    particle = start * side * side
    for i in range(2 * start, 2 * stop, 2):
        for j in range(0, size, 2):
            for k in range(0, size, 2):
                place(particle, 0, row[j + 4] + cell[k + 4], plane, i)
                place(particle, 1, plane[i + 4] + cell[k + 4], row, j)
                place(particle, 2, plane[i + 4] + row[j + 4], cell, k)
                index[particle, -1] = particle
                particle += 1


@kernel
def kick_and_drift(potential: np.ndarray, particles: np.ndarray, kick: float, drift: float) -> None:
    """p += kick grad u, with the gradient read by CIC straight from the potential; then x += drift p."""
    size, rows, width = potential.shape
    u = potential.reshape(-1)
    plane, row = _offsets(size, rows * width), _offsets(size, width)

    def six(offsets: np.ndarray, i: np.int64) -> tuple[int, ...]:
        at = uint64(i) + uint64(2)
        return (
            offsets[at],
            offsets[at + uint64(1)],
            offsets[at + uint64(2)],
            offsets[at + uint64(3)],
            offsets[at + uint64(4)],
            offsets[at + uint64(5)],
        )

    for particle in range(uint64(len(particles))):
        x, y, z = particles[particle, 0], particles[particle, 1], particles[particle, 2]
        tx, ty, tz = x - np.floor(x), y - np.floor(y), z - np.floor(z)
        xs, ys = six(plane, np.int64(x)), six(row, np.int64(y))
        k = uint64(np.int64(z) if z >= 2 else np.int64(z) + size)
        # The farthest plane is new to the cache. This is the part of it that the next strip of particles reads.
        prefetch(u, xs[5] + ys[2] + k + uint64(4 * width))
        prefetch(u, xs[5] + ys[3] + k + uint64(4 * width))
        ux, centre = _slope_and_value(u, xs, tx, ys[2] + k, ys[3] + k, ty)
        uy, _ = _slope_and_value(u, ys, ty, xs[2] + k, xs[3] + k, tx)
        _, below = _slope_and_value(u, xs, tx, ys[2] + k - uint64(2), ys[3] + k - uint64(2), ty)
        column = (
            lane(below, 0),
            lane(below, 1),
            lane(centre, 0),
            lane(centre, 1),
            lane(centre, 2),
            lane(centre, 3),
        )
        px = particles[particle, 3] + kick * _mix(lane(ux, 0), lane(ux, 1), tz)
        py = particles[particle, 4] + kick * _mix(lane(uy, 0), lane(uy, 1), tz)
        pz = particles[particle, 5] + kick * _slope_between(column, tz)
        particles[particle, 3], particles[particle, 4], particles[particle, 5] = px, py, pz
    # In the loop above, this would lengthen a chain of waits that is long already.
    for particle in range(len(particles)):
        for axis in range(3):
            moved = particles[particle, axis] + drift * particles[particle, 3 + axis]
            particles[particle, axis] = _wrap(moved, np.float32(size))


@helper
def _mix(a: Any, b: Any, t: float) -> Any:
    return (np.float32(1) - t) * a + t * b


@helper
def _slope_between(f: tuple[Any, ...], t: float) -> Any:
    """The derivative a fraction t of the way between the middle two of six points."""
    return _mix(_slope(f[0], f[1], f[3], f[4]), _slope(f[1], f[2], f[4], f[5]), t)


@helper
def _slope_and_value(
    u: np.ndarray, along: tuple[int, ...], t: float, near: int, far: int, t_across: float
) -> tuple[Any, Any]:
    """The derivative along x or y and the value of u, interpolated in x and y, at four cells in z."""

    def at(offset: int) -> Any:
        return _mix(load(u, offset + near), load(u, offset + far), t_across)

    f = at(along[0]), at(along[1]), at(along[2]), at(along[3]), at(along[4]), at(along[5])
    return _slope_between(f, t), _mix(f[2], f[3], t)
