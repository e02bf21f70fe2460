"""What the training stages share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from tracerfield.learning.batches import Batch, Reader, Stream, make_array_reader
from tracerfield.learning.loop import Schedule, fit
from tracerfield.learning.network import Trainable, Weights, best_device
from tracerfield.storage.files import digest
from tracerfield.storage.tensors import CheckpointFile, write_tensors

# The statistics need only the rough range of each field.
VALUES_FOR_RANGES = 2**23
VALUES_AT_ONCE = {"cpu": 2**18, "cuda": 2**24}


def use_threads(threads: int) -> None:
    """Keep torch and dask within the job's cores."""
    # Slow to import, and only training reduces anything.
    import dask

    torch.set_num_threads(threads)
    dask.config.set(scheduler="threads", num_workers=threads)


def rows_at_once(values_each: int) -> int:
    """How many maps to take statistics of together."""
    return max(1, VALUES_AT_ONCE[best_device().type] // values_each)


def summarised(posterior: Any, read: Reader, training: list[int], validation: list[int]) -> tuple[Stream, Stream]:
    """Fit `posterior.summarise`, which is statistics and then a scaler, and apply it once and for all.

    The statistics do not change with a turn or a shift of the box, so only fresh noise would need more than this.
    The streams keep the rows' numbers.
    """
    (statistics, scaler), device = posterior.summarise, best_device()
    values_each = read(np.array(training[:1]))[0].size
    if hasattr(statistics, "fit"):
        first = read(np.array(training[: max(2, VALUES_FOR_RANGES // values_each)]))[0]
        statistics.to(device).fit(torch.as_tensor(first, device=device).float())
    batches = Stream(training + validation, read).batches(rows_at_once(values_each), device)
    found = [(statistics(maps).cpu(), theta.cpu()) for maps, theta in tqdm(batches, "statistics", mininterval=10)]
    rows, parameters = map(torch.cat, zip(*found, strict=True))
    scaler.fit(rows[: len(training)])
    read_features = make_array_reader(scaler(rows).numpy(), parameters.numpy())
    positions = np.zeros(1 + max(training + validation), int)
    positions[training + validation] = np.arange(len(rows))

    def read_summarised(requested_rows: np.ndarray) -> Batch:
        return read_features(positions[requested_rows])

    return Stream(training, read_summarised), Stream(validation, read_summarised)


def train_and_store(
    model: Trainable,
    streams: tuple[Stream, Stream],
    schedule: Schedule,
    job: Any,
    outputs: Mapping[str, Path],
    label: str,
    criteria: Mapping[str, Callable[[], float]] | None = None,
    measure: Callable[[], Mapping[str, object]] = dict,
    refine: Callable[[], tuple[Weights, Mapping[str, object]]] | None = None,
    **facts: object,
) -> None:
    """Train, resuming an attempt that was cut short, and store the best weights by each criterion.

    `measure` is called with those weights in the model, and gives further facts to store. `refine` is called next, and
    gives the weights to store in their place, and facts that replace those.
    """
    # The untrained weights include the scalers, and so change with the data.
    start = b"".join(value.tobytes() for value in model.weights().values())
    fingerprint = digest(job.model_dump_json().encode() + start)
    checkpoint = CheckpointFile(outputs["loss"].with_name("resume.safetensors"), fingerprint)
    model.to(best_device())
    result = fit(model, *streams, schedule, job.seed, checkpoint=checkpoint, criteria=criteria, label=label)
    for criterion, path in outputs.items():
        model.load_weights(result.best(criterion))
        measurements = measure()
        weights, refined_facts = refine() if refine else (result.best(criterion), {})
        write_tensors(
            path,
            weights,
            job=job.model_dump(mode="json"),
            epoch=result.best_epoch(criterion) + 1,
            history=result.history,
            **facts,
            **{**measurements, **refined_facts},
        )
    checkpoint.discard()
