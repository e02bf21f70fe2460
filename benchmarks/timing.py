"""Races, each of whose entries runs in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tracerfield.machine import JOB_ENVIRONMENT

OURS = "ours"
Times = dict[str, float]


class Setup(NamedTuple):
    """What the command was asked for."""

    threads: int
    device: str
    scratch: Path
    fastpm: Path | None
    quick: bool

    def sizes(self, *sizes: int) -> Sequence[int]:
        """A quick run keeps the smallest."""
        return sizes[:1] if self.quick else sizes


class Race(NamedTuple):
    """Each entry returns seconds by contestant. Ours comes first, and peers run with their default environment."""

    stage: str
    size: int
    unit: str
    entries: Sequence[Callable[[], Times]]


def seconds(work: Callable[[], object]) -> float:
    """Work on a GPU must end by waiting for it."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work: Callable[[], object], patience: float = 6.0) -> float:
    """The shortest of the runs, after a first, that begin within `patience` seconds; at most twenty."""
    work()
    times = [seconds(work)]
    while sum(times) < patience and len(times) < 20:
        times.append(seconds(work))
    return min(times)


def command(folder: Path, *arguments: str) -> None:
    """Run `tracerfield` as a user does, without the allocator settings of a study's jobs."""
    launch = [sys.executable, "-c", "from tracerfield.cli import main; main()", *arguments]
    plain = {name: value for name, value in os.environ.items() if name not in JOB_ENVIRONMENT}
    subprocess.run(launch, cwd=folder, env=plain, check=True, capture_output=True)


def describe_model(folder: Path, kind: str) -> None:
    """What `export` writes beside a model's files, for one that no study has tested."""
    from tracerfield.storage.files import write_json
    from tracerfield.storage.tensors import made_by

    parts = {path.stem: {"digest": made_by(path)} for path in folder.glob("*.safetensors")}
    write_json(
        folder / "model.json",
        kind=kind,
        tested={"validation": "untested", "validation_reason": "it is only timed"},
        parts=parts,
    )


def run(race: Race, threads: int) -> tuple[Times, list[str]]:
    """The times, and the packages for want of which an entry did not run."""
    times: Times = {}
    missing = []
    for index, entry in enumerate(race.entries):
        environment = (JOB_ENVIRONMENT if index == 0 else {}) | {"OMP_NUM_THREADS": str(threads), "TQDM_DISABLE": "1"}
        with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                times |= process.submit(entry).result()
            except ModuleNotFoundError as error:
                missing.append(str(error.name))
    return times, missing
