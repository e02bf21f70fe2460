"""Painting tracers on a block of boxes."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from tracerfield.design import draw_boxes
from tracerfield.emulator.base import Emulator
from tracerfield.emulator.painter import Painter
from tracerfield.errors import TracerfieldError
from tracerfield.fields.spectra import conventions, power_spectra
from tracerfield.learning.network import best_device
from tracerfield.parameters import COSMOLOGY
from tracerfield.settings import jobs
from tracerfield.stages.emulators import load_emulator
from tracerfield.stages.surveying import build_survey, observed
from tracerfield.storage.blocks import Block, write_block
from tracerfield.storage.layout import NO_CUBES, Span
from tracerfield.storage.tensors import Arrays, made_by
from tracerfield.storage.units import UNITS, units_for
from tracerfield.survey.description import Effects
from tracerfield.survey.summaries import projections, spectra
from tracerfield.threads import map_ahead

# The rows of some boxes in their block, and their maps (rows, tracers, n, n, n).
Painted = tuple[np.ndarray, np.ndarray]


def paint(job: jobs.Paint, output: Path, threads: int) -> None:
    """Write the tracers' projections and spectra and, unless the block's name says otherwise, their cubes.

    One batch is painted while the next is read, and the last is summarised and written.
    """
    torch.set_num_threads(threads)
    span = Span.of(output.name)
    boxes = Block(job.boxes / span.name())
    parameters = np.array([box.parameters for box in draw_boxes(job.astrophysics, *span)])
    if not job.astrophysics.ranges.keys() & COSMOLOGY:
        parameters[:, : len(COSMOLOGY)] = boxes.read("parameters")[:, : len(COSMOLOGY)]
    count, side, grid = len(parameters), boxes.facts["side"], boxes.array("density").shape[-1]
    emulator, makers = load_emulator(job.emulators)[0], [made_by(path) for path in job.emulators.values()]
    cube_names = [f"{tracer}_3d" for tracer in emulator.tracers]
    survey = job.survey and build_survey(job.survey, emulator.tracers)
    effects = survey.effects if survey else Effects()

    def summarise(batch: Painted) -> list[Arrays]:
        rows, maps = batch
        stored = _rounded(maps, cube_names, job.cubes) if survey or NO_CUBES not in output.name else maps
        # From the cubes as they are stored, so that it does not matter whether they were kept.
        seen = observed(survey, stored, boxes, rows) if survey else maps
        return [
            {"parameters": parameters[row]}
            | ({} if NO_CUBES in output.name else dict(zip(cube_names, cubes, strict=True)))
            | projections(named := dict(zip(emulator.tracers, box, strict=True)))
            | spectra(named, side, emulator.cic, effects, threads)
            for row, cubes, box in zip(rows, stored, seen, strict=True)
        ]

    kept = job.ideal.folder / span.name()
    reusable = survey and kept.exists() and Block(kept).facts["made_by"] == makers
    batches = _read(Block(kept), cube_names) if reusable else _painted(emulator, job.precision, boxes, parameters)
    rows = chain.from_iterable(map_ahead(summarise, batches))
    bins = power_spectra(np.zeros((grid,) * 3), box=side)
    write_block(
        output,
        count,
        tqdm(rows, desc=f"painting {job.astrophysics.name} boxes", total=count, mininterval=10),
        units_for(effects.is_signed("hi")) | {"means": ", ".join(UNITS[name] for name in cube_names)},
        job=job.model_dump(mode="json"),
        made_by=makers,
        side=side,
        tracers=emulator.tracers,
        seeds=boxes.seeds,
        k=bins.k.tolist(),
        modes=bins.modes.tolist(),
        spectra=conventions(side, emulator.cic),
    )


def _painted(emulator: Emulator, precision: str, boxes: Block, parameters: np.ndarray) -> Iterator[Painted]:
    painter, read = Painter(emulator, precision, best_device()), partial(boxes.read, "density")
    painter.require_faithful(read, parameters)
    return painter.paint_all(read, parameters, boxes.seeds, boxes.array("density").shape[-1])


def _read(block: Block, names: Sequence[str]) -> Iterator[Painted]:
    for rows in np.arange(len(block.seeds))[:, None]:
        yield rows, np.stack([block.read(name, rows) for name in names], 1)


def _rounded(maps: np.ndarray, names: Sequence[str], dtype: str) -> np.ndarray:
    if maps.dtype == dtype:
        return maps
    for name, peak in zip(names, maps.max(axis=(0, 2, 3, 4)), strict=True):
        if np.finfo(dtype).max < peak < np.inf:
            raise TracerfieldError(
                f"{name} reaches {peak:.3g} {UNITS[name]}, which {dtype} cannot hold. Check the emulator's errors, "
                "or set `cubes: float32`."
            )
    # torch converts many times faster than numpy.
    return torch.from_numpy(maps).to(getattr(torch, dtype)).numpy()
