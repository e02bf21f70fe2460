"""Training and testing p(Omega_m, sigma_8, b | data)."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracerfield.fields.symmetries import KEEPING_AXIS_0, turned
from tracerfield.inference.calibration import needed_widening, sampled_tests
from tracerfield.inference.posterior import Conditioned
from tracerfield.learning.batches import Batch, CachedReader, Stream
from tracerfield.settings.velocity import jobs
from tracerfield.stages.training import rows_at_once, summarised, train_and_store
from tracerfield.stages.velocity.data import Boxes
from tracerfield.stages.velocity.networks import build_familiarity, build_posterior
from tracerfield.storage.layout import FAMILIARITY
from tracerfield.storage.tensors import made_by, write_tensors
from tracerfield.velocity.summaries import lifted

# Making a small map from its catalogue takes longer than learning from it.
MAP_CACHE_BYTES = 2**29


def train(job: jobs.TrainPosterior, output: Path, threads: int) -> None:
    """Write the posterior, widened if it is overconfident; and beside it, its tests and its check of new data."""
    torch.set_num_threads(threads)
    boxes = Boxes(job.data)
    parts, observe = boxes.parts, partial(boxes.observed, distances=job.distances)
    held_out = parts["validation"] + parts["calibration"]
    torch.manual_seed(job.seed)
    posterior = build_posterior(job)

    def compressed(rows: np.ndarray) -> Batch:
        maps, parameters = observe(rows)
        return posterior.summarise(torch.tensor(maps)).numpy(), parameters

    def turn(batch: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        # A survey's errors grow with the distance from its observer, who has to stay in place.
        shifts = not job.distances or job.distances.kind == "exact"
        return [turned(batch[0], 1, KEEPING_AXIS_0, shifts, rng), batch[1]]

    def given(rows: list[int]) -> Iterator[tuple[Conditioned, np.ndarray]]:
        torch.manual_seed(job.seed)
        return posterior.given_each(Stream(rows, observe), rows_at_once(job.data.grid**3))

    def recalibrate() -> dict[str, float]:
        # The boxes are few, so a standard error less would leave several per cent of overconfidence.
        posterior.widening = needed_widening(list(given(held_out)), slack=0)
        return {"widening": posterior.widening}

    if job.posterior.encoder == "resnet" and job.scenario.startswith("3d"):
        read = CachedReader(compressed, MAP_CACHE_BYTES)
        streams = Stream(parts["training"], read, turn), Stream(parts["validation"], read)
    else:
        streams = summarised(posterior, observe, parts["training"], parts["validation"])
    facts: dict[str, Any] = {
        "shape": observe(np.arange(1))[0].shape[1:],
        "units": "1 + delta in redshift space; v_x in km/s",
    }
    train_and_store(
        posterior, streams, job.posterior, job, {"loss": output}, job.scenario, measure=recalibrate, **facts
    )
    tests = sampled_tests(given(parts["test"])) | {"bounds": posterior.bounds}
    write_tensors(output.with_name("tests.safetensors"), tests, recalibration_tests=len(held_out))
    batches = Stream(held_out, observe).batches(1, posterior.device)
    reference = build_familiarity(job).fit((lifted(maps), posterior.latents(maps)[0]) for maps, _ in batches)
    write_tensors(output.with_name(FAMILIARITY), reference, made_by=made_by(output))
