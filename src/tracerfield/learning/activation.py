"""Group norm, FiLM, SiLU and periodic padding in few passes over memory, for when no gradient is needed.

Norm and FiLM together are one scale and one shift for each channel. On a CPU, one pass finds them and a second
does the rest. On a GPU, torch's own group norm would leave each group of a whole cube to one block of threads.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor, nn

from tracerfield.learning.periodic import empty_padded, wrap_faces
from tracerfield.threads import for_slabs

# What numba can read and write. It sees a bfloat16 as its bits, which are the upper half of a float32's.
CPU_TYPES = {torch.float32: torch.float32, torch.bfloat16: torch.uint16}
# Sums keep their order, so that the result does not depend on the processor's vector width.
FAST = {"contract", "nsz"}


def activate(x: Tensor, norm: nn.GroupNorm | None, gain: Tensor, shift: Tensor, dtype: torch.dtype) -> Tensor:
    """periodic_pad(silu(norm(x) gain + shift)) as `dtype`, for gain and shift (batch, channels)."""
    fused = x.is_cpu and {x.dtype, dtype} <= CPU_TYPES.keys()
    moments, fill = (_fused_moments, _fused_fill) if fused else (_moments, _fill)
    padded, x = empty_padded(x, dtype), x.movedim(1, -1).contiguous()
    if norm:
        by_group = moments(x).unflatten(-1, (norm.num_groups, -1))
        mean, square = by_group.mean(-1, keepdim=True).expand_as(by_group).flatten(-2)
        gain = gain * ((square - mean**2).clamp(min=0) + norm.eps).rsqrt()
        shift = shift - mean * gain
    fill(x, gain.float(), shift.float(), padded.movedim(1, -1))
    return wrap_faces(padded)


def _moments(x: Tensor) -> Tensor:
    """The means of x and x^2 in float64, (2, batch, channels), for x (batch, n, n, n, channels)."""
    variance, mean = torch.stack(torch.var_mean(x.float(), (1, 2, 3), correction=0)).double()
    return torch.stack([mean, variance + mean**2])


def _fill(x: Tensor, scale: Tensor, shift: Tensor, padded: Tensor) -> None:
    affine = torch.addcmul(shift[:, None, None, None], x, scale[:, None, None, None])
    padded[:, 1:-1, 1:-1, 1:-1] = nn.functional.silu(affine, inplace=True)


def _fused_moments(x: Tensor) -> Tensor:
    planes = _planes(x)
    sums = np.zeros((2, len(planes), planes.shape[-1]), np.float32)
    for_slabs(partial(_sum_rows, planes, sums), len(planes), planes[0].size, torch.get_num_threads())
    return torch.from_numpy(sums.reshape(2, len(x), -1, x.shape[-1]).mean(axis=2, dtype=float) / x.shape[2])


def _fused_fill(x: Tensor, scale: Tensor, shift: Tensor, padded: Tensor) -> None:
    planes = _planes(x)
    # Repeated along a row, so that the inner loop is long and plain whatever the number of channels.
    factors = [np.tile(factor.numpy(), x.shape[3]) for factor in (scale, shift)]
    work = partial(_silu_rows, planes, *factors, _planes(padded))
    for_slabs(work, len(planes), planes[0].size, torch.get_num_threads())


def _planes(x: Tensor) -> np.ndarray:
    """A view (batch n, n, n channels)."""
    return x.view(CPU_TYPES[x.dtype]).numpy().reshape(-1, x.shape[2], x.shape[3] * x.shape[4], copy=False)


@njit(forceinline=True)
def _read(row: np.ndarray, k: Any) -> np.float32:
    if isinstance(row[k], np.uint16):
        return np.uint32(np.uint32(row[k]) << np.uint32(16)).view(np.float32)
    return row[k]


@njit(forceinline=True)
def _write(row: np.ndarray, k: Any, value: np.float32) -> None:
    if isinstance(row[k], np.uint16):
        bits = np.float32(value).view(np.uint32)
        to_nearest_even = np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
        row[k] = np.uint32(bits + to_nearest_even) >> np.uint32(16)
    else:
        row[k] = value


@njit(forceinline=True, fastmath=FAST)
def _exp(x: np.float32) -> np.float32:
    """To about 3e-7. Unlike a call to the C library, this vectorises."""
    f = np.float32
    power = min(max(x * f(1 / np.log(2)), f(-100)), f(100))
    whole = np.floor(power + f(0.5))
    t = (power - whole) * f(np.log(2))
    series = f(1) + t * (f(1) + t * (f(1 / 2) + t * (f(1 / 6) + t * (f(1 / 24) + t * (f(1 / 120) + t * f(1 / 720))))))
    return series * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@njit(nogil=True, cache=True, fastmath=FAST)
def _sum_rows(planes: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    for plane in range(start, stop):
        first, second = sums[0, plane], sums[1, plane]
        for j in range(planes.shape[1]):
            row = planes[plane, j]
            for k in range(uint64(len(row))):
                value = _read(row, k)
                first[k] += value
                second[k] += value * value


@njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")
def _silu_rows(
    planes: np.ndarray, scale: np.ndarray, shift: np.ndarray, padded: np.ndarray, start: int, stop: int
) -> None:
    depth, margin = len(planes) // len(scale), (padded.shape[2] - planes.shape[2]) // 2
    for plane in range(start, stop):
        box = plane // depth
        a, b = scale[box], shift[box]
        for j in range(planes.shape[1]):
            row, target = planes[plane, j], padded[plane + 2 * box + 1, j + 1, margin:]
            for k in range(uint64(len(row))):
                z = _read(row, k) * a[k] + b[k]
                _write(target, k, z / (np.float32(1) + _exp(-z)))
