"""Linear spectra and dark-matter boxes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tracerfield.cosmology.boltzmann import SpectrumFamily
from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.design import draw_boxes
from tracerfield.gravity.cells import KERNEL
from tracerfield.gravity.engines import make_engine
from tracerfield.gravity.solver import Engine, Maps, evolve, maps
from tracerfield.settings import jobs
from tracerfield.storage.blocks import write_block
from tracerfield.storage.layout import Span
from tracerfield.storage.tensors import Arrays, read_tensors, write_tensors
from tracerfield.storage.units import UNITS
from tracerfield.suites.camels_table import Box
from tracerfield.threads import map_ahead

LINE_OF_SIGHT = 0


def solve_spectra(job: jobs.SolveSpectra, output: Path, threads: int) -> None:
    """Tabulate linear spectra over Omega_m. CLASS takes its threads from OMP_NUM_THREADS."""
    family = SpectrumFamily.solve(job.spectra.k_max, job.spectra.nodes)
    units = {
        "sound_horizon": "Mpc/h",
        "phase": "k times the sound horizon",
        "power": "(Mpc/h)^3 at sigma_8 = 1",
    }
    write_tensors(output, asdict(family), units=units, job=job.model_dump(mode="json"))


def simulate(job: jobs.Simulate, output: Path, threads: int) -> None:
    """Write a block of dark-matter maps. Finished boxes are converted and written while the next ones run."""
    boxes = list(job.rows) if job.design.table else draw_boxes(job.design, *Span.of(output.name))
    engine = make_engine(job.engine, job.grid * job.gravity.particles_per_voxel, job.side, threads)
    axes = [LINE_OF_SIGHT] if job.gravity.store_velocity else []

    def as_row(finished: tuple[Box, Maps]) -> Arrays:
        box, (density, velocity) = finished
        row = {"parameters": np.array(box.parameters), "density": density}
        return row | ({"velocity": velocity[0].astype(np.float16)} if axes else {})

    runs = evolved(engine, job, boxes, velocities=bool(axes))
    finished = ((box, maps(engine, job.grid, axes, job.redshift)) for box, _ in runs)
    facts: dict[str, Any] = {"side": job.side, "line_of_sight": LINE_OF_SIGHT, "kernel": KERNEL}
    write_boxes(output, job, boxes, map_ahead(as_row, finished), **facts)


def evolved(
    engine: Engine, job: jobs.Simulate, boxes: list[Box], velocities: bool
) -> Iterator[tuple[Box, LinearSpectrum]]:
    """Leave each box in the engine in turn, and give its linear spectrum at z = 0."""
    family, gravity = SpectrumFamily(**read_tensors(job.spectra)[0]), job.gravity
    for box in tqdm(boxes, desc=f"{job.design.name} boxes", mininterval=10):
        omega_m = box.parameters.omega_m
        spectrum = family(omega_m, box.parameters.sigma_8)
        evolve(
            engine,
            box.seed,
            spectrum,
            omega_m,
            steps=gravity.steps,
            a_start=gravity.a_start,
            redshift=job.redshift,
            velocities=velocities,
        )
        yield box, spectrum


def write_boxes(
    output: Path,
    job: jobs.Shared,
    boxes: Sequence[tuple[str, object, int]],
    rows: Iterator[Arrays],
    units: Mapping[str, str] = UNITS,
    **facts: object,
) -> None:
    """Store a block, with its boxes' names and seeds."""
    names, _, seeds = zip(*boxes, strict=True)
    settings = job.model_dump(mode="json", exclude={"rows"})
    write_block(output, len(boxes), rows, units, job=settings, names=names, seeds=seeds, **facts)
