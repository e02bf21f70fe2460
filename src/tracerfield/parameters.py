"""The six CAMELS parameters and the cosmology that stays fixed around them."""

from math import pi, sqrt
from typing import Any, Literal, NamedTuple


class Parameters(NamedTuple):
    """One box's parameters, in the order of the CAMELS tables. The defaults are the CAMELS fiducial."""

    omega_m: float = 0.3
    sigma_8: float = 0.8
    a_sn1: float = 1.0
    a_agn1: float = 1.0
    a_sn2: float = 1.0
    a_agn2: float = 1.0


NAMES = Parameters._fields
COSMOLOGY = NAMES[:2]
ASTROPHYSICS = NAMES[2:]

# The CAMELS Latin hypercube: uniform in the cosmology, log-uniform in the astrophysics.
CAMELS_RANGES = {
    "omega_m": (0.1, 0.5),
    "sigma_8": (0.6, 1.0),
    "a_sn1": (0.25, 4.0),
    "a_agn1": (0.25, 4.0),
    "a_sn2": (0.5, 2.0),
    "a_agn2": (0.5, 2.0),
}


class Cosmology(NamedTuple):
    """One of the velocity study's boxes."""

    omega_m: float
    sigma_8: float
    omega_b: float
    hubble: float
    n_s: float


QUIJOTE_RANGES = {
    "omega_m": (0.1, 0.5),
    "sigma_8": (0.6, 1.0),
    "omega_b": (0.03, 0.07),
    "hubble": (0.5, 0.9),
    "n_s": (0.8, 1.2),
}
# What that study infers. Its boxes store the rest of their cosmology after these.
INFERRED = (*COSMOLOGY, "bias")
# H0 in km/s for each Mpc/h. A particle's peculiar velocity is this times p / a.
HUBBLE_VELOCITY = 100.0
GROWTH_INDEX = 0.55
# Up to here, in h/Mpc, a mode counts as large-scale.
LINEAR_K = 0.1

TRACERS = ("galaxies", "hi")
# With this many test boxes, the mean bias has an error of 0.22 widths, which tells one width from none.
MIN_TEST_BOXES = 20

# As tables and messages write these names.
LABELS = {"omega_m": "Omega_m", "sigma_8": "sigma_8", "bias": "b", "f_sigma_8": "f sigma_8"}
LABELS |= {"galaxies": "galaxies", "hi": "HI", "cross": "cross", "r": "r"}

OMEGA_B = 0.049
HUBBLE = 0.6711
N_S = 0.9624

# 3 H0^2 / (8 pi G) in (Msun/h) / (Mpc/h)^3, units in which it does not depend on h.
CRITICAL_DENSITY = 2.77536627e11

# The paper's spectra stop at this share of the Nyquist wavenumber.
USED_SHARE_OF_NYQUIST = 0.6

# The stand-in's HI relation ends here, and soon after the runs' start would show.
MAX_REDSHIFT = 5.01

# The white-noise generator reads 31 bits of its seed.
MAX_SEED = 2**31 - 1

MAX_GRID = 2048

EngineName = Literal["cpu", "cuda", "fastpm"]
# Along one side. The GPU kernels index their mesh with 31 bits; fastpm passes one node's limit only under mpirun.
MAX_PARTICLES = {"cpu": 1024, "cuda": 640, "fastpm": 8192}


def effective_seed(seed: int) -> int:
    """The seed that sets a box's phases: the generator replaces 0 by 1."""
    return seed or 1


def f_sigma_8(omega_m: Any, sigma_8: Any) -> Any:
    """At z = 0, for numbers or arrays."""
    return omega_m**GROWTH_INDEX * sigma_8


def mesh_corner(particles: int, box: float) -> float:
    """The largest k (h/Mpc) on the mesh of a run with this many particles along `box` (Mpc/h)."""
    return sqrt(3) * 2 * pi * particles / box
