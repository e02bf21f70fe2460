"""Painted maps on disk, and reading them cold."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import OURS, Race, Setup, Times, seconds
from tracerfield.storage.layout import Span

TRACERS = ("galaxies", "hi")
BATCH = 16


class Maps(NamedTuple):
    """A set of two-tracer maps, stored on first use."""

    scratch: Path
    count: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def folder(self) -> Path:
        """Its place in the scratch folder."""
        return self.scratch / "-".join(map(str, (self.count, *self.shape, self.dtype)))

    def pair(self) -> np.ndarray:
        """One row. Like painted maps, it hardly compresses."""
        return np.random.default_rng(0).lognormal(0, 2, (2, *self.shape)).clip(1e-4, 1e4).astype(self.dtype)

    def cold(self) -> Any:
        """The set, with none of it in the page cache."""
        from tracerfield.storage.blocks import BoxSet, write_block

        if not self.folder.exists():
            rows = [dict(zip(TRACERS, self.pair(), strict=True))] * self.count
            write_block(self.folder / Span(0, self.count).name(), self.count, rows, dict.fromkeys(TRACERS, "1"))
        for path in self.chunks():
            with path.open("rb") as file:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return BoxSet(self.folder, self.count)

    def chunks(self) -> list[Path]:
        """The files that hold the maps."""
        return list(self.folder.glob("*/*/c.*"))

    def with_zarr_python(self) -> Any:
        """The set as a plain program would open it."""
        import zarr

        return zarr.open_group(self.folder / Span(0, self.count).name(), mode="r")


def reading_races(setup: Setup) -> Iterator[Race]:
    """Shuffled cubes, as a training asks for them."""
    for grid in setup.sizes(32, 128):
        maps = Maps(setup.scratch, 96, (grid,) * 3, "float16")
        entries = [partial(_ours, maps), partial(_zarr, maps._replace(dtype="float32")), partial(_disk, maps)]
        yield Race("Reading cold", grid, "pair", entries)


def _batches(maps: Maps) -> list[np.ndarray]:
    return np.split(np.random.default_rng(0).permutation(maps.count), maps.count // BATCH)


def _per_pair(maps: Maps, read: Any) -> float:
    return min(seconds(partial(read, maps.cold())) for _ in range(3)) / maps.count


def _ours(maps: Maps) -> Times:
    from tracerfield.threads import map_ahead

    def read(boxes: Any) -> None:
        for _ in map_ahead(partial(boxes.read_channels, TRACERS), _batches(maps), 2):
            pass

    return {OURS: _per_pair(maps, read)}


def _zarr(maps: Maps) -> Times:
    def read(_: Any) -> None:
        arrays = [maps.with_zarr_python()[tracer] for tracer in TRACERS]
        for rows in _batches(maps):
            np.stack([[array[row] for array in arrays] for row in rows])

    return {"zarr-python, float32": _per_pair(maps, read)}


def _disk(maps: Maps) -> Times:
    return {"the files, read in order": _per_pair(maps, lambda _: [len(path.read_bytes()) for path in maps.chunks()])}
