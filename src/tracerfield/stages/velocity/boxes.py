"""Linear spectra, and boxes with their velocity fields and galaxies."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tracerfield.cosmology.boltzmann import HypercubeFamily
from tracerfield.design import draw_quijote_boxes
from tracerfield.errors import TracerfieldError
from tracerfield.gravity.cells import KERNEL
from tracerfield.gravity.engines import make_engine
from tracerfield.gravity.solver import evolve, maps
from tracerfield.settings.velocity import jobs
from tracerfield.stages.boxes import LINE_OF_SIGHT, write_boxes
from tracerfield.storage.layout import Span
from tracerfield.storage.tensors import Arrays, read_tensors, write_tensors
from tracerfield.storage.units import VELOCITY_UNITS
from tracerfield.suites.quijote import LOCATION, QuijoteBox
from tracerfield.velocity.galaxies import Matter, Points, sampled


def solve_spectra(job: jobs.SolveSpectra, output: Path, threads: int) -> None:
    """Tabulate linear spectra over the hypercube."""
    units = {"sound_horizon": "Mpc", "phase": "k times the sound horizon", "shape": "P / k^n_s, over its first value"}
    family = HypercubeFamily.solve(job.k_max, job.nodes)
    write_tensors(output, asdict(family), units=units, job=job.model_dump(mode="json"))


def make(job: jobs.MakeBoxes, output: Path, threads: int) -> None:
    """Write a block. The particles are not kept, so the galaxies of every recipe are made now."""
    boxes = list(job.rows) if job.table else draw_quijote_boxes(job.seed, *Span.of(output.name))
    particles = _run(job, job.run, boxes, threads) if job.run else _read(job, boxes, threads)
    rows = (_row(job, box, *found) for box, found in zip(tqdm(boxes, "boxes", mininterval=10), particles, strict=True))
    facts = {"side": job.side, "line_of_sight": LINE_OF_SIGHT, "kernel": job.run and KERNEL}
    write_boxes(output, job, boxes, rows, VELOCITY_UNITS, **facts)


def _run(job: jobs.MakeBoxes, run: jobs.Run, boxes: list[QuijoteBox], threads: int) -> Iterator[tuple[Points, None]]:
    family, gravity = HypercubeFamily(**read_tensors(run.spectra)[0]), run.gravity
    engine = make_engine(run.engine, job.grid * gravity.particles_per_voxel, job.side, threads)
    for _, cosmology, seed in boxes:
        evolve(engine, seed, family(cosmology), cosmology.omega_m, steps=gravity.steps, a_start=gravity.a_start)
        yield Points(engine.positions() % job.side, engine.velocities(), job.side, threads=threads), None


def _read(job: jobs.MakeBoxes, boxes: list[QuijoteBox], threads: int) -> Iterator[tuple[Points, np.ndarray | None]]:
    from tracerfield.suites.quijote_files import read_haloes, read_particles

    root = Path(os.environ[LOCATION])
    for box in boxes:
        haloes = read_haloes(root, box, job.galaxy_count) if job.haloes else None
        yield Points(*read_particles(root, box), job.side, threads=threads), haloes


def _row(job: jobs.MakeBoxes, box: QuijoteBox, particles: Points, haloes: np.ndarray | None) -> Arrays:
    density, velocity = maps(particles, job.grid, range(3))
    # Quijote's boxes 0 and 1 share their phases, but not these draws.
    matter, rng = Matter(particles, density), np.random.default_rng([job.seed, box.seed])
    if haloes is None:
        bias = rng.uniform(*job.bias)
        catalog = sampled(matter.positively_biased(bias), job.galaxy_count, rng)
    else:
        bias, catalog = matter.bias(Points.of(haloes, job.side)), rng.permutation(haloes)
        if not job.bias[0] < bias < job.bias[1]:
            raise TracerfieldError(f"The haloes of {box.name} have a bias of {bias:.2f}. Widen velocity.bias.")
    weighted = matter.linearly_biased(bias)
    seen = maps(weighted.in_redshift_space(), job.grid, [LINE_OF_SIGHT])
    omega_m, sigma_8, *others = box.cosmology
    return {
        "parameters": np.array([omega_m, sigma_8, bias, *others]),
        "density": density,
        "velocity": velocity.astype(np.float16),
        "catalog": catalog,
        "weighted_galaxies": seen.density,
        "weighted_velocity": seen.velocity[0].astype(np.float16),
        "weighted_catalog": sampled(weighted, job.galaxy_count, rng),
        "measured_bias": np.array([matter.bias(Points.of(catalog, job.side)), matter.bias(weighted)]),
    }
