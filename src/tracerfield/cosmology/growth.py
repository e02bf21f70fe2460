"""First- and second-order growth in flat LCDM without radiation."""

from typing import NamedTuple

import numpy as np

from tracerfield.cosmology.background import expansion_rate

# Early enough that the matter-dominated solution is exact to rounding.
A_INITIAL = 1e-4


class Growth(NamedTuple):
    """Growth factors D, each 1 at a = 1, and their momenta G = a^3 E dD/da."""

    d1: np.ndarray
    d2: np.ndarray
    g1: np.ndarray
    g2: np.ndarray


def growth(omega_m: float, a: np.ndarray) -> Growth:
    """Solve the growth equations at increasing scale factors, none above 1."""
    # Slow to import, and `tracerfield spectrum` loads this module without solving anything.
    from scipy.integrate import odeint

    def per_log_a(state: np.ndarray, log_a: float) -> tuple[float, ...]:
        d1, d2, g1, g2 = state
        now = np.exp(log_a)
        rate = expansion_rate(omega_m, now)
        pull = 1.5 * omega_m / (now * rate)
        return g1 / (now**2 * rate), g2 / (now**2 * rate), pull * d1, pull * (d2 - d1**2)

    d1, d2 = A_INITIAL, -3 / 7 * A_INITIAL**2
    momentum = A_INITIAL**2 * expansion_rate(omega_m, A_INITIAL)
    start = d1, d2, momentum * d1, 2 * momentum * d2
    solution = odeint(per_log_a, start, np.log([A_INITIAL, *a, 1.0]), rtol=1e-9, atol=0)
    today = solution[-1, [0, 1, 0, 1]]
    return Growth(*(solution[1:-1] / today).T)
