"""Training the model of the velocity field."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tracerfield.fields.symmetries import KEEPING_AXIS_0, turned
from tracerfield.learning.batches import Batch, Stream
from tracerfield.settings.velocity import jobs
from tracerfield.stages.training import train_and_store
from tracerfield.stages.velocity.data import Boxes
from tracerfield.stages.velocity.networks import build_flow

# Batches are float32, which holds whole numbers up to here.
SEEDS = 2**24
# Every voxel is an example, so this many are plenty to choose an epoch on.
VALIDATION_VOXELS = 2**20


def train(job: jobs.TrainFlow, output: Path, threads: int) -> None:
    """Write the flow with the best validation loss."""
    torch.set_num_threads(threads)
    boxes = Boxes(job.data)
    torch.manual_seed(job.seed)

    def read(rows: np.ndarray) -> Batch:
        return boxes.galaxies(rows), boxes.parameters[rows], boxes.stored.read("velocity", rows), rows

    def augment(batch: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        galaxies, parameters, velocity, seeds = batch
        both = turned(torch.cat([galaxies[:, None], velocity], 1), 1, KEEPING_AXIS_0, True, rng)
        return [both[:, 0], parameters, both[:, 1:], seeds.new_tensor(rng.integers(SEEDS, size=len(seeds)))]

    validation = boxes.parts["validation"][: max(16, VALIDATION_VOXELS // job.data.grid**3)]
    train_and_store(
        build_flow(job),
        (Stream(boxes.parts["training"], read, augment), Stream(validation, read)),
        job.flow,
        job,
        {"loss": output},
        "velocity flow",
        units={"input": "1 + delta, in redshift space", "output": "km/s"},
        rows=boxes.parts,
    )
