"""A tabulated linear matter spectrum, at z = 0 unless it has been taken back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tracerfield.cosmology.background import scale_factor
from tracerfield.cosmology.growth import growth
from tracerfield.errors import TracerfieldError

# A table that spans these wavenumbers (h/Mpc) holds all but 0.1% of sigma_8.
SIGMA_8_RANGE = (0.01, 2.0)


@dataclass(frozen=True)
class LinearSpectrum:
    """P in (Mpc/h)^3 at increasing k in h/Mpc, read as straight lines in log k and log P."""

    k: np.ndarray
    power: np.ndarray

    def __post_init__(self) -> None:
        if self.k.ndim != 1 or self.k.shape != self.power.shape or len(self.k) < 2:
            raise TracerfieldError("A linear spectrum needs two or more rows of k and P.")
        bad = ~(np.isfinite(self.k) & np.isfinite(self.power) & (self.k > 0) & (self.power > 0))
        if bad.any():
            row = bad.argmax()
            raise TracerfieldError(
                f"k and P must be positive and finite (not logarithms), but data row {row + 1} of the "
                f"spectrum has k = {self.k[row]:g}, P = {self.power[row]:g}."
            )
        if (stalled := np.diff(self.k) <= 0).any():
            raise TracerfieldError(
                f"k must increase, but does not at data row {stalled.argmax() + 2} of the spectrum. "
                "The columns are k, then P."
            )

    def __call__(self, k: ArrayLike) -> np.ndarray:
        """P at the given wavenumbers, which must lie within the table."""
        k = np.asarray(k)
        self._require(k.min(), k.max(), "the mesh")
        return np.exp(np.interp(np.log(k), np.log(self.k), np.log(self.power)))

    def sigma(self, radius: ArrayLike) -> np.ndarray:
        """The rms density contrast in top-hat spheres of the given radii (Mpc/h)."""
        k = np.geomspace(self.k[0], self.k[-1], 4096)
        x = np.multiply.outer(radius, k)
        # The closed form cancels to noise at small x.
        window = np.where(x < 1e-2, 1 - x**2 / 10, 3 * (np.sin(x) - x * np.cos(x)) / x**3)
        return np.sqrt(np.trapezoid(k**3 * self(k) * window**2, np.log(k)) / (2 * np.pi**2))

    @property
    def sigma_8(self) -> float:
        """The table's own sigma_8, by integration."""
        self._require(*SIGMA_8_RANGE, "sigma_8")
        return float(self.sigma(8.0))

    def normalised(self, sigma_8: float) -> LinearSpectrum:
        """The same shape, scaled to the given sigma_8."""
        return LinearSpectrum(self.k, self.power * (sigma_8 / self.sigma_8) ** 2)

    def at_redshift(self, redshift: float, omega_m: float) -> LinearSpectrum:
        """Taken back from z = 0 by the linear growth factor."""
        return LinearSpectrum(self.k, self.power * growth(omega_m, np.array([scale_factor(redshift)])).d1 ** 2)

    def _require(self, low: float, high: float, purpose: str) -> None:
        if low < self.k[0] * (1 - 1e-9) or high > self.k[-1] * (1 + 1e-9):
            raise TracerfieldError(
                f"The linear spectrum covers k = {self.k[0]:.4g} to {self.k[-1]:.4g} h/Mpc, but {purpose} "
                f"needs {low:.4g} to {high:.4g}. Give a table that reaches that far."
            )
