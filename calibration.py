"""Fit the stand-in to real CAMELS galaxies, and test it on other boxes: python -m calibration DATA

DATA holds the published tables that docs/measurements.md names. The haloes are cached, in about 2 GB.
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from tabulate import tabulate
from tqdm import tqdm

from tracerfield.cosmology.boltzmann import SpectrumFamily
from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.fields.deposit import deposit
from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.solver import evolve
from tracerfield.machine import cores
from tracerfield.parameters import CRITICAL_DENSITY
from tracerfield.storage.files import atomic
from tracerfield.suites.camels_table import Box, read_table
from tracerfield.tracers import stand_in
from tracerfield.tracers.fitted import FITTED, Fit
from tracerfield.tracers.haloes import Groups
from tracerfield.tracers.subhaloes import Haloes, find_haloes, populate

SIDE, PARTICLES, GRID = 25.0, 128, 48
# Rows of the LH table. Rows 0 and 1 share their phases.
FITTED_ROWS, TESTED_ROWS = range(2, 42), range(42, 72)
STAR_PARTICLES = 20
BINS = 11  # up to k = 3 h/Mpc
# The draws are random, so derivatives need wide steps.
STEPS = Fit(0.15, 0.4, 0.8, 0.2, 0.2, 0.4, 0.015, 0.2)
# What a box's ln count and ln P are expected to miss by. The bins of a spectrum move together.
ERRORS = np.array([0.08] + [0.15 * BINS**0.5] * BINS)


class Simulated(NamedTuple):
    """One real box, as we run it."""

    box: Box
    spectrum: LinearSpectrum
    haloes: Haloes


def simulated(box: Box, family: SpectrumFamily, cache: Path) -> Simulated:
    """From the cache, if it is there."""
    path, omega_m, spectrum = cache / f"{box.name}.npz", box.parameters.omega_m, family(*box.parameters[:2])
    if not path.exists():
        engine = CpuEngine(PARTICLES, SIDE, cores())
        evolve(engine, box.seed, spectrum, omega_m, velocities=False)
        haloes = find_haloes(engine.positions(), SIDE, omega_m, cores())
        with atomic(path) as partial:
            np.savez(partial, position=haloes.position, **haloes.groups._asdict())
    stored = dict(np.load(path))
    return Simulated(box, spectrum, Haloes(stored.pop("position"), Groups(**stored), SIDE, omega_m))


def power(position: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
    """With its shot noise, as published."""
    return power_spectra(overdensity(deposit(position, SIDE, GRID, weight)), box=SIDE).pk_a[:BINS]


def galaxies(run: Simulated, fit: Fit) -> np.ndarray:
    """The logarithms of the count and of the spectrum."""
    rng = np.random.default_rng(run.box.seed)
    subhaloes = populate(run.haloes, run.spectrum, rng, fit)
    stars = stand_in.stellar_masses(subhaloes, run.box.parameters, rng, fit)
    position = subhaloes.position[stars > STAR_PARTICLES * stand_in.STAR_PARTICLE_MASS]
    return np.log([len(position), *power(position)])


def refit(runs: list[Simulated], real: np.ndarray) -> Fit:
    """Weighted least squares by Gauss-Newton steps, from the present constants."""

    def residuals(values: np.ndarray) -> np.ndarray:
        return ((np.array([galaxies(run, Fit(*values)) for run in runs]) - real) / ERRORS).ravel()

    values = np.array(FITTED)
    for _ in tqdm(range(3), desc="fitting"):
        above, below = (np.array([residuals(values + sign * step) for step in np.diag(STEPS)]) for sign in (1, -1))
        values -= STEPS * np.linalg.lstsq((above - below).T / 2, residuals(values))[0].clip(-3, 3)
    return Fit(*map(float, values.round(3)))


def hydrogen(run: Simulated) -> np.ndarray:
    """Omega_HI and the spectrum."""
    rng = np.random.default_rng(run.box.seed)
    subhaloes = populate(run.haloes, run.spectrum, rng)
    mass = stand_in.hi_masses(subhaloes, run.box.parameters, rng)
    return np.array([mass.sum() / SIDE**3 / CRITICAL_DENSITY, *power(subhaloes.position, mass)])


def main(
    data: Path,
    cache: Path = Path("results/calibration"),
    fit: Annotated[bool, typer.Option(help="Fit again, or else only test the present constants.")] = True,
) -> None:
    """Print the constants, their errors on the boxes that they were not fitted to, and the HI of the CV set."""
    table, fiducial = (
        read_table(data / f"camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_{name}.txt") for name in ("LH", "CV")
    )
    counts = np.loadtxt(data / "camels_galaxy_stats/offset_IllustrisTNG_z=0.00.txt")[:, 1]
    spectra = np.load(data / "camels_galaxy_pk/Pk_galaxies_IllustrisTNG_LH_33_kmax=20.0.npy")[:, :BINS]
    k, real = np.loadtxt(data / "camels_galaxy_pk/k_values.txt")[:BINS], np.log(np.column_stack([counts, spectra]))
    family = SpectrumFamily.solve(60, 7)

    def run(boxes: list[Box]) -> list[Simulated]:
        return [simulated(box, family, cache) for box in tqdm(boxes, desc="haloes")]

    found = refit(run([table[row] for row in FITTED_ROWS]), real[FITTED_ROWS]) if fit else FITTED
    ours = np.array([galaxies(box, found) for box in run([table[row] for row in TESTED_ROWS])])
    ratio = np.exp(ours - real[TESTED_ROWS])
    scatter = np.sqrt(np.mean((ratio[:, 0] - 1) ** 2))
    print(f"{found}\nCounts / real: median {np.median(ratio[:, 0]):.3f}, rms about 1 of {scatter:.1%}")
    hi = np.array([hydrogen(box) for box in run(fiducial[:10])])
    print(f"Omega_HI: {hi[:, 0].mean():.2e}, with a scatter of {hi[:, 0].std():.1e} between boxes")
    published = np.exp(np.interp(np.log(k), *np.log(np.loadtxt(data / "tng300_hi_pk/pHI_zout_0.0.txt")).T))
    columns = k, np.median(ratio[:, 1:], axis=0), hi[:, 1:].mean(axis=0), published
    print(tabulate(np.transpose(columns), ["k, h/Mpc", "Galaxy P / real", "HI P", "HI P of TNG300"], floatfmt=".3g"))


if __name__ == "__main__":
    typer.run(main)
