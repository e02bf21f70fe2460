"""Run one job: `python -m tracerfield.stages STAGE JOB_JSON OUTPUT --threads N`. The rules call this."""

import argparse
import gc
import os
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import get_type_hints

from tracerfield.errors import TracerfieldError, gpu_memory_explained
from tracerfield.storage.layout import HEARTBEAT_SECONDS, log_of


def load(module: str) -> ModuleType:
    """Import only the stage that is asked for, since most of a short job is imports."""
    # Imports make millions of objects that live to the end; collecting among them is wasted time.
    gc.disable()
    loaded = import_module(f"{__package__}.{module}")
    gc.freeze()
    gc.enable()
    return loaded


def _beat(log: Path) -> None:
    """Lets `tracerfield status` tell a quiet job from a killed one. A job that is run by hand may have no log."""
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(OSError):
            os.utime(log)


def main() -> None:
    """Run the job, and show bad input as a message without a traceback."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", help="module.function under tracerfield.stages")
    parser.add_argument("job", help="the job's settings as JSON")
    parser.add_argument("output", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    threading.Thread(target=_beat, args=[log_of(arguments.output)], daemon=True).start()
    module, function = arguments.stage.rsplit(".", 1)
    stage = getattr(load(module), function)
    job = get_type_hints(stage)["job"].model_validate_json(arguments.job)
    try:
        with gpu_memory_explained("Even one box at a time is too much: free the GPU, or use smaller boxes."):
            stage(job, arguments.output, arguments.threads)
    except (TracerfieldError, OSError) as error:
        sys.exit(f"\nError: {error}")


if __name__ == "__main__":
    main()
