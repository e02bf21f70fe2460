"""Sets of boxes in Zarr 3: one store for each job's block, one row for each box.

Every chunk is written, with a checksum, so damage is an error and never a cube of zeros. TensorStore does
the reading and writing: it fetches shuffled cubes faster than zarr-python.
"""

import errno
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import tensorstore

from tracerfield.errors import TracerfieldError
from tracerfield.machine import cores
from tracerfield.storage.files import atomic, check_format, stamp
from tracerfield.storage.layout import ROWS_PER_SHARD, Span, blocks_in, plan
from tracerfield.threads import map_ahead

if TYPE_CHECKING:
    import dask.array

# Maps are read in random order, so each is a chunk. Smaller rows, such as spectra, share one chunk a block.
MAP_DIMENSIONS = 2
VALUES_PER_TASK = 2**20
CONTEXT = tensorstore.Context({"data_copy_concurrency": {"limit": cores()}})


def write_block(
    path: Path, count: int, rows: Iterable[Mapping[str, np.ndarray]], units: Mapping[str, str], **facts: Any
) -> None:
    """Store `count` rows of named arrays. One shard of the maps is written while the rows of the next are made."""
    with atomic(path) as folder, _writing(path):
        arrays: dict[str, Any] = {}
        small: dict[str, list[np.ndarray]] = {}
        remaining = iter(rows)

        def write_shard(numbered: tuple[int, list[Mapping[str, np.ndarray]]]) -> None:
            start, shard = numbered
            if len(shard) != min(ROWS_PER_SHARD, count - start):
                raise RuntimeError(f"{path} was given the wrong number of rows.")
            for name, example in shard[0].items():
                values = np.stack([row[name] for row in shard])
                if not np.isfinite(values).all():
                    raise TracerfieldError(f"A value of '{name}' for {path} is not finite.")
                if start == 0:
                    metadata = _metadata(count, example, units[name])
                    arrays[name] = _open(folder / name, metadata=metadata, create=True)
                if example.ndim >= MAP_DIMENSIONS:
                    arrays[name][start : start + len(shard)] = values
                else:
                    small.setdefault(name, []).append(values)

        shards = ((start, list(islice(remaining, ROWS_PER_SHARD))) for start in range(0, count, ROWS_PER_SHARD))
        list(map_ahead(write_shard, shards))
        for name, pieces in small.items():
            arrays[name][:] = np.concatenate(pieces)
        group = {"zarr_format": 3, "node_type": "group", "attributes": stamp(**facts)}
        (folder / "zarr.json").write_text(json.dumps(group))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """TensorStore reports a full disk as a ValueError, with the system's code among its details."""
    try:
        yield
    except ValueError as error:
        if code := re.search(r"os_error_code='(\w+)'", str(error)):
            number = int(code[1]) if code[1].isdigit() else getattr(errno, code[1])
            raise OSError(number, os.strerror(number), str(path)) from None
        raise


def _metadata(count: int, row: np.ndarray, unit: str) -> dict[str, Any]:
    def part(name: str, **configuration: Any) -> dict[str, Any]:
        return {"name": name, "configuration": configuration}

    codecs = [part("bytes"), part("blosc", cname="lz4", shuffle="shuffle"), part("crc32c")]
    if row.ndim >= MAP_DIMENSIONS:
        rows, codecs = ROWS_PER_SHARD, [part("sharding_indexed", chunk_shape=[1, *row.shape], codecs=codecs)]
    else:
        rows = count
    return {
        "shape": [count, *row.shape],
        "data_type": row.dtype.name,
        "chunk_grid": part("regular", chunk_shape=[rows, *row.shape]),
        "chunk_key_encoding": part("default", separator="."),
        "codecs": codecs,
        "fill_value": "NaN",  # what other Zarr readers see of a missing chunk
        "attributes": {"units": unit},
    }


def _open(path: Path, **options: Any) -> Any:
    store = {"driver": "file", "path": f"{path.resolve()}/"}
    spec = {"driver": "zarr3", "kvstore": store, "fill_missing_data_reads": False, **options}
    return tensorstore.open(spec, context=CONTEXT).result()


