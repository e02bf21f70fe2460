"""The velocity study, at the voxel of 7.8 Mpc/h. The networks are untrained, which costs the same."""

import resource
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import OURS, Race, Setup, Times, best, command, describe_model, seconds
from tracerfield.velocity.catalog import Scatter, solve
from tracerfield.velocity.flow import GuidedFlow, PlainFlow, white_noise
from tracerfield.velocity.linear import LinearTheory

VOXEL, WIDTH, PARAMETERS = 7.8125, 16, [[0.3, 0.8, 2.0]]
THEORY = LinearTheory(VOXEL, 1000)
# The grid, and the galaxies in it.
CATALOGUES = (32, 15_625), (128, 10**7)
PARTS = "flow", "posterior", "calibration", "familiarity"


def velocity_races(setup: Setup) -> Iterator[Race]:
    """From the spectrum of a box to the command."""
    yield Race("Linear spectrum in the hypercube", 0, "box", [_spectrum])
    for grid, count in CATALOGUES[: 1 if setup.quick else 2]:
        yield Race("Linear velocities", grid, "box", [partial(_linear, grid)])
        yield Race("A sample of the field", grid, "sample", [partial(_sample, grid, setup.device)])
        yield Race("Solving for galaxies", count, "sample", [partial(_solve, grid, count, setup.threads)])
        yield Race("`tracerfield velocities`", count, "CSV file", [partial(_command, grid, count, setup.scratch)])


def _spectrum() -> Times:
    from tracerfield.cosmology.boltzmann import HypercubeFamily, class_spectrum
    from tracerfield.parameters import Cosmology

    # The time to evaluate hardly depends on the number of nodes.
    family, point = HypercubeFamily.solve(6, 10), Cosmology(0.3, 0.8, 0.05, 0.7, 1.0)
    return {OURS: best(partial(family, point), 1), "CLASS": best(partial(class_spectrum, 0.3, 0.8, 6), 1)}


def _galaxies(grid: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(-0.5, 1, (grid,) * 3).astype(np.float32)


def _linear(grid: int) -> Times:
    galaxies = _galaxies(grid)

    def with_numpy() -> list[np.ndarray]:
        k = 2 * np.pi * np.fft.fftfreq(grid, VOXEL)
        axes = k[:, None, None], k[:, None], k[: grid // 2 + 1]
        squared = sum(axis**2 for axis in axes).clip(1e-12)
        potential = 100j * 0.3**0.55 / 2 * np.exp(-squared * 15**2 / 2) / squared * np.fft.rfftn(galaxies - 1)
        return [np.fft.irfftn(axis * potential) for axis in axes]

    ours = partial(THEORY, torch.tensor(galaxies)[None].double(), torch.tensor(PARAMETERS), "smoothed")
    return {OURS: best(ours, 1), "numpy": best(with_numpy, 1)}


def _sample(grid: int, device: str) -> Times:
    """Ours draws in pairs, and takes 2 steps. The talk's kind of flow is timed for one of its 20."""
    galaxies = torch.tensor(_galaxies(grid), device=device).expand(max(1, 2**17 // grid**3), -1, -1, -1)
    inputs, noise = (
        (galaxies, galaxies.new_tensor(PARAMETERS * len(galaxies))),
        white_noise(range(len(galaxies)), galaxies),
    )
    guided, plain = (kind(THEORY, "wiener", WIDTH).to(device) for kind in (GuidedFlow, PlainFlow))
    return {
        OURS: best(lambda: guided.sample(*inputs, [noise, -noise], 2)[1].cpu(), 1) / (2 * len(galaxies)),
        "one step of 20, with the U-Net as the flow": best(lambda: plain.sample(*inputs, [noise], 1)[0].cpu(), 1)
        / len(galaxies),
    }


def _positions(grid: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, grid * VOXEL, (count, 3)).astype(np.float32)


def _solve(grid: int, count: int, threads: int) -> Times:
    from scipy.ndimage import map_coordinates

    field = THEORY(torch.tensor(_galaxies(grid))[None], torch.tensor(PARAMETERS), "wiener")[0].numpy()
    seen = _positions(grid, count)

    def with_scipy(rows: int) -> list[np.ndarray]:
        at = seen[:rows].T / VOXEL
        for _ in range(4):
            at[0] = (seen[:rows, 0] - map_coordinates(field[0], at, order=1, mode="grid-wrap") / 100) / VOXEL
        return [map_coordinates(component, at, order=1, mode="grid-wrap") for component in field]

    rows = min(count, 10**6)
    return {
        OURS: best(partial(solve, [field] * 8, seen, grid * VOXEL, threads), 1) / 8,
        "four iterations with scipy": best(partial(with_scipy, rows), 1) * count / rows,
    }


def _command(grid: int, count: int, scratch: Path) -> Times:
    from tracerfield.suites.catalog_file import write_columns

    folder = scratch / f"velocities-{grid}"
    export_untrained(grid, folder / "model")
    write_columns(folder / "galaxies.csv", dict(zip("xyz", _positions(grid, count).T, strict=True)), {})
    arguments = ["velocities", "model", "--catalog", "galaxies.csv", "-o", "velocities.csv", "--allow-unvalidated"]
    time = seconds(partial(command, folder, *arguments))
    print(f"Its peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB", file=sys.stderr)
    return {OURS: time}


def export_untrained(grid: int, folder: Path) -> None:
    """A `velocity` model of the default recipe."""
    from tracerfield.settings.study import Study
    from tracerfield.stages.velocity import networks
    from tracerfield.storage.tensors import made_by, write_tensors

    study = Study({"size": "full", "velocity": {"boxes": {"grid": grid, "side": grid * VOXEL}}}).velocity
    flow, posterior, calibration, familiarity = (folder / f"{name}.safetensors" for name in PARTS)
    job = study.train_flow()
    write_tensors(flow, networks.build_flow(job).weights(), job=job.model_dump(mode="json"))
    network = networks.build_posterior(job := study.train_posterior("3d-g"))
    write_tensors(posterior, network.weights(), job=job.model_dump(mode="json"), widening=1)
    facts = {"most_empty": 0, "most_misaligned": 0, "sampling": dict(study.settings.sampling)}
    scatter = Scatter(np.arange(8.0), np.ones(8), np.ones((2, 8)))._asdict()
    write_tensors(calibration, scatter, **facts, made_by=made_by(flow, posterior))
    maps = torch.tensor(_galaxies(grid))[None, None]
    reference = networks.build_familiarity(job).fit([(maps, network.latents(maps)[0])] * 2)
    write_tensors(familiarity, reference, made_by=made_by(posterior))
    describe_model(folder, "velocity")
