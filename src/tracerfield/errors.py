"""The exceptions that users are meant to read."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class TracerfieldError(ValueError):
    """Bad input or damaged data. The message names the cause, so commands print it without a traceback."""


class UnvalidatedError(TracerfieldError):
    """A model has not passed validation, or the data are out of distribution. Commands exit with status 3."""


def refuse(faults: Sequence[str]) -> None:
    """Raise them all at once, if there are any."""
    if faults:
        raise TracerfieldError("\n".join(faults))


@contextmanager
def gpu_memory_explained(advice: str) -> Iterator[None]:
    """Give running out of GPU memory a short message. torch is not imported for this, since most jobs do without."""
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise TracerfieldError(f"The GPU ran out of memory. {advice} ({str(error).split(' If reserved')[0]})") from None


@contextmanager
def other_ranks_stopped() -> Iterator[None]:
    """Have an error end all MPI ranks as this one exits. They would otherwise wait for it until the wall time."""
    try:
        yield
    except BaseException:
        if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.COMM_WORLD.size > 1:
            from mpi4py.run import set_abort_status

            set_abort_status(1)
        raise
