"""Velocities from galaxies by linear theory: v(k) = i a H f k delta_m(k) / k^2."""

from functools import cache
from math import pi
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.fields.modes import forward, modes_of
from tracerfield.parameters import GROWTH_INDEX, HUBBLE_VELOCITY, N_S

Filter = Literal["smoothed", "wiener"]
# The talk's Gaussian, in Mpc/h.
SMOOTHING = 15.0
# Collapsed matter has stopped falling in. This is the scale of that, in Mpc/h at sigma_8 = 1.
COLLAPSE = 5.0
# The shape parameter of a spectrum over its Omega_m, in the middle of the hypercube.
SHAPE_PER_OMEGA_M = 0.57


class LinearTheory(NamedTuple):
    """For maps with this voxel (Mpc/h) and shot noise ((Mpc/h)^3)."""

    voxel: float
    shot_noise: float

    def __call__(self, galaxies: Tensor, parameters: Tensor, kind: Filter) -> Tensor:
        """(batch, 3, n, n, n) in km/s, from redshift-space 1 + delta (batch, n, n, n) and Omega_m, sigma_8 and b.

        "smoothed" is the talk's: delta_g / b under a Gaussian. "wiener" divides by b + f mu^2, and weighs each mode by
        the share of it that is linear signal.
        """
        modes = modes_of(galaxies)
        omega_m, sigma_8, bias = parameters[:, :3].T[..., None].to(galaxies.dtype)
        rate, k = omega_m**GROWTH_INDEX, modes.lengths.clamp(min=2 * pi / modes.grid) / self.voxel
        unit = HUBBLE_VELOCITY * self.voxel * rate
        if kind == "smoothed":
            gain = modes.spread(unit * torch.exp(-((k * SMOOTHING) ** 2) / 2) / bias)
        else:
            response = bias[..., None, None] + rate[..., None, None] * modes.mu**2
            noise = modes.spread(self.shot_noise / _rough_power(k, omega_m, sigma_8))
            gain = modes.spread(unit / (1 + (k * COLLAPSE * sigma_8) ** 2)) * response / (response**2 + noise)
        return modes.potential_flow(forward(galaxies - 1).mul_(gain))


def _rough_power(k: Tensor, omega_m: Tensor, sigma_8: Tensor) -> Tensor:
    """The linear P(k), to some tens of per cent: the three parameters do not fix it, and a filter needs no more."""
    variance = np.interp(omega_m.cpu().numpy(), *_variances())
    return sigma_8**2 / k.new_tensor(variance) * _bbks(k, omega_m)


def _bbks(k: Tensor, omega_m: Tensor | float) -> Tensor:
    """Bardeen et al. (1986), not normalised."""
    q = k / (SHAPE_PER_OMEGA_M * omega_m)
    polynomial = 1 + q * (3.89 + q * (16.1**2 + q * (5.46**3 + q * 6.71**4)))
    return k**N_S * (torch.log1p(2.34 * q) / (2.34 * q)) ** 2 / polynomial.sqrt()


@cache
def _variances() -> tuple[np.ndarray, list[float]]:
    """sigma_8^2 of `_bbks`, against Omega_m."""
    omega_m, k = np.linspace(0.05, 0.6, 23), np.geomspace(1e-4, 10, 200)
    return omega_m, [LinearSpectrum(k, _bbks(torch.tensor(k), each).numpy()).sigma_8 ** 2 for each in omega_m]
