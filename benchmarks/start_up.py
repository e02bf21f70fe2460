"""What a job pays before it begins: Python, its imports, and on the first run the kernels' compilation."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.timing import OURS, Race, Setup, Times, best, seconds

# Each stage's module, and the libraries without which it could not be written.
LIBRARIES = {"boxes": "numba, scipy.integrate, tensorstore", "painting": "torch", "posteriors": "torch, scipy.special"}
FIRST_BOX = "from benchmarks.boxes import _cpu_box; _cpu_box(8, 1)"


def start_up_races(setup: Setup) -> Iterator[Race]:
    """Each in a new process."""
    for stage, libraries in LIBRARIES.items():
        yield Race(f"Start of a job: {stage}", 0, "job", [partial(_imports, stage, libraries)])
    if not setup.quick:
        yield Race("Compiling the CPU engine", 0, "installation", [partial(_compilation, setup)])


def _python(code: str, **environment: str) -> None:
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)


def _imports(stage: str, libraries: str) -> Times:
    ours = f"from tracerfield.stages.__main__ import load; load('{stage}')"
    return {OURS: best(partial(_python, ours)), f"import {libraries}": best(partial(_python, f"import {libraries}"))}


def _compilation(setup: Setup) -> Times:
    first, second = (seconds(partial(_python, FIRST_BOX, NUMBA_CACHE_DIR=str(setup.scratch))) for _ in range(2))
    return {OURS: first - second}
