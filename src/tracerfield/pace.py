"""How fast this machine is, beside the one that the estimates in `settings/costs.py` were made on."""

import time
import timeit
from statistics import geometric_mean

# The three probes' times there.
REFERENCE_SECONDS = (0.0129, 0.0039, 0.0074)


def speed_here() -> float:
    """Over 1 on a faster core. A study is about equal parts of interpreter, transforms and convolutions."""
    return geometric_mean(there / here for there, here in zip(REFERENCE_SECONDS, probe(), strict=True))


def probe() -> list[float]:
    """Seconds on one core for a piece of each."""
    import torch
    from ducc0 import fft

    torch.set_num_threads(1)
    features, weights = torch.ones(2, 16, 24, 24, 24), torch.ones(16, 16, 3, 3, 3)
    mesh = torch.ones(96, 96, 96).numpy()
    pieces = lambda: sorted(map(str, range(50_000))), lambda: fft.r2c(mesh), lambda: torch.conv3d(features, weights)
    # The thread's own time, since a study may be running beside it.
    return [min(timeit.repeat(piece, timer=time.thread_time, number=1, repeat=10)) for piece in pieces]
