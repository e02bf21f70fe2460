"""From a telescope and a redshift to lengths and temperatures in the box."""

from math import degrees, radians, sin, sqrt
from typing import NamedTuple

from tracerfield.cosmology.background import SPEED_OF_LIGHT, comoving_distance, shift_per_velocity
from tracerfield.survey.description import FWHM_PER_SIGMA

REST_FREQUENCY = 1420.405752e6  # Hz
REST_WAVELENGTH = 1000 * SPEED_OF_LIGHT / REST_FREQUENCY  # m
POLARISATIONS = 2


class Patch(NamedTuple):
    """Where on the sky's light cone a box is taken to lie."""

    redshift: float
    omega_m: float

    @property
    def distance(self) -> float:
        """Comoving, in Mpc/h."""
        return comoving_distance(self.omega_m, self.redshift)

    def depth(self, relative_error: float) -> float:
        """Mpc/h along the line of sight, for this change of redshift over 1 + z."""
        return SPEED_OF_LIGHT * relative_error * shift_per_velocity(self.omega_m, self.redshift)

    def beam(self, dish: float) -> float:
        """The standard deviation in Mpc/h, for a dish of this diameter in m, whose FWHM is 1.22 wavelengths over it."""
        return self.distance * 1.22 * REST_WAVELENGTH * (1 + self.redshift) / dish / FWHM_PER_SIGMA

    def noise(self, voxel: float, temperature: float, beam_hours: float, area: float) -> float:
        """In mK for a voxel in Mpc/h, a system temperature in K, and hours spread over an area in square degrees."""
        bandwidth = REST_FREQUENCY / (1 + self.redshift) * voxel / self.depth(1)
        seconds = 3600 * beam_hours * degrees(voxel / self.distance) ** 2 / area
        return 1000 * temperature / sqrt(POLARISATIONS * bandwidth * seconds)

    def wedge(self, angle: float) -> float:
        """k along the line of sight over k across it, for foregrounds this many degrees from the pointing."""
        return sin(radians(angle)) * self.distance / self.depth(1)
