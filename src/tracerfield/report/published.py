"""The paper's Tables 3 and 4, the prior that they belong to, and the talk's results."""

from math import nan
from typing import NamedTuple

# Table 3 is in units of this FoM.
FOM_UNIT = 323.0
PRIOR = {
    "omega_m": (0.2, 0.4),
    "sigma_8": (0.7, 0.9),
    "a_sn1": (0.7, 1.5),
    "a_agn1": (0.7, 1.5),
    "a_sn2": (0.5, 2.0),
    "a_agn2": (0.5, 2.0),
}


class Published(NamedTuple):
    """One scenario's results in the paper."""

    paper_fom_in_paper_units: float
    paper_omega_m_percent: float
    paper_sigma_8_percent: float


RESULTS = {
    "pk-g-fixed": Published(0.65, 1.5, 0.21),
    "pk-g-free": Published(0.33, 0.98, 1.0),
    "pk-hi-fixed": Published(2.5, -0.23, 0.64),
    "pk-hi-free": Published(0.27, 1.0, -0.42),
    "pk-gxhi-fixed": Published(4.7, 0.042, 1.0),
    "pk-gxhi-free": Published(1.0, -0.19, 0.23),
    "2d-gxhi-fixed": Published(5.2, -0.72, 0.73),
    "2d-gxhi-free": Published(1.2, 0.75, -0.15),
    "3d-g-fixed": Published(2.4, 0.19, -0.49),
    "3d-g-free": Published(0.47, -1.1, 0.48),
    "3d-hi-fixed": Published(5.5, -0.38, -0.25),
    "3d-hi-free": Published(2.2, 0.23, -0.79),
    "3d-gxhi-fixed": Published(12, 0.084, -0.076),
    "3d-gxhi-free": Published(3.4, -0.38, 0.25),
}

# The talk's mean r of v_x, v_y, v_z and |v|, by our method and estimate.
TALK_R = {
    ("linear-smoothed", "mean"): (0.169, 0.464, 0.468, nan),
    ("prior", "sample"): (0.520, 0.601, 0.601, 0.723),
    ("posterior", "sample"): (0.545, 0.699, 0.693, 0.768),
    ("true", "sample"): (0.639, 0.780, 0.770, 0.830),
}
TALK_RMSE = {
    "3d-g": {"omega_m": 0.0265, "sigma_8": 0.0249, "bias": 0.0454},
    "3d-gv": {"omega_m": 0.0090, "sigma_8": 0.0154, "bias": 0.0290},
}
