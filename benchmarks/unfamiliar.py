"""How often `infer` flags good boxes and spoilt ones. In a finished study's folder:

python -m benchmarks.unfamiliar SCENARIO [snakemake's --config or --configfile]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from tracerfield.errors import TracerfieldError
from tracerfield.fields.smoothing import smooth
from tracerfield.models.cosmology import CosmologyModel
from tracerfield.models.exported import export, load_model
from tracerfield.overview import study_of
from tracerfield.stages.observations import Observations
from tracerfield.storage.tensors import read_tensors

SPOILT_BOXES = 100
Maps = dict[str, np.ndarray]


def gaussian(cube: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With the same mean, and the same power in every mode. A positive map stays so, or `infer` would refuse it."""
    phases = np.angle(np.fft.fftn(rng.normal(size=cube.shape)))
    phases[0, 0, 0] = 0
    field = np.fft.ifftn(np.abs(np.fft.fftn(cube)) * np.exp(1j * phases)).real
    return field.clip(0) if cube.min() >= 0 else field


def spoilt(maps: Maps, other: Maps, rng: np.random.Generator) -> Iterator[tuple[str, Maps]]:
    """Each fault that these tracers can have."""
    faults: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "over 1000": lambda cube: cube / 1000,
        "smoothed by a voxel": lambda cube: smooth(cube, len(cube), 1),
        "Gaussian": lambda cube: gaussian(cube, rng),
        "times 3": lambda cube: 3 * cube,
    }
    for tracer, cube in maps.items():
        yield from ((f"{tracer}: {name}", maps | {tracer: fault(cube)}) for name, fault in faults.items())
    if len(maps) > 1:
        yield "swapped", dict(zip(maps, reversed(maps.values()), strict=True))
        yield "different boxes", maps | {"hi": other["hi"]}


def outcome(model: CosmologyModel, maps: Maps) -> str:
    """Refused, passed, or the check that is most off."""
    try:
        check = model.infer(**maps, box=model.form.side, samples=100, allow_unvalidated=True).check
    except TracerfieldError:
        return "refused"
    return check.off[0] if check.off else "passed"


def main(scenario: str, *arguments: str) -> None:
    """On the validation and recalibration boxes, which neither the weights nor the check were fitted to."""
    study, rng = study_of(arguments), np.random.default_rng(0)
    job, trained = study.evaluate_posterior(scenario), study.train_posterior(scenario)
    with TemporaryDirectory() as folder:
        export(study, scenario, Path(folder))
        model = load_model(folder)
    facts = read_tensors(job.model)[1]
    stored = study.train_posterior(scenario, ideal=True).training
    boxes = Observations(stored.model_copy(update={"count": min(stored.count, study.settings.keep_cubes)}), trained)
    points = facts["validation_points"] + facts["calibration_points"]
    rows = [boxes.firsts[point] for point in points if point < len(boxes.firsts)]
    found: dict[str, Counter[str]] = {}
    for index, row in enumerate(rows):
        maps, other = (
            dict(zip(model.tracers, boxes.cubes(np.array([each])).swapaxes(0, 1).astype("f4").squeeze(1), strict=True))
            for each in (row, rows[index - 1])
        )
        for name, given in [("none", maps), *(spoilt(maps, other, rng) if index < SPOILT_BOXES else ())]:
            found.setdefault(name, Counter())[outcome(model, given)] += 1
    table = [
        [name, counts.total(), f"{1 - counts['passed'] / counts.total():.1%}", dict(counts.most_common(3))]
        for name, counts in found.items()
    ]
    print(tabulate(table, ["Fault", "Boxes", "Flagged or refused", "Most often"]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(*sys.argv[1:])
