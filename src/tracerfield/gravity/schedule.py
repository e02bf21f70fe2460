"""The FastPM time steps and their factors (Feng et al. 2016), shared by every engine."""

from typing import NamedTuple

import numpy as np

from tracerfield.cosmology.growth import growth


class Start(NamedTuple):
    """The 2LPT start: x = q + d1 psi1 + d2 psi2 and p = g1 psi1 + g2 psi2."""

    d1: float
    d2: float
    g1: float
    g2: float


class Step(NamedTuple):
    """One force evaluation: p += kick F, then x += drift p."""

    kick: float
    drift: float


def schedule(omega_m: float, steps: int, a_start: float, a_end: float = 1.0) -> tuple[Start, list[Step]]:
    """The start and the `steps` + 1 force evaluations that reach `a_end`. The last one has no drift.

    Steps are even in a, and half steps are geometric means. The factors make a linear mode grow exactly.
    """
    a = np.empty(2 * steps + 1)
    a[::2] = np.linspace(a_start, a_end, steps + 1)
    a[1::2] = np.sqrt(a[:-2:2] * a[2::2])
    d1, d2, g1, g2 = growth(omega_m, a)
    kicks = np.diff([g1[0], *g1[1::2], g1[-1]]) / d1[::2]
    drifts = [*np.diff(d1[::2]) / g1[1::2], 0.0]
    return Start(d1[0], d2[0], g1[0], g2[0]), list(map(Step, kicks, drifts, strict=True))
