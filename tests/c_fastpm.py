"""How far an engine, given as `kind(particles, box)`, is from the stored runs of the C FastPM."""

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.gravity.solver import evolve, maps


def repeat(kind, stored):
    engine = kind(int(stored["particles"]), float(stored["box"]))
    evolve(engine, int(stored["seed"]), LinearSpectrum(stored["k"], stored["pk_linear"]), float(stored["omega_m"]))
    return engine


def gaps(position, velocity, stored):
    """What 99% of the particles are within: Mpc/h, and km/s."""
    box = float(stored["box"])
    differences = (position - stored["position"] + box / 2) % box - box / 2, velocity - stored["velocity"]
    return [np.quantile(np.linalg.norm(difference, axis=1), 0.99) for difference in differences]


def particle_errors(kind, stored):
    engine = repeat(kind, stored)
    return gaps(engine.positions(), engine.velocities(), stored)


def density_error(kind, stored):
    """The rms difference of the maps, over the stored one's rms."""
    difference = maps(repeat(kind, stored), 64).density - stored["density"]
    return np.sqrt(np.mean(difference**2)) / stored["density"].std()
