"""Batches streamed from wherever the rows are kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from tracerfield.threads import map_ahead

Batch = tuple[np.ndarray, ...]
Reader = Callable[[np.ndarray], Batch]
Augmentation = Callable[[list[Tensor], np.random.Generator], list[Tensor]]

# Spectra and small maps cost far more to fetch than to learn from. This much of them stays in memory.
CACHE_BYTES = 2**26
BATCHES_AHEAD = 2


class CachedReader:
    """Remembers the first rows that it reads, up to a fixed number of bytes."""

    def __init__(self, read: Reader, budget: int = CACHE_BYTES) -> None:
        self._read, self._room = read, budget
        self._kept: dict[int, Batch] = {}

    def __call__(self, rows: np.ndarray) -> Batch:
        """The given rows of each array."""
        wanted = [row for row in rows.tolist() if row not in self._kept]
        batch = self._read(np.array(wanted)) if wanted else ()
        fresh = dict(zip(wanted, zip(*batch, strict=True), strict=True))
        for row, values in fresh.items():
            if (size := sum(value.nbytes for value in values)) <= self._room:
                self._kept[row] = tuple(value.copy() for value in values)
                self._room -= size
        if len(wanted) == len(rows):
            return batch
        found = [fresh.get(row) or self._kept[row] for row in rows.tolist()]
        return tuple(map(np.stack, zip(*found, strict=True)))


def make_array_reader(*arrays: np.ndarray) -> Reader:
    """Return a reader of the rows of arrays that are in memory."""
    return lambda rows: tuple(array[rows] for array in arrays)


def make_noise_augmentation(deviation: float) -> Augmentation | None:
    """Return an augmentation that adds Gaussian noise to the first array of a batch; or None if `deviation` is 0."""

    def add_noise(batch: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        noise = batch[0].new_tensor(rng.standard_normal(batch[0].shape, dtype=np.float32))
        return [batch[0].add(noise, alpha=deviation), *batch[1:]]

    return add_noise if deviation else None


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since torch keeps a pool of GPU memory for each."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class Stream:
    """Some rows of a set, and how to read them."""

    rows: Sequence[int]
    read: Reader
    augment: Augmentation | None = None

    def batches(
        self, size: int, device: torch.device, rng: np.random.Generator | None = None
    ) -> Iterator[list[Tensor]]:
        """One pass, as float32 tensors: in order, or with `rng` shuffled and augmented on the device.

        The next batches are read, and sent in the precision that they are stored in, while this one is in use.
        """
        order = np.asarray(self.rows) if rng is None else rng.permutation(self.rows)
        copies = _copying_stream(device) if device.type == "cuda" else None
        fetch = partial(self._fetch, copies)
        for stored in map_ahead(fetch, np.split(order, range(size, len(order), size)), BATCHES_AHEAD):
            for tensor in stored if copies else ():
                # Its memory belongs to the copying stream, which must not reuse it before this one is done.
                tensor.record_stream(torch.cuda.current_stream(device))
            batch = [tensor.float() for tensor in stored]
            yield self.augment(batch, rng) if self.augment and rng is not None else batch

    def _fetch(self, copies: torch.cuda.Stream | None, rows: np.ndarray) -> list[Tensor]:
        tensors = list(map(torch.as_tensor, self.read(rows)))
        if copies is None:
            return tensors
        with torch.cuda.stream(copies):
            # A blocking copy waits for this stream alone, so the step on the other one goes on.
            return [tensor.pin_memory().to(copies.device) for tensor in tensors]
