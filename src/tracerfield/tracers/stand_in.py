"""Stars and HI in subhaloes: a stand-in for hydrodynamic simulations. Masses are in Msun/h.

The HI-halo mass relation at the fiducial point is that of Villaescusa-Navarro et al. (2018). The stellar
efficiency of small haloes is fitted to CAMELS galaxies (`fitted.py`). Every other
dependence on the parameters is our own assumption, as is that the stars of a halo do not depend on redshift.
"""

from functools import partial

import numpy as np

from tracerfield.parameters import OMEGA_B, Parameters
from tracerfield.tracers.fitted import FITTED, Fit
from tracerfield.tracers.subhaloes import Subhaloes

FIDUCIAL = Parameters()
STAR_PARTICLE_MASS = 1e7
STELLAR_SCATTER_DEX = 0.25
HI_SCATTER_DEX = 0.3
# At z = 0, 1, ... 5: M0, Mmin and the slope, from that paper's Table 1, for friends-of-friends haloes.
HI_MASSES = (4.3e10, 1.5e10, 1.3e10, 2.9e9, 1.4e9, 1.9e9)
HI_CUTOFFS = (2e12, 6e11, 3.6e11, 6.7e10, 2.1e10, 2e10)
HI_SLOPES = (0.24, 0.53, 0.60, 0.76, 0.79, 0.74)


def mean_stellar_mass(mass: np.ndarray, parameters: Parameters, fit: Fit = FITTED) -> np.ndarray:
    """The halo's baryons times an efficiency that winds limit below 1e12 and black holes above."""
    x = mass / 1e12
    omega_m, sigma_8, energy, _, speed, _ = np.log(np.divide(parameters, FIDUCIAL))
    trend = fit.omega_m * omega_m + fit.sigma_8 * sigma_8 + fit.a_sn1 * energy + fit.a_sn2 * speed
    # Wind speed also tilts the relation, about the mass at which the fitted counts are cut.
    winds = fit.winds * np.exp(trend + fit.a_sn1_squared * energy**2) * x**-1.5 * (x / 0.11) ** (0.4 * speed)
    black_holes = x**0.6 * parameters.a_agn1**0.3 * parameters.a_agn2**0.15
    return 0.34 / (winds + black_holes) * OMEGA_B / parameters.omega_m * mass


def mean_hi_mass(mass: np.ndarray, parameters: Parameters, redshift: float = 0.0) -> np.ndarray:
    """M0 (M / Mmin)^slope exp(-(Mmin / M)^0.35), with winds moving the cut-off and black holes the slope."""
    at = partial(np.interp, redshift, range(len(HI_SLOPES)))
    amplitude, least = (
        values[0] * np.exp(at(np.log(values) - np.log(values[0]))) for values in (HI_MASSES, HI_CUTOFFS)
    )
    x = mass / least
    cutoff = parameters.a_sn1**0.5 * parameters.a_sn2**-0.4
    heating = (1 + mass / HI_CUTOFFS[0]) ** -(0.15 * np.log(parameters.a_agn1) + 0.1 * np.log(parameters.a_agn2))
    baryons = FIDUCIAL.omega_m / parameters.omega_m
    return amplitude * baryons * x ** at(HI_SLOPES) * np.exp(-((cutoff / x) ** 0.35)) * heating


def stellar_masses(
    subhaloes: Subhaloes, parameters: Parameters, rng: np.random.Generator, fit: Fit = FITTED
) -> np.ndarray:
    """One draw for each subhalo, in whole star particles. Those left with none are not galaxies."""
    mass = _scattered(mean_stellar_mass(subhaloes.mass, parameters, fit), STELLAR_SCATTER_DEX, rng)
    return rng.poisson(mass / STAR_PARTICLE_MASS) * STAR_PARTICLE_MASS


def hi_masses(
    subhaloes: Subhaloes, parameters: Parameters, rng: np.random.Generator, redshift: float = 0.0
) -> np.ndarray:
    """One draw for each subhalo. The relation gives a whole halo's HI, which its satellites share."""
    alone = mean_hi_mass(subhaloes.mass, parameters, redshift)
    share = alone / np.bincount(subhaloes.host, alone)[subhaloes.host]
    return _scattered(share * alone[subhaloes.host], HI_SCATTER_DEX, rng)


def _scattered(mean: np.ndarray, dex: float, rng: np.random.Generator) -> np.ndarray:
    sigma = dex * np.log(10)
    return mean * rng.lognormal(-(sigma**2) / 2, sigma, len(mean))
