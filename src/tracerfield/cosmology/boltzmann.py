"""Linear spectra from CLASS: one solve, or a spline through a few solves."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline, RBFInterpolator
from scipy.ndimage import gaussian_filter1d

from tracerfield.cosmology.linear import SIGMA_8_RANGE, LinearSpectrum
from tracerfield.errors import TracerfieldError
from tracerfield.parameters import CAMELS_RANGES, HUBBLE, N_S, OMEGA_B, QUIJOTE_RANGES, Cosmology

K_MIN = 1e-4
POINTS_PER_DECADE = 200
# Quijote's baryon densities go beyond CLASS's table of nucleosynthesis, so the helium fraction is fixed.
HELIUM = 0.24


def _solve(
    omega_m: float, k_max: float, omega_b: float = OMEGA_B, hubble: float = HUBBLE, n_s: float = N_S, **more: float
) -> tuple[LinearSpectrum, float]:
    """The spectrum at sigma_8 = 1, and the sound horizon in Mpc/h. CLASS's units end here."""
    # Only the job that solves needs the compiled library.
    from classy import Class, CosmoError

    if omega_m <= omega_b:
        raise TracerfieldError(f"Omega_m = {omega_m:g} includes the baryons, so it must exceed {omega_b:g}.")
    k_max = max(k_max, 5 * SIGMA_8_RANGE[1])
    k = np.geomspace(K_MIN, k_max, round(POINTS_PER_DECADE * np.log10(k_max / K_MIN)))
    cosmology = {"h": hubble, "Omega_b": omega_b, "Omega_cdm": omega_m - omega_b, "n_s": n_s, **more}
    solver = Class()
    try:
        solver.set({"output": "mPk", "P_k_max_h/Mpc": 1.01 * k_max, **cosmology})
        solver.compute()
        power = np.ravel(solver.get_pk_all(k * hubble, 0.0, pk_output="linear")) * hubble**3
        return LinearSpectrum(k, power).normalised(1.0), solver.rs_drag() * hubble
    except CosmoError as error:
        raise TracerfieldError(f"CLASS could not solve {cosmology}: {error}") from error
    finally:
        solver.struct_cleanup()


def class_spectrum(
    omega_m: float,
    sigma_8: float,
    k_max: float,
    omega_b: float = OMEGA_B,
    hubble: float = HUBBLE,
    n_s: float = N_S,
) -> LinearSpectrum:
    """The z = 0 spectrum of flat LCDM with massless neutrinos, from 1e-4 h/Mpc to at least `k_max`."""
    return _solve(omega_m, k_max, omega_b, hubble, n_s)[0].normalised(sigma_8)


@dataclass(frozen=True)
class SpectrumFamily:
    """Spectra over the CAMELS range of Omega_m, at the CAMELS values of Omega_b, h and n_s.

    The nodes are tabulated against k r_s, with r_s the sound horizon. The baryon wiggles then stand
    still, and a few nodes are enough.
    """

    omega_m: np.ndarray  # (nodes,)
    sound_horizon: np.ndarray  # (nodes,), Mpc/h
    phase: np.ndarray  # (points,), k r_s
    power: np.ndarray  # (nodes, points), (Mpc/h)^3 at sigma_8 = 1

    @classmethod
    def solve(cls, k_max: float, nodes: int) -> SpectrumFamily:
        """Run CLASS at each node, far enough that every member reaches `k_max` (h/Mpc)."""
        low, high = np.log(CAMELS_RANGES["omega_m"])
        # Chebyshev spacing: a spline is weakest at its ends.
        omega_m = np.exp(low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, nodes))) / 2)
        # The sound horizon shrinks no faster than Omega_m^-0.3, so each node reaches the first one's k r_s.
        reach = k_max * (omega_m / omega_m[0]) ** 0.3
        spectra, horizons = zip(*map(_solve, omega_m, reach, strict=True), strict=True)
        phase = spectra[0].k * horizons[0]
        power = [spectrum(phase / horizon) for spectrum, horizon in zip(spectra, horizons, strict=True)]
        return cls(omega_m, np.array(horizons), phase, np.array(power))

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(np.log(self.omega_m), np.log(np.column_stack([self.sound_horizon, self.power])))

    def __call__(self, omega_m: float, sigma_8: float) -> LinearSpectrum:
        """The member with these parameters."""
        low, high = CAMELS_RANGES["omega_m"]
        if not low <= omega_m <= high:
            raise TracerfieldError(f"Omega_m = {omega_m:g} is outside the tabulated {low} to {high}.")
        values = np.exp(self._spline(np.log(omega_m)))
        return LinearSpectrum(self.phase / values[0], values[1:]).normalised(sigma_8)


