"""Dark-matter boxes, and what is measured on them."""

import contextlib
import io
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.timing import OURS, Race, Setup, Times, best, seconds
from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.gravity.solver import evolve, maps
from tracerfield.machine import JOB_ENVIRONMENT

TRANSFORMS = 25
OMEGA_M, SEED = 0.315, 7
MPC_PER_PARTICLE = 25 / 128  # the paper's resolution


def box_races(setup: Setup) -> Iterator[Race]:
    """On a GPU too, if there is one."""
    for particles in setup.sizes(50, 128, 180, 256):
        peers = [partial(_c_code, particles, setup)] if setup.fastpm and particles in (128, 256) else []
        yield Race("Box", particles, "box", [partial(_cpu_box, particles, setup.threads), *peers])
    for particles in setup.sizes(128, 256):
        engines = ("cpu", "fastpm") if particles == 128 else ("cpu",)
        yield Race(
            "`tracerfield simulate`", particles, "box", [partial(_command, particles, setup, e) for e in engines]
        )
    for particles in setup.sizes(50, 128, 256, 512) if setup.device == "cuda" else ():
        yield Race("Box, cuda", particles, "box", [partial(_cuda_box, particles)])


def field_races(setup: Setup) -> Iterator[Race]:
    """Spectra and haloes."""
    for grid in setup.sizes(48, 128, 300):
        entries = [partial(entry, grid, setup.threads) for entry in (_spectra, _pylians)]
        yield Race("Auto and cross spectra", grid, "pair", entries)
    for particles in setup.sizes(48, 128, 256):
        yield Race("Haloes", particles, "box", [partial(_haloes, particles, setup.threads)])


def linear_spectrum() -> LinearSpectrum:
    """Bardeen et al. (1986), which clusters like the real one and needs no CLASS."""
    k = np.geomspace(1e-4, 300, 500)
    q = k / 0.2
    series = 1 + 3.89 * q + (16.1 * q) ** 2 + (5.46 * q) ** 3 + (6.71 * q) ** 4
    return LinearSpectrum(k, k**0.96 * (np.log1p(2.34 * q) / q) ** 2 / np.sqrt(series)).normalised(0.811)


def _spectrum_file(folder: Path) -> Path:
    spectrum = linear_spectrum()
    np.savetxt(folder / "pk.txt", np.column_stack([spectrum.k, spectrum.power]))
    return folder / "pk.txt"


def _cpu_box(particles: int, threads: int) -> Times:
    from ducc0 import fft

    from tracerfield import api

    def box(n: int) -> None:
        settings = {"seed": SEED, "omega_m": OMEGA_M, "spectrum": linear_spectrum(), "threads": threads}
        api.simulate(particles=n, box=n * MPC_PER_PARTICLE, velocities=True, **settings)

    def pair() -> None:
        fft.r2c(real, out=modes, nthreads=threads)
        fft.c2r(modes, None, len(real), False, inorm=2, out=real, nthreads=threads, allow_overwriting_input=True)

    real = np.random.default_rng(0).random((2 * particles,) * 3, np.float32)
    modes = fft.r2c(real, nthreads=threads)
    box(8)
    # In turn, since the speed of a shared machine drifts.
    rounds = [(seconds(partial(box, particles)), min(seconds(pair) for _ in range(3))) for _ in range(3)]
    ours, one_pair = np.min(rounds, axis=0)
    return {OURS: ours, "FFT floor": TRANSFORMS / 2 * one_pair}


def _cuda_box(particles: int) -> Times:
    import torch

    from tracerfield.gravity.cuda import CudaEngine

    engine, spectrum = CudaEngine(particles, particles * MPC_PER_PARTICLE), linear_spectrum()

    def box() -> None:
        evolve(engine, SEED, spectrum, OMEGA_M)
        maps(engine, particles // 2, [0])

    ours = best(box)
    real = torch.rand((2 * particles,) * 3, device="cuda")
    one_pair = best(lambda: torch.fft.irfftn(torch.fft.rfftn(real), norm="forward")[0, 0, 0].item())
    return {OURS: ours, "FFT floor": TRANSFORMS / 2 * one_pair}


def _command(particles: int, setup: Setup, engine: str = "cpu") -> Times:
    def simulate(n: int) -> None:
        options = {"particles": n, "box": n * MPC_PER_PARTICLE, "seed": SEED, "omega-m": OMEGA_M, "engine": engine}
        options |= {"spectrum": _spectrum_file(setup.scratch), "threads": setup.threads}
        arguments = [f"--{name}={value}" for name, value in options.items()]
        command = [*ranks, sys.executable, "-c", "from tracerfield.cli import main; main()", "simulate", *arguments]
        subprocess.run([*command, "--velocities", "-o", setup.scratch / "box.npy"], check=True, env=as_typed)

    if engine == "fastpm" and not find_spec("pmesh"):
        raise ModuleNotFoundError(name="pmesh")
    ranks = ["mpirun", "-n", str(setup.threads)] if engine == "fastpm" else []
    as_typed = {name: value for name, value in os.environ.items() if name not in JOB_ENVIRONMENT}
    simulate(8)
    return {"`--engine fastpm`" if ranks else OURS: seconds(partial(simulate, particles))}


def _c_code(particles: int, setup: Setup) -> Times:
    settings = {
        "nc": particles,
        "boxsize": particles * MPC_PER_PARTICLE,
        "time_step": "linspace(0.1, 1, 11)",
        "output_redshifts": "{0}",
        "Omega_m": OMEGA_M,
        "h": 0.6711,
        "read_powerspectrum": repr(_spectrum_file(setup.scratch).name),
        "random_seed": SEED,
        "pm_nc_factor": 2,
        "lpt_nc_factor": 2,
        "np_alloc_factor": 2,
    }
    (setup.scratch / "box.lua").write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
    command = ["mpirun", "-n", str(setup.threads), str(setup.fastpm), "-T", "1", "box.lua"]
    return {"C FastPM": seconds(lambda: subprocess.run(command, cwd=setup.scratch, check=True, stdout=subprocess.PIPE))}


def _two_maps(grid: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(size=(2, grid, grid, grid)).astype(np.float32)


def _spectra(grid: int, threads: int) -> Times:
    from tracerfield import api

    return {OURS: best(partial(api.spectrum, *_two_maps(grid), box=25, threads=threads))}


def _pylians(grid: int, threads: int) -> Times:
    import Pk_library

    pair = _two_maps(grid)
    with contextlib.redirect_stdout(io.StringIO()):
        time = best(lambda: Pk_library.XPk([cube / cube.mean() - 1 for cube in pair], 25.0, 0, ["CIC"] * 2, threads))
    return {"Pylians": time}


def _haloes(particles: int, threads: int) -> Times:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    from tracerfield.gravity.cpu import CpuEngine
    from tracerfield.tracers.haloes import friends_of_friends

    engine, length = CpuEngine(particles, 25.0, threads), 0.2 * 25 / particles
    evolve(engine, SEED, linear_spectrum(), OMEGA_M, velocities=False)
    position = engine.positions() % 25

    def tree() -> None:
        pairs = KDTree(position, boxsize=25).query_pairs(length, output_type="ndarray")
        connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(position),) * 2))

    ours = best(lambda: friends_of_friends(position, 25.0, length, 20, threads))
    # The tree lists every pair, which takes too much memory in a larger box.
    return {OURS: ours} | ({"scipy's k-d tree": best(tree)} if particles <= 128 else {})
