"""The expansion of flat LCDM without radiation. The settings use it, so it imports nothing heavy."""

from typing import Any

from tracerfield.parameters import HUBBLE_VELOCITY

SPEED_OF_LIGHT = 299_792.458  # km/s
# Of the midpoint rule, which is then right to 1e-5.
DISTANCE_STEPS = 500


def scale_factor(redshift: float) -> float:
    """a, which is 1 today."""
    return 1 / (1 + redshift)


def expansion_rate(omega_m: Any, a: float) -> Any:
    """E = H / H0 at scale factor a, for one Omega_m or an array."""
    return (omega_m / a**3 + 1 - omega_m) ** 0.5


def shift_per_velocity(omega_m: Any, redshift: float) -> Any:
    """(1 + z) / H(z): how far a peculiar velocity moves a source in redshift space, in Mpc/h for each km/s."""
    return (1 + redshift) / (HUBBLE_VELOCITY * expansion_rate(omega_m, scale_factor(redshift)))


def comoving_distance(omega_m: float, redshift: float) -> float:
    """In Mpc/h."""
    step = redshift / DISTANCE_STEPS
    rates = (expansion_rate(omega_m, scale_factor((index + 0.5) * step)) for index in range(DISTANCE_STEPS))
    return SPEED_OF_LIGHT / HUBBLE_VELOCITY * sum(step / rate for rate in rates)
