"""The stand-in's constants that `python -m calibration` fits to the counts and spectra of CAMELS galaxies."""

from typing import NamedTuple


class Fit(NamedTuple):
    """The five in the middle are exponents of the winds' strength, in each parameter over its fiducial value."""

    winds: float = 1.605  # how strongly they limit the stars of small haloes
    omega_m: float = 0.167
    sigma_8: float = -1.093
    a_sn1: float = 1.59
    a_sn1_squared: float = 0.107
    a_sn2: float = -0.064
    satellites: float = 0.171  # the amplitude of their mass function
    concentration: float = 2.173  # above 1, satellites prefer their group's denser particles


FITTED = Fit()