@dataclass(frozen=True)
class HypercubeFamily:
    """Spectra over the whole of Quijote's hypercube.

    sigma_8 and n_s are factors, and in units of 1/Mpc the rest depends only on Omega_m h^2 and Omega_b h^2. So the
    nodes need fill only a plane. They are tabulated against k r_s, as in `SpectrumFamily`.
    """

    densities: np.ndarray  # (nodes, 2), as `_densities` gives them
    sound_horizon: np.ndarray  # (nodes,), Mpc
    phase: np.ndarray  # (points,), k r_s
    shape: np.ndarray  # (nodes, points): P / k^n_s, which is 1 at the first point

    @classmethod
    def solve(cls, k_max: float, nodes: int) -> HypercubeFamily:
        """Run CLASS at nodes that are as far apart as can be, so that every member reaches `k_max` (h/Mpc)."""
        axes = (np.geomspace(*QUIJOTE_RANGES[name], 17) for name in ("omega_m", "omega_b", "hubble"))
        candidates = np.array(list(product(*axes)))
        places, chosen = _densities(*candidates.T), [0]
        while len(chosen) < nodes:
            chosen.append(int(np.linalg.norm(places[:, None] - places[chosen], axis=2).min(axis=1).argmax()))
        omega_m, omega_b, hubble = candidates[chosen].T
        # In Mpc/h, the sound horizon varies by less than this over the hypercube.
        reach = 3 * max(k_max, SIGMA_8_RANGE[1])
        solved = [_solve(m, reach, b, h, YHe=HELIUM) for m, b, h in zip(omega_m, omega_b, hubble, strict=True)]
        horizons = np.array([horizon for _, horizon in solved])
        ends = K_MIN * horizons.max(), min(spectrum.k[-1] * horizon for spectrum, horizon in solved)
        phase = np.geomspace(*ends, round(POINTS_PER_DECADE * np.log10(ends[1] / ends[0])))
        shape = np.array([spectrum(phase / horizon) / phase**N_S for spectrum, horizon in solved])
        return cls(places[chosen], horizons / hubble, phase, shape / shape[:, :1])

    @cached_property
    def _spline(self) -> RBFInterpolator:
        # Baryons add their wiggles to the transfer function. Where they dominate, its logarithm has deep troughs.
        transfer = np.sqrt(self.shape)
        envelope = gaussian_filter1d(transfer, POINTS_PER_DECADE / 5, mode="nearest")
        values = np.column_stack([np.log(self.sound_horizon), np.log(envelope), transfer / envelope])
        return RBFInterpolator(self.densities, values, kernel="quintic", degree=3)

    def __call__(self, cosmology: Cosmology) -> LinearSpectrum:
        """The member with these parameters."""
        values = self._spline(_densities(cosmology.omega_m, cosmology.omega_b, cosmology.hubble))[0]
        k, (envelope, wiggles) = self.phase / (np.exp(values[0]) * cosmology.hubble), np.split(values[1:], 2)
        return LinearSpectrum(k, (np.exp(envelope) * wiggles) ** 2 * k**cosmology.n_s).normalised(cosmology.sigma_8)


def _densities(omega_m: ArrayLike, omega_b: ArrayLike, hubble: ArrayLike) -> np.ndarray:
    """Coordinates in which the spectrum changes about equally fast."""
    return np.column_stack([np.log(np.multiply(omega_m, np.square(hubble))), 6 * np.divide(omega_b, omega_m)])
