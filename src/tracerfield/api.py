"""What the `tracerfield` command does, as functions. docs/commands.md has examples."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, validate_call

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.errors import TracerfieldError, gpu_memory_explained, other_ranks_stopped
from tracerfield.fields.spectra import Spectra, infer_cic_window, overdensity, power_spectra
from tracerfield.gravity.solver import Maps, evolve, maps
from tracerfield.machine import cores
from tracerfield.parameters import (
    HUBBLE,
    MAX_GRID,
    MAX_PARTICLES,
    MAX_REDSHIFT,
    MAX_SEED,
    N_S,
    OMEGA_B,
    EngineName,
    Parameters,
    mesh_corner,
)

if TYPE_CHECKING:
    from tracerfield.models.exported import load_model
    from tracerfield.models.summaries import SummaryPosterior

__all__ = [
    "LinearSpectrum",
    "Maps",
    "Spectra",
    "SummaryPosterior",
    "TracerfieldError",
    "load_model",
    "simulate",
    "spectrum",
]
# These are imported when they are asked for, since the rest starts sooner without them.
LATER = {"SummaryPosterior": "models.summaries", "load_model": "models.exported"}

MAX_CLASS_K = 1000.0
MIN_SIGMA_8, MAX_SIGMA_8 = 0.1, 5.0
MapKind = Literal["auto", "density", "overdensity"]
Positive = Annotated[float, Field(gt=0)]
Threads = Annotated[int, Field(ge=1, le=1024)] | None

checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))


def __getattr__(name: str) -> Any:
    if name not in LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"tracerfield.{LATER[name]}"), name)


@checked
def simulate(
    *,
    particles: Annotated[int, Field(ge=4, le=max(MAX_PARTICLES.values()), multiple_of=2)],
    box: Positive,
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)],
    omega_m: Annotated[float, Field(gt=0, le=1)],
    grid: Annotated[int, Field(ge=2, le=MAX_GRID)] | None = None,
    sigma8: Annotated[float, Field(gt=0, le=MAX_SIGMA_8)] | None = None,
    spectrum: Path | LinearSpectrum | None = None,
    omega_b: Annotated[float, Field(gt=0, lt=1)] | None = None,
    hubble: Annotated[float, Field(gt=0, le=2)] | None = None,
    n_s: Annotated[float, Field(gt=0, le=2)] | None = None,
    redshift: Annotated[float, Field(ge=0, le=MAX_REDSHIFT)] = 0.0,
    velocities: bool = False,
    threads: Threads = None,
    engine: EngineName = "cpu",
) -> Maps:
    """Run `particles`^3 particles in a box of side `box` (Mpc/h) to `redshift`, and map them on `grid`^3 voxels.

    `grid` defaults to half of `particles`, up to 2048. A `spectrum` is that at z = 0, and is rescaled to `sigma8` if
    that is given. Without one, CLASS makes it; what is not given then has its CAMELS fiducial value.
    The result has `density`, 1 + delta, and with `velocities` all three components in km/s.
    Under mpirun, the fastpm engine gives the first rank the maps, and the others empty ones.
    """
    # `spectrum` does without these, and starts sooner.
    from tracerfield.gravity.engines import make_engine
    from tracerfield.suites.spectrum_file import read_spectrum

    if particles > MAX_PARTICLES[engine]:
        raise TracerfieldError(
            f"The {engine} engine takes at most {MAX_PARTICLES[engine]}^3 particles. "
            "The fastpm engine, under mpirun, spreads a larger box over several nodes."
        )
    if spectrum is None:
        from tracerfield.cosmology.boltzmann import class_spectrum

        corner = mesh_corner(particles, box)
        if corner > MAX_CLASS_K:
            raise TracerfieldError(
                f"This mesh reaches k = {corner:.0f} h/Mpc, and CLASS is run to {MAX_CLASS_K:.0f} at most. "
                "Is the box in Mpc/h?"
            )
        sigma8 = sigma8 or Parameters().sigma_8
        linear = class_spectrum(omega_m, sigma8, corner, omega_b or OMEGA_B, hubble or HUBBLE, n_s or N_S)
    elif omega_b or hubble or n_s:
        raise TracerfieldError("omega_b, hubble and n_s only shape a CLASS spectrum. Leave them out with a file.")
    else:
        linear = read_spectrum(spectrum, is_rescaled=bool(sigma8)) if isinstance(spectrum, Path) else spectrum
        linear = linear.normalised(sigma8) if sigma8 else linear
        if not (sigma8 or MIN_SIGMA_8 <= (amplitude := linear.sigma(8.0)) <= MAX_SIGMA_8):
            raise TracerfieldError(
                f"The spectrum has sigma_8 = {amplitude:.3g}. Is it P at z = 0, in (Mpc/h)^3? If not, give sigma8."
            )
    with gpu_memory_explained("Use fewer particles, or the cpu engine."), other_ranks_stopped():
        solver = make_engine(engine, particles, box, threads or cores())
        evolve(solver, seed, linear, omega_m, redshift=redshift, velocities=velocities)
        return maps(solver, grid or min(particles // 2, MAX_GRID), range(3) if velocities else (), redshift)


@checked
def spectrum(
    a: np.ndarray,
    b: np.ndarray | None = None,
    *,
    box: Positive,
    kind: MapKind = "auto",
    cic: bool | None = None,
    threads: Threads = None,
) -> Spectra:
    """The auto spectrum of one cube of side `box` (Mpc/h), or the auto and cross spectra of two.

    A "density" (1 + delta, counts, T_b) is divided by its mean, and an "overdensity" is used as it is.
    "auto" takes a map without negative values as the first, and one with zero mean as the second.
    `cic` divides out the window of cloud-in-cell assignment. By default it does so unless the maps are whole counts.
    """
    if b is not None and a.shape != b.shape:
        raise TracerfieldError(f"The two maps must have one shape, but have {a.shape} and {b.shape}.")
    first, second = _contrast(a, kind, "first"), None if b is None else _contrast(b, kind, "second")
    cic = infer_cic_window(a, b) if cic is None else cic
    return power_spectra(first, second, box=box, cic=cic, threads=threads or cores())


def _contrast(cube: np.ndarray, kind: MapKind, which: str) -> np.ndarray:
    if cube.ndim != 3 or len(set(cube.shape)) != 1 or len(cube) < 2 or cube.dtype.kind not in "fiub":
        raise TracerfieldError(f"The {which} map must be a cube of real numbers, not {cube.dtype} {cube.shape}.")
    if np.ma.is_masked(cube):
        voxel = tuple(np.argwhere(np.ma.getmask(cube))[0].tolist())
        raise TracerfieldError(f"The {which} map is masked at voxel {voxel}. A spectrum needs every voxel.")
    lowest, highest = float(cube.min()), float(cube.max())
    if not np.isfinite([lowest, highest]).all():
        voxel = np.unravel_index(np.isfinite(cube).argmin(), cube.shape)
        raise TracerfieldError(f"The {which} map has {cube[voxel]} at voxel {tuple(map(int, voxel))}.")
    if kind == "density" or (kind == "auto" and lowest >= 0):
        return overdensity(cube)
    if kind == "auto" and abs(mean := cube.mean(dtype=float)) > 1e-3 * cube.std(dtype=float):
        raise TracerfieldError(
            f"The {which} map has negative values and a mean of {mean:.3g}, so it is unclear whether to divide "
            "it by its mean. Set kind to density if so, and to overdensity if not."
        )
    return cube
