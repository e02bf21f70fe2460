"""The Sheth-Tormen halo mass function, at the redshift of the spectrum that it is given."""

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.parameters import CRITICAL_DENSITY

COLLAPSE_THRESHOLD = 1.686


def haloes_per_bin(spectrum: LinearSpectrum, omega_m: float, edges: np.ndarray) -> np.ndarray:
    """Haloes per (Mpc/h)^3 in each narrow bin between `edges` (Msun/h)."""
    mean_density = omega_m * CRITICAL_DENSITY
    log_sigma = np.log(spectrum.sigma(np.cbrt(3 * edges / (4 * np.pi * mean_density))))
    peak = 0.707 * COLLAPSE_THRESHOLD**2 / np.exp(log_sigma[1:] + log_sigma[:-1])
    multiplicity = 0.3222 * np.sqrt(2 * peak / np.pi) * (1 + peak**-0.3) * np.exp(-peak / 2)
    return multiplicity * -np.diff(log_sigma) * mean_density / np.sqrt(edges[1:] * edges[:-1])