class Block:
    """One job's store, for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.reading():
            self.facts: dict[str, Any] = json.loads((path / "zarr.json").read_text())["attributes"]
        check_format(path, self.facts)
        self.array = cache(self._array)

    @property
    def seeds(self) -> list[int]:
        """Those of its boxes."""
        return self.facts["seeds"]

    def read(self, name: str, rows: int | slice | np.ndarray = slice(None)) -> np.ndarray:
        """Some rows of an array, counted from the start of the block."""
        selection = self.array(name)[rows]
        with self.reading():
            return selection.read().result()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame this block for a read that fails."""
        try:
            yield
        except (OSError, ValueError, KeyError) as error:
            cause = str(error).split(" [")[0]  # TensorStore appends its source locations in brackets
            raise TracerfieldError(f"{self.path} is damaged ({cause}). Delete that folder and run again.") from None

    def _array(self, name: str) -> Any:
        with self.reading():
            return _open(self.path / name)


def lazy_rows(read: Callable[[np.ndarray], np.ndarray], rows: Sequence[int]) -> dask.array.Array:
    """A dask array of these rows, each chunk of which is one call of `read`."""
    # Slow to import, and most jobs reduce nothing.
    import dask.array as da

    example = read(np.asarray(rows[:1]))
    numbers = da.from_array(np.asarray(rows), chunks=max(1, VALUES_PER_TASK // example.size))
    return numbers.map_blocks(
        read,
        chunks=(numbers.chunks[0], *example.shape[1:]),
        new_axis=list(range(1, example.ndim)),
        meta=example[:0],
        name=f"rows-{uuid4()}",
    )


class BoxSet:
    """The first `count` boxes in a folder of blocks."""

    def __init__(self, folder: Path, count: int) -> None:
        found = blocks_in(folder)
        spans = plan(count, count, found)
        if missing := [span for span in spans if span not in found]:
            raise TracerfieldError(f"{folder} lacks boxes {missing[0].start} to {missing[0].stop - 1}.")
        self.count = count
        self._blocks = [Block(found[span]) for span in spans]
        self._starts = np.array([span.start for span in spans])
        self._stops = np.minimum([span.stop for span in spans], count)
        self.facts = self._blocks[0].facts
        for block in self._blocks:
            if block.facts.get("made_by") != self.facts.get("made_by"):
                raise TracerfieldError(
                    f"{block.path} and {self._blocks[0].path} were painted by different emulators. "
                    f"Delete {folder} and run again."
                )

    @cached_property
    def seeds(self) -> list[int]:
        """Those of its boxes."""
        return self.listed("seeds")

    def listed(self, fact: str) -> list[Any]:
        """A fact that the blocks record for each box, such as its seed."""
        return [value for block, span in self._parts() for value in block.facts[fact][span.start : span.stop]]

    def read(self, name: str, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Some rows of an array, in the order given."""
        return self.read_channels([name], rows)[:, 0]

    def read_channels(self, names: Sequence[str], rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """(rows, names, ...), for arrays of one shape. All chunks are fetched at once, straight into their places."""
        rows = np.asarray(rows)
        owner = np.searchsorted(self._stops, rows, side="right")
        example = self._example(names[0], owner[0] if len(rows) else 0)
        values = np.empty((len(rows), len(names), *example.shape), example.dtype)
        target, reads = tensorstore.array(values, copy=False, write=True), []
        for index in np.unique(owner):
            block, here = self._blocks[index], np.flatnonzero(owner == index)
            for channel, name in enumerate(names):
                source = block.array(name)[rows[here] - self._starts[index]]
                reads.append((block, target[here, channel].write(source)))
        for block, read in reads:
            with block.reading():
                read.result()
        return values

    def lazy(self, name: str, rows: Sequence[int] | None = None) -> dask.array.Array:
        """Some rows of an array, or the whole set, as one dask array."""
        return lazy_rows(partial(self.read, name), range(self.count) if rows is None else rows)

    def _example(self, name: str, block_index: int) -> np.ndarray:
        """An unfilled row. Only catalogues differ in shape from block to block."""
        stored = self._blocks[block_index].array(name)
        return np.empty(stored.shape[1:], stored.dtype.numpy_dtype)

    def _parts(self) -> Iterable[tuple[Block, Span]]:
        """Each block, with the rows of it that no earlier block holds."""
        firsts = [0, *self._stops[:-1]]
        for block, start, first, stop in zip(self._blocks, self._starts, firsts, self._stops, strict=True):
            yield block, Span(first - start, stop - start)
