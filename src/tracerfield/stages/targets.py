"""The tracer maps that emulators learn from: the stand-in's, CAMELS', or a user's cubes or catalogues."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.fields.smoothing import smooth
from tracerfield.fields.spectra import large_scale_correlation
from tracerfield.gravity.engines import make_engine
from tracerfield.parameters import CRITICAL_DENSITY, Parameters
from tracerfield.settings import jobs, sections
from tracerfield.settings.sources import LOCATION, cube_row
from tracerfield.stages.boxes import evolved, write_boxes
from tracerfield.storage.blocks import Block
from tracerfield.storage.layout import Span, block_holding
from tracerfield.storage.tensors import Arrays
from tracerfield.storage.units import FIXED, REDRAWN
from tracerfield.suites.camels_archive import Archive
from tracerfield.suites.camels_table import Box
from tracerfield.suites.cubes import Cubes
from tracerfield.tracers import stand_in
from tracerfield.tracers.maps import Gridded, Points, brightness_temperature, grid_galaxies, grid_hydrogen
from tracerfield.tracers.subhaloes import find_haloes, populate

# Tracers of the same phases correlate with the matter at 0.6 or more on large scales; others at 0 +- 0.1.
MIN_CORRELATION = 0.35
# Wide of any model, and narrower than a factor of 1000 in the unit.
OMEGA_HI_RANGE = (1e-5, 1e-2)


def make(job: jobs.MakeTargets, output: Path, threads: int) -> None:
    """Write the targets for some boxes, each checked against our run of its seed."""
    span = Span.of(output.name)
    held = [(Block(path), row) for path, row in (block_holding(job.boxes.folder, index) for index in range(*span))]
    boxes = [
        Box(block.facts["names"][row], Parameters(*block.read("parameters", row).tolist()), block.facts["seeds"][row])
        for block, row in held
    ]
    rows = _stand_in(job, boxes, threads) if job.stand_in else _real(job, boxes, output)

    def checked() -> Iterator[Arrays]:
        for box, (block, index), row in zip(boxes, held, rows, strict=True):
            tracers = {f"{tracer}_3d": row[f"{tracer}_3d"] for tracer in job.tracers}
            require_same_phases(box.name, block.read("density", index), tracers)
            yield row

    write_boxes(output, job, boxes, checked(), side=job.boxes.side, source=job.source, hi=_hi_prescription(job))


def require_same_phases(name: str, density: np.ndarray, targets: Arrays) -> None:
    """Refuse a training pair with a wrong seed, sign or axis order."""
    for tracer, target in targets.items():
        if not (r := large_scale_correlation(density, target)) >= MIN_CORRELATION:
            raise TracerfieldError(
                f"Box {name}: {tracer} does not follow the dark matter on large scales (r = {r:.2f}, and "
                f"{MIN_CORRELATION} is the least allowed). Their phases differ, through a wrong seed, row or axis "
                "order, or the tracer is too sparse."
            )


def as_row(galaxies: Gridded | None, hi: Gridded | None, side: float, maps: sections.TracerMaps) -> Arrays:
    """For each tracer that is given: the paper's map, and the unsmoothed voxels that the joint emulator learns."""
    row = {}
    if galaxies:
        row["galaxies_3d"] = np.maximum(smooth(galaxies.cloud, side, maps.smoothing), maps.galaxy_floor)
        row["galaxy_counts"] = galaxies.nearest
    if hi:
        row["hi_3d"] = smooth(hi.cloud, side, maps.smoothing)
        row["hi_voxels"] = hi.nearest
    return {name: values.astype(np.float32) for name, values in row.items()}


def _stand_in(job: jobs.MakeTargets, boxes: list[Box], threads: int) -> Iterator[Arrays]:
    """From finer runs of the same phases. A second draw on the same haloes shows the least error of any emulator."""
    assert job.stand_in is not None
    side, grid, redshift = job.boxes.side, job.boxes.grid, job.boxes.redshift
    particles = grid * job.boxes.gravity.particles_per_voxel * job.stand_in.refinement
    engine = make_engine(job.boxes.engine, particles, side, threads)
    for box, today in evolved(engine, job.boxes, boxes, velocities=False):
        rng, omega_m = np.random.default_rng(box.seed), box.parameters.omega_m
        spectrum = today.at_redshift(redshift, omega_m)
        row: Arrays = {}
        haloes = find_haloes(engine.positions(), side, omega_m, threads)
        fixed = Parameters(omega_m, box.parameters.sigma_8)
        second_draw = {FIXED: fixed} if job.with_fixed else {REDRAWN: box.parameters}
        for suffix, parameters in {"": box.parameters, **second_draw}.items():
            subhaloes = populate(haloes, spectrum, rng)
            stars = stand_in.stellar_masses(subhaloes, parameters, rng)
            hi_mass = stand_in.hi_masses(subhaloes, parameters, rng, redshift)
            galaxies = grid_galaxies(
                (subhaloes.position[stars > 0], stars[stars > 0]), side, grid, job.maps.min_stellar_mass
            )
            hi = grid_hydrogen([(subhaloes.position, hi_mass)], side, grid, omega_m, redshift)
            row |= {name + suffix: values for name, values in as_row(galaxies, hi, side, job.maps).items()}
        yield row


