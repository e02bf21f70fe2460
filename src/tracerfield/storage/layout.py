"""Where results lie, and how a set of boxes is cut into blocks."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tracerfield.errors import TracerfieldError

RESULTS = Path("results")
STORE = RESULTS / "store"

BLOCK = r"\d+-\d+"
# A painted block that holds spectra and projections but no cubes.
NO_CUBES = ".summaries"
# Beside each posterior: what its check for unfamiliar data compares with.
FAMILIARITY = "familiarity.safetensors"
ROWS_PER_SHARD = 10
# A running job touches its log this often.
HEARTBEAT_SECONDS = 20


class Span(NamedTuple):
    """The boxes from `start` up to, but not including, `stop`."""

    start: int
    stop: int

    @classmethod
    def of(cls, block_name: str) -> Span:
        """The boxes in a block of this name."""
        return cls(*map(int, block_name.split(".")[0].split("-")))

    def name(self, cubes: bool = True) -> str:
        """The name of the block's Zarr store."""
        return f"{self.start:06d}-{self.stop:06d}{'' if cubes else NO_CUBES}.zarr"


def log_of(output: Path) -> Path:
    """The log of the job with this output: beside it in the store, or else under the study's `logs/`."""
    if not output.is_relative_to(STORE):
        output = Path(*output.parts[:2], "logs", *output.parts[2:])
    return output.with_suffix(".log")


def benchmark_of(output: Path) -> Path:
    """Snakemake's record of that job's time and memory."""
    return log_of(output).with_suffix(".tsv")


def blocks_in(folder: Path) -> dict[Span, Path]:
    """The finished blocks in a folder. Where a block is there with and without cubes, the former."""
    paths = sorted(path for path in folder.glob("*.zarr") if re.match(rf"{BLOCK}\.", path.name))
    return {Span.of(path.name): path for path in paths}


def boxes_made(folder: Path) -> set[int]:
    """Those in its finished blocks."""
    return {index for span in blocks_in(folder) for index in range(*span)}


def block_holding(folder: Path, index: int) -> tuple[Path, int]:
    """A finished block that holds this box, and the box's row in it."""
    for span, path in blocks_in(folder).items():
        if span.start <= index < span.stop:
            return path, index - span.start
    raise TracerfieldError(f"{folder} lacks box {index}.")


def plan(count: int, per_job: int, existing: Iterable[Span]) -> list[Span]:
    """Blocks that cover boxes 0 to `count`: the existing ones, with the gaps cut at multiples of `per_job`.

    So neither a new `per_job` nor a larger `count` repeats any work. Writing a planned block leaves the
    plan as it was, which matters because every cluster job plans again.
    """
    blocks: list[Span] = []
    done = 0
    for span in [*sorted(existing, key=lambda span: (span.start, -span.stop)), Span(count, count)]:
        while done < min(span.start, count):
            blocks.append(Span(done, min((done // per_job + 1) * per_job, span.start, count)))
            done = blocks[-1].stop
        if done < min(span.stop, count):
            blocks.append(span)
            done = span.stop
    return blocks
