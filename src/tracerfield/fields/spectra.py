"""Auto and cross power spectra in the conventions of Pylians.

P = V |FFT(delta) / N^3|^2, averaged over the independent modes with n <= |k| / k_F < n + 1 for
n = 1, 2, ..., out to the corner of the grid. Shot noise is not subtracted.
"""

from dataclasses import dataclass

import numpy as np
from ducc0 import fft
from numba import njit

from tracerfield.errors import TracerfieldError
from tracerfield.threads import for_slabs


@dataclass(frozen=True)
class Spectra:
    """Binned spectra. Row n - 1 is bin n; the last two fields are None for a single map."""

    k: np.ndarray  # mean wavenumber of the bin's modes, h/Mpc
    modes: np.ndarray  # independent modes in the bin
    pk_a: np.ndarray  # (Mpc/h)^3
    pk_b: np.ndarray | None = None
    pk_ab: np.ndarray | None = None  # the real part


def conventions(box: float, cic: bool) -> str:
    """What goes with every spectrum that is written, for a box of this side in Mpc/h."""
    edges, window = f"n <= |k| / k_F < n + 1, with k_F = {2 * np.pi / box:.6g} h/Mpc", "CIC" if cic else "no"
    return f"bin n holds {edges}; {window} window divided out; shot noise kept"


def overdensity(cube: np.ndarray) -> np.ndarray:
    """cube / mean - 1, in float32."""
    mean = cube.mean(dtype=np.float64)
    if not mean > 0:
        raise TracerfieldError(f"A map with mean {mean:g} cannot be divided by its mean.")
    contrast = np.subtract(cube, float(mean), dtype=np.result_type(cube, np.float32))
    contrast /= float(mean)
    return contrast.astype(np.float32, copy=False)


@njit(nogil=True, cache=True, fastmath=True)
def _sum_shells(a: np.ndarray, b: np.ndarray, correction: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    size = len(a)
    for i in range(start, stop):
        for j in range(size):
            ki, kj = min(i, size - i), min(j, size - j)
            partner = (-i % size, -j % size)
            for kk in range(size // 2 + 1):
                # These planes hold each mode twice, once as its conjugate.
                if (kk == 0 or 2 * kk == size) and partner < (i, j):
                    continue
                k = np.sqrt(ki * ki + kj * kj + kk * kk)
                weight = correction[ki] * correction[kj] * correction[kk]
                x, y = np.complex128(a[i, j, kk]), np.complex128(b[i, j, kk])
                shell = int(k)
                sums[i, shell, 0] += 1
                sums[i, shell, 1] += k
                sums[i, shell, 2] += weight * (x.real * x.real + x.imag * x.imag)
                sums[i, shell, 3] += weight * (y.real * y.real + y.imag * y.imag)
                sums[i, shell, 4] += weight * (x.real * y.real + x.imag * y.imag)


def power_spectra(
    a: np.ndarray, b: np.ndarray | None = None, *, box: float, cic: bool = True, threads: int = 1
) -> Spectra:
    """Spectra of one or two overdensity cubes of side `box` (Mpc/h); `cic` divides out the CIC window."""
    size = len(a)
    if any(cube.shape != (size,) * 3 for cube in (a, b) if cube is not None):
        raise TracerfieldError("Spectra need cubes of one size.")
    modes = [fft.r2c(np.asarray(cube, np.float32), inorm=2, nthreads=threads) for cube in (a, b) if cube is not None]
    correction = np.sinc(np.arange(size // 2 + 1) / size) ** (-4.0 if cic else 0.0)
    sums = np.zeros((size, int(np.sqrt(3) * (size // 2)) + 1, 5))
    for_slabs(lambda *planes: _sum_shells(modes[0], modes[-1], correction, sums, *planes), size, size**2, threads)
    count, k, *power = sums.sum(axis=0)[1:].T
    wanted = power[:1] if b is None else power
    return Spectra(2 * np.pi / box * k / count, count.astype(int), *(box**3 * p / count for p in wanted))


def infer_cic_window(a: np.ndarray, b: np.ndarray | None = None) -> bool:
    """Return whether the cubes may have the CIC window. Whole counts cannot: CIC shares each point among voxels."""
    has_whole_counts = {all(not np.any(plane % 1) for plane in cube) for cube in (a, b) if cube is not None}
    if len(has_whole_counts) > 1:
        raise TracerfieldError(
            "One map holds whole counts, which have no CIC window, and the other does not. Say whether to divide "
            "that window out of both: --cic or --no-cic (cic=True or False)."
        )
    return not has_whole_counts.pop()


def large_scale_correlation(a: np.ndarray, b: np.ndarray, bins: int = 4) -> float:
    """The correlation coefficient of two density cubes, averaged over the modes of the first bins."""
    spectra = power_spectra(overdensity(a), overdensity(b), box=1.0)
    assert spectra.pk_b is not None and spectra.pk_ab is not None
    with np.errstate(invalid="ignore"):
        coefficient = spectra.pk_ab / np.sqrt(spectra.pk_a * spectra.pk_b)
    return float(np.average(coefficient[:bins], weights=spectra.modes[:bins]))
