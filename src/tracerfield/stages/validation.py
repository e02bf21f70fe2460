"""Testing the emulators on boxes that they never saw."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tracerfield.emulator.base import Emulator
from tracerfield.emulator.checks import HISTOGRAM_EDGES, Statistics, band_residuals, correlation
from tracerfield.learning.network import best_device
from tracerfield.settings import jobs
from tracerfield.stages.emulators import Pairs, load_emulator
from tracerfield.storage.files import write_json
from tracerfield.storage.tensors import Arrays, write_tensors
from tracerfield.storage.units import REDRAWN


def evaluate(job: jobs.EvaluateEmulator, output: Path, threads: int) -> None:
    """Write a checkpoint's errors at each box size, and beside them a plane of one box of that size."""
    torch.set_num_threads(threads)
    emulator, facts = load_emulator(job.models)
    emulator.to(best_device())
    trained = jobs.TrainEmulator.model_validate(facts[0]["job"])
    sets = [(Pairs(trained.pairs, emulator), facts[0]["rows"]["test"])]
    if job.large:
        sets.append((Pairs(job.large, emulator), range(job.large.count)))
    planes = {
        f"{name}_{index}": values
        for index, (pairs, rows) in enumerate(sets)
        for name, values in _plane(emulator, pairs, rows[0]).items()
    }
    write_tensors(output.with_suffix(".safetensors"), planes)
    write_json(
        output,
        checkpoint=output.stem,
        targets=trained.source,
        epochs=[stored["epoch"] for stored in facts],
        sets=[errors(emulator, pairs, rows) for pairs, rows in sets],
    )


def errors(emulator: Emulator, pairs: Pairs, rows: Sequence[int]) -> dict[str, Any]:
    """Of the emulator's maps and, for the stand-in, of its own second draw."""
    maps = {"target": pairs.observed(emulator, rows), "emulator": pairs.painted(emulator, rows)}
    if pairs.targets.facts["source"] == "stand-in":
        maps["second draw"] = pairs.observed(emulator, rows, REDRAWN)
    found = {name: Statistics.of(boxes, pairs.side, emulator.cic, emulator.tracers) for name, boxes in maps.items()}
    target, parameters = found["target"], pairs.boxes.read("parameters", rows)
    compared = {name: each for name, each in found.items() if name != "target"}
    bins = target.nyquist_bins
    voxel_volume = (pairs.side / (2 * bins)) ** 3
    return {
        "box": pairs.side,
        "boxes": len(rows),
        "k": target.k[:bins].tolist(),
        "k_over_nyquist": target.k_over_nyquist[:bins].tolist(),
        "galaxy_density": np.median(target.mean[:, 0]) / voxel_volume if "galaxies" in emulator.tracers else None,
        "residuals": {
            name: dict(zip(target.spectra, _spread((each.power / target.power - 1)[..., :bins]), strict=True))
            for name, each in compared.items()
        },
        "correlation": {
            name: _spread(correlation(each.power)[:, None, :bins])[0]
            for name, each in found.items()
            if "cross" in each.spectra
        },
        "histogram_edges": HISTOGRAM_EDGES.tolist(),
        "histograms": {
            name: dict(zip(emulator.tracers, each.histogram.tolist(), strict=True)) for name, each in found.items()
        },
        "bands": [
            {"maps": name, **row} for name, each in compared.items() for row in band_residuals(each, target, parameters)
        ],
    }


def _spread(values: np.ndarray) -> list[list[list[float]]]:
    """From (boxes, curves, bins) to each curve's 16th, 50th and 84th percentiles over the boxes."""
    return np.quantile(values, [0.16, 0.5, 0.84], axis=0).swapaxes(0, 1).tolist()


def _plane(emulator: Emulator, pairs: Pairs, row: int) -> Arrays:
    density = pairs.boxes.read("density", [row])[0]
    heaviest = density.sum(axis=(1, 2)).argmax()
    target, painted = next(pairs.observed(emulator, [row])), next(pairs.painted(emulator, [row]))
    return {"density": density[heaviest], "target": target[:, heaviest], "painted": painted[:, heaviest]}
