"""The kernels of the GPU engine, one lane for each column, cell or particle. Lengths are in cells.

Meshes are contiguous (size,) * 3 arrays, and positions and momenta (3, count). The size is an argument and
not a constant, so the small box of the engine's self-check tests the code that large boxes run.
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from tracerfield.gravity import noise

WORD = constexpr(noise.WORD)
TERMS_PER_DOZEN = constexpr(noise.TERMS_PER_DOZEN)
TURN = constexpr(2 * math.pi)
# Named only in quotes and comments, since Triton's compiler evaluates annotations and knows few names.
Several = tuple[tensor, ...]


@triton.jit
def _lanes(count: int, BLOCK: constexpr) -> "Several":
    """This program's items, and which of them exist. The others repeat the last, so they may be read."""
    item = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(item, count - 1), item < count


@triton.jit
def _periodic(i: tensor, size: int) -> tensor:
    """An index that is less than a period outside the mesh."""
    return tl.where(i < 0, i + size, tl.where(i >= size, i - size, i))


@triton.jit
def _wrap(x: tensor, size: int) -> tensor:
    wrapped = x - size * tl.floor(x / size)
    # Rounding can leave the result just outside [0, size), at either end of the same periodic point.
    return tl.where((wrapped >= 0) & (wrapped < size), wrapped, 0.0)


@triton.jit
def _bracket(x: tensor) -> "Several":
    """The mesh point below x, and the CIC weights of it and the next."""
    below = tl.floor(x)
    return below.to(tl.int32), (1 - (x - below), x - below)


@triton.jit
def _offsets(i: tensor, size: int, stride: int, FIRST: constexpr, LAST: constexpr) -> "Several":
    """The flat offsets of the points i + FIRST to i + LAST along one axis."""
    offsets = ()  # type: Several
    for step in tl.static_range(FIRST, LAST + 1):
        offsets += (_periodic(i + step, size) * stride,)
    return offsets


@triton.jit
def _slope(before_2: tensor, before_1: tensor, after_1: tensor, after_2: tensor) -> tensor:
    """The fourth-order central difference."""
    return (8 / 12) * (after_1 - before_1) - (1 / 12) * (after_2 - before_2)


@triton.jit
def _slope_at(line: tensor, along: "Several", AT: constexpr) -> tensor:
    """The derivative at entry AT of the offsets along a line."""
    a, b = tl.load(line + along[AT - 2]), tl.load(line + along[AT - 1])
    return _slope(a, b, tl.load(line + along[AT + 1]), tl.load(line + along[AT + 2]))


@triton.jit
def _curvature(line: tensor, along: "Several") -> tensor:
    """u_aa in the middle of nine offsets."""
    a, b = _slope_at(line, along, 2), _slope_at(line, along, 3)
    return _slope(a, b, _slope_at(line, along, 5), _slope_at(line, along, 6))


@triton.jit
def _twist(plane: tensor, first: "Several", second: "Several") -> tensor:
    """u_ab in the middle of nine offsets along each of two axes."""
    a, b = _slope_at(plane + first[2], second, 4), _slope_at(plane + first[3], second, 4)
    return _slope(a, b, _slope_at(plane + first[5], second, 4), _slope_at(plane + first[6], second, 4))


@triton.jit
def _advance(state: "Several", borrow: tensor, TERMS: constexpr) -> "Several":
    """Further terms of RANLUX. The oldest word comes first, and a borrow is -1."""
    for _ in tl.static_range(TERMS):
        difference = state[7] - state[0] + borrow
        borrow = difference >> 63
        state = state[1:]
        state += (difference & (WORD - 1),)
    return state, borrow


