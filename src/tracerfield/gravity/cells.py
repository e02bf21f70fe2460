"""The mesh that the engines share. Inside an engine, lengths are in its cells."""

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum

# The linear field and the force share one mesh with this many points between particles.
CELLS_PER_PARTICLE = 2
# As every stored box records it.
KERNEL = (
    f"CIC on a mesh of {CELLS_PER_PARTICLE} cells a particle; potential s(k) / k^2, with no window divided out; "
    "fourth-order differences"
)


def k_squared_table(size: int) -> np.ndarray:
    """k^2 in cells^-2 for each integer |k / k_F|^2 of the mesh, with infinity for the mean mode."""
    table = (2 * np.pi / size) ** 2 * np.arange(3 * (size // 2) ** 2 + 1)
    table[0] = np.inf
    return table


def linear_potential_table(spectrum: LinearSpectrum, size: int, box: float) -> np.ndarray:
    """What turns white noise into the linear potential, sqrt(P / box^3) / k^2, indexed likewise."""
    k_squared = k_squared_table(size)
    table = np.zeros(len(k_squared), np.float32)
    table[1:] = np.sqrt(spectrum(np.sqrt(k_squared[1:]) * (size / box)) / box**3) / k_squared[1:]
    return table
