"""Training and loading the emulators."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracerfield.emulator.base import Emulator
from tracerfield.emulator.checks import Statistics, power_error
from tracerfield.emulator.hgl import Hgl, Separate
from tracerfield.emulator.joint import Joint
from tracerfield.errors import TracerfieldError
from tracerfield.fields.symmetries import GROUPS, turned
from tracerfield.learning.batches import Batch, CachedReader, Stream
from tracerfield.settings import jobs
from tracerfield.stages.training import train_and_store, use_threads
from tracerfield.storage.blocks import BoxSet
from tracerfield.storage.tensors import read_tensors
from tracerfield.storage.units import UNITS

PARTS = ("training", "validation", "test")
# The stored targets that a joint emulator learns.
VOXEL_FIELDS = {"galaxies": "galaxy_counts", "hi": "hi_voxels"}
BOXES_AT_ONCE = 2


class Pairs:
    """Dark-matter boxes with the target fields that an emulator learns."""

    def __init__(self, pairs: jobs.Pairs, emulator: Emulator) -> None:
        self.boxes, self.targets = BoxSet(pairs.boxes, pairs.count), BoxSet(pairs.targets, pairs.count)
        self.fields = [f"{tracer}_3d" if emulator.cic else VOXEL_FIELDS[tracer] for tracer in emulator.tracers]
        self.side, self.seeds = self.boxes.facts["side"], np.array(self.boxes.seeds)

    def read(self, rows: np.ndarray) -> Batch:
        """Density, parameters and target fields."""
        return *self._inputs(rows), self.targets.read_channels(self.fields, rows)

    def painted(self, emulator: Emulator, rows: Sequence[int]) -> Iterator[np.ndarray]:
        """The emulator's maps of each box."""
        for some in _in_batches(rows):
            yield from emulator.paint(*self._inputs(some), self.seeds[some].tolist())

    def observed(self, emulator: Emulator, rows: Sequence[int], suffix: str = "") -> Iterator[np.ndarray]:
        """Each box's targets, made into maps as that emulator's are."""
        for some in _in_batches(rows):
            yield from emulator.observe(self.targets.read_channels([name + suffix for name in self.fields], some))

    def _inputs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.boxes.read("density", rows), self.boxes.read("parameters", rows)


def train(job: jobs.TrainEmulator, output: Path, threads: int) -> None:
    """Write the emulator's two checkpoints: `output` has the best loss, and its neighbour the best P(k)."""
    use_threads(threads)
    torch.manual_seed(job.seed)
    emulator = _build(job)
    pairs, settings = Pairs(job.pairs, emulator), job.emulator
    parts = settings.split_boxes(pairs.seeds.tolist())
    if "galaxy_counts" in pairs.fields and (pairs.targets.lazy("galaxy_counts") % 1).any().compute():
        raise TracerfieldError(
            "The joint emulator needs whole galaxies in each voxel. Give counts, or use recipe: paper."
        )
    emulator.density_scaler.fit(pairs.boxes.lazy("density", parts[0]))
    emulator.tracer_scaler.fit(pairs.targets.lazy(pairs.fields[-1], parts[0]))
    if isinstance(emulator, Joint):
        emulator.largest.copy_(
            torch.tensor([pairs.targets.lazy(name, parts[0]).max().compute() for name in pairs.fields])
        )
    group = GROUPS[settings.symmetries]

    def turn(batch: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        density, parameters, fields = batch
        boxes = turned(torch.cat([density[:, None], fields], 1), 1 + fields.shape[1], group, settings.shifts, rng)
        return [boxes[:, 0], parameters, boxes[:, 1:]]

    def measured(maps: Iterator[np.ndarray]) -> Statistics:
        return Statistics.of(maps, pairs.side, emulator.cic, emulator.tracers)

    read, names = CachedReader(pairs.read), pairs.boxes.listed("names")
    wanted = measured(pairs.observed(emulator, parts[1]))
    train_and_store(
        emulator,
        (Stream(parts[0], read, turn), Stream(parts[1], read)),
        settings,
        job,
        {"loss": output, "pk": output.with_name("best-pk.safetensors")},
        f"{job.tracer} emulator",
        {"pk": lambda: power_error(measured(pairs.painted(emulator, parts[1])), wanted)},
        units={"input": UNITS["density"], "output": ", ".join(UNITS[name] for name in pairs.fields)},
        hi=pairs.targets.facts["hi"],
        rows=dict(zip(PARTS, parts, strict=True)),
        boxes={part: [names[row] for row in rows] for part, rows in zip(PARTS, parts, strict=True)},
    )


def load_emulator(paths: Mapping[str, Path]) -> tuple[Emulator, list[dict[str, Any]]]:
    """The study's emulator, from one stored network or two; and what each file says of itself."""
    networks, facts = [], []
    for weights, stored in map(read_tensors, paths.values()):
        networks.append(_build(jobs.TrainEmulator.model_validate(stored["job"])))
        networks[-1].load_weights(weights)
        facts.append(stored)
    return (networks[0] if len(networks) == 1 else Separate(networks)).eval(), facts


def _build(job: jobs.TrainEmulator) -> Hgl | Joint:
    settings, floors = job.emulator, job.emulator.floors
    if job.maps:
        least = max(floors.galaxies, job.maps.galaxy_floor), floors.hi
        smoothing = job.maps.smoothing / job.voxel
        return Joint(settings.width, floors.density, least, smoothing, settings.conditions, job.tracers)
    quantiles, floor = getattr(settings.quantiles, job.tracer), getattr(floors, job.tracer)
    network = Hgl(settings.width, quantiles, floors.density, floor, settings.conditions)
    network.tracers = (job.tracer,)
    return network


def _in_batches(rows: Sequence[int]) -> list[np.ndarray]:
    return np.split(np.asarray(rows), range(BOXES_AT_ONCE, len(rows), BOXES_AT_ONCE))