@triton.jit
def draw_modes(seeds: tensor, modes: tensor, length: int, count: int, BLOCK: constexpr) -> None:
    """Fill each column of `length` complex modes from a ranlxd1 stream, whose twelve words stay in registers."""
    column, exists = _lanes(count, BLOCK)
    bits = tl.maximum(tl.load(seeds + column), 1)
    state = ()  # type: Several
    for _ in tl.static_range(12):
        word = tl.zeros((BLOCK,), tl.int64)
        # The shift register feeds back from 13 places before its end, so 12 bits can leave it at once.
        for _part in tl.static_range(4):
            for bit in tl.static_range(12):
                word = (word << 1) | (((bits >> bit) & 1) ^ 1)
            bits = (bits >> 12) | (((bits ^ (bits >> 18)) & 0xFFF) << 19)
        state += (word,)
    borrow = tl.zeros((BLOCK,), tl.int64)
    for first in range(0, length, 6):
        for _round in range(TERMS_PER_DOZEN // 12):
            state, borrow = _advance(state, borrow, 12)
        state, borrow = _advance(state, borrow, TERMS_PER_DOZEN % 12)
        for mode in tl.static_range(6):
            phase = TURN * (state[2 * mode].to(tl.float32) * (1 / WORD))
            amplitude = tl.sqrt(-tl.log(tl.maximum(state[2 * mode + 1], 1).to(tl.float32) * (1 / WORD)))
            real, wanted = modes + 2 * (column * length + first + mode), exists & (first + mode < length)
            tl.store(real, amplitude * tl.cos(phase), wanted)
            tl.store(real + 1, amplitude * tl.sin(phase), wanted)


@triton.jit
def scale_modes(modes: tensor, by_radius_squared: tensor, size: int, count: int, BLOCK: constexpr) -> None:
    """Multiply modes laid out as rfftn by a table over the integer |k / k_F|^2."""
    mode, exists = _lanes(count, BLOCK)
    column, k = mode // (size // 2 + 1), mode % (size // 2 + 1)
    i, j = tl.minimum(column // size, size - column // size), tl.minimum(column % size, size - column % size)
    factor = tl.load(by_radius_squared + (i * i + j * j + k * k))
    parts = modes + (2 * mode[:, None] + tl.arange(0, 2)[None, :])
    tl.store(parts, tl.load(parts) * factor[:, None], exists[:, None])


@triton.jit
def second_order_source(u: tensor, source: tensor, size: int, count: int, BLOCK: constexpr) -> None:
    """s = u_xx u_yy + u_xx u_zz + u_yy u_zz - u_xy^2 - u_xz^2 - u_yz^2."""
    cell, exists = _lanes(count, BLOCK)
    x = _offsets(cell // (size * size), size, size * size, -4, 4)
    y = _offsets(cell // size % size, size, size, -4, 4)
    z = _offsets(cell % size, size, 1, -4, 4)
    xx, yy, zz = _curvature(u + y[4] + z[4], x), _curvature(u + x[4] + z[4], y), _curvature(u + x[4] + y[4], z)
    xy, xz, yz = _twist(u + z[4], x, y), _twist(u + y[4], x, z), _twist(u + x[4], y, z)
    tl.store(source + cell, xx * yy + (xx + yy) * zz - xy * xy - xz * xz - yz * yz, exists)


@triton.jit
def displace_lattice(
    first: tensor,
    second: tensor,
    position: tensor,
    momentum: tensor,
    d1: float,
    d2: float,
    g1: float,
    g2: float,
    size: int,
    count: int,
    BLOCK: constexpr,
) -> None:
    """Start the particles from the even mesh points, given the two 2LPT potentials."""
    particle, exists = _lanes(count, BLOCK)
    side = size // 2
    q = 2 * (particle // (side * side)), 2 * (particle // side % side), 2 * (particle % side)
    strides = size * size, size, 1
    for axis in tl.static_range(3):
        line = (q[0] * size + q[1]) * size + q[2] - q[axis] * strides[axis]
        along = _offsets(q[axis], size, strides[axis], -2, 2)
        psi1, psi2 = _slope_at(first + line, along, 2), (3 / 7) * _slope_at(second + line, along, 2)
        tl.store(position + axis * count + particle, _wrap(q[axis] + (d1 * psi1 + d2 * psi2), size), exists)
        tl.store(momentum + axis * count + particle, g1 * psi1 + g2 * psi2, exists)


@triton.jit
def deposit(
    position: tensor, weight: "tensor | None", mesh: tensor, scale: float, size: int, count: int, BLOCK: constexpr
) -> None:
    """Add particles at `scale` times their positions to a mesh, by CIC."""
    particle, exists = _lanes(count, BLOCK)
    i, x = _bracket(tl.load(position + particle) * scale)
    j, y = _bracket(tl.load(position + count + particle) * scale)
    k, z = _bracket(tl.load(position + 2 * count + particle) * scale)
    mass = 1.0 if weight is None else tl.load(weight + particle)
    for a in tl.static_range(2):
        for b in tl.static_range(2):
            row = mesh + (_periodic(i + a, size) * size + _periodic(j + b, size)).to(tl.int64) * size
            for c in tl.static_range(2):
                share = (mass * x[a] * y[b] * z[c]).to(mesh.dtype.element_ty)
                tl.atomic_add(row + _periodic(k + c, size), share, exists, sem="relaxed")


@triton.jit
def kick_and_drift(
    u: tensor, position: tensor, momentum: tensor, kick: float, drift: float, size: int, count: int, BLOCK: constexpr
) -> None:
    """p += kick grad u, with the gradient read by CIC straight from the potential; then x += drift p."""
    particle, exists = _lanes(count, BLOCK)
    old = tl.load(position + particle), tl.load(position + count + particle), tl.load(position + 2 * count + particle)
    i, wx = _bracket(old[0])
    j, wy = _bracket(old[1])
    k, wz = _bracket(old[2])
    x, y, z = _offsets(i, size, size * size, -2, 3), _offsets(j, size, size, -2, 3), _offsets(k, size, 1, -2, 3)
    force = (
        _mean_slope(u, x, wx, y, wy, z, wz),
        _mean_slope(u, y, wy, x, wx, z, wz),
        _mean_slope(u, z, wz, x, wx, y, wy),
    )
    for axis in tl.static_range(3):
        p = tl.load(momentum + axis * count + particle) + kick * force[axis]
        tl.store(momentum + axis * count + particle, p, exists)
        tl.store(position + axis * count + particle, _wrap(old[axis] + drift * p, size), exists)


@triton.jit
def _mean_slope(
    u: tensor,
    along: "Several",
    weights: "Several",
    first: "Several",
    first_weights: "Several",
    second: "Several",
    second_weights: "Several",
) -> tensor:
    """The CIC mean of the derivative along one axis, given six offsets and two weights for each axis."""
    total = tl.zeros_like(weights[0])
    for a in tl.static_range(2):
        for b in tl.static_range(2):
            line = u + (first[2 + a] + second[2 + b])
            slope = weights[0] * _slope_at(line, along, 2) + weights[1] * _slope_at(line, along, 3)
            total += first_weights[a] * second_weights[b] * slope
    return total
