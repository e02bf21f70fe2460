"""The units and rates in which both studies' jobs are costed.

CPU times are core-seconds on the machine of docs/speed.md. GPU times have not been measured: they are
for an A100 that is 2.5 times slower than the H100 targets on that page.
"""

from math import ceil
from typing import NamedTuple

from tracerfield.parameters import EngineName
from tracerfield.settings.sections import Training
from tracerfield.storage.layout import ROWS_PER_SHARD, Span

GB = 10**9
# How many CPU cores one GPU is worth.
GPU_CORES = {"gravity": 120, "painting": 170, "training": 170}
# Core-seconds of the fastpm engine for each of the cpu engine's.
FASTPM_SLOWNESS = 13
# An early stop comes after about this many times the patience.
EPOCHS_PER_PATIENCE = 3
# Stored bytes over raw bytes.
COMPRESSION = 0.93
# Beside its arrays: the log, the benchmark, Snakemake's record, and the group's folder and metadata.
FILES_PER_JOB = 5


class Cost(NamedTuple):
    """One job."""

    start: float  # seconds of imports
    work: float = 0  # core-seconds on the CPU
    gpu_work: float = 0  # seconds
    memory: float = GB  # bytes on the host
    disk: float = 1e5  # bytes
    files: int = FILES_PER_JOB

    def seconds(self, threads: int) -> float:
        """The wall time."""
        return self.start + self.work / threads**0.85 + self.gpu_work


def boxes_in(block: str) -> int:
    """From its name."""
    span = Span.of(block)
    return span.stop - span.start


def on(gpu: bool, kind: str, work: float, start: float, **rest: float) -> Cost:
    """Starting CUDA, and compiling or tuning its kernels, takes some seconds more."""
    times = (start + 15, 0, work / GPU_CORES[kind]) if gpu else (start, work, 0)
    return Cost(*times)._replace(**rest)  # type: ignore[arg-type]


def stored(count: int, *row_bytes: float, small: int = 0) -> dict[str, float]:
    """Disk and files for a block with maps of these sizes, and some `small` arrays of one chunk each."""
    files = FILES_PER_JOB + len(row_bytes) * (2 + ceil(count / ROWS_PER_SHARD)) + 3 * small
    return {"disk": COMPRESSION * count * sum(row_bytes), "files": files}


def epochs(training: Training) -> int:
    """How many it is likely to run."""
    return training.max_epochs if training.anneal else min(training.max_epochs, EPOCHS_PER_PATIENCE * training.patience)


def run_work(engine: EngineName, particles: int, steps: int) -> float:
    """The core-seconds of one box."""
    return (FASTPM_SLOWNESS if engine == "fastpm" else 1) * 1.9e-7 * particles * (steps + 2)


def engine_bytes(engine: EngineName, particles: int) -> float:
    """Memory on the host."""
    return {"cpu": GB / 2 + 120 * particles, "cuda": 3 * GB, "fastpm": GB / 2 + 550 * particles}[engine]