def _real(job: jobs.MakeTargets, boxes: list[Box], output: Path) -> Iterator[Arrays]:
    """Each tracer comes from its cubes or catalogues, if there are any, or else from CAMELS."""
    # Slow to import, and the stand-in does without.
    from tracerfield.suites.camels_files import CamelsBox
    from tracerfield.suites.target_catalogs import read_target_catalogs

    side, grid, redshift = job.boxes.side, job.boxes.grid, job.boxes.redshift
    numbers = {box.name: cube_row(box.name, index) for index, box in enumerate(boxes, Span.of(output.name).start)}
    cubes = {tracer: Cubes(file.path, tracer, grid, redshift) for tracer, file in job.cubes.items()}
    # Positions and stellar masses. Every galaxy of a user's catalogue counts.
    catalogs: dict[str, Points] = {}
    if job.catalogs:
        for name, positions in read_target_catalogs(job.catalogs.path, numbers, side).items():
            catalogs[name] = positions, np.full(len(positions), np.inf)
    files = {}
    if "camels" in job.source:
        archive = Archive(os.environ[LOCATION], redshift)
        for box in boxes:
            files[box.name] = CamelsBox(archive, box, side, output.with_name(f".download.{output.stem}"))
            files[box.name].check_initial_conditions()
            if "galaxies" in job.tracers and "galaxies" not in cubes and not job.catalogs:
                catalogs[box.name] = files[box.name].galaxies()
    samples = {name: positions[stars > job.maps.min_stellar_mass] for name, (positions, stars) in catalogs.items()}
    for box in boxes:
        number, omega_m = numbers[box.name], box.parameters.omega_m
        galaxies = hi = None
        if "galaxies" in cubes:
            galaxies = Gridded(*[cubes["galaxies"].cube(number).astype(float)] * 2)
        elif catalogs:
            galaxies = grid_galaxies(catalogs[box.name], side, grid, job.maps.min_stellar_mass)
        if "hi" in cubes and not cubes["hi"].is_multifield:
            hi = Gridded(*[cubes["hi"].cube(number).astype(float)] * 2)
        elif "hi" in job.tracers:
            gas = cubes["hi"].as_points(number, side) if "hi" in cubes else files[box.name].hydrogen()
            hi = grid_hydrogen(gas, side, grid, omega_m, redshift)
        _require_plausible(box.name, galaxies, hi, omega_m, redshift)
        row = as_row(galaxies, hi, side, job.maps)
        if job.stores_positions:
            padding = max(map(len, samples.values())) - len(samples[box.name])
            row["galaxy_positions"] = np.pad(samples[box.name], ((0, padding), (0, 0)), constant_values=-1)
        yield row


def _require_plausible(
    name: str, galaxies: Gridded | None, hi: Gridded | None, omega_m: float, redshift: float
) -> None:
    if galaxies and not galaxies.nearest.any():
        raise TracerfieldError(f"Box {name} has no galaxies. Is maps.min_stellar_mass too high?")
    if not hi:
        return
    omega_hi = hi.cloud.mean() / brightness_temperature(np.array(CRITICAL_DENSITY), omega_m, redshift)
    if not OMEGA_HI_RANGE[0] < omega_hi < OMEGA_HI_RANGE[1]:
        raise TracerfieldError(
            f"Box {name} has Omega_HI = {omega_hi:.2g}, outside {OMEGA_HI_RANGE[0]:g} to {OMEGA_HI_RANGE[1]:g}. "
            "HI cubes must be T_b in mK, or Multifield grids under their own name, Grids_HI_..."
        )


def _hi_prescription(job: jobs.MakeTargets) -> str:
    if "hi" not in job.tracers:
        return ""
    if job.stand_in:
        return "Villaescusa-Navarro et al. (2018), in haloes"
    if "hi" in job.cubes:
        return f"that of {job.cubes['hi'].path.name}"
    from tracerfield.suites.camels_files import HI_PRESCRIPTION

    return HI_PRESCRIPTION
