"""Engines by name."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.errors import TracerfieldError
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.solver import Engine, evolve, maps
from tracerfield.parameters import EngineName

CHECK_PARTICLES, CHECK_BOX = 16, 25.0
# The rms difference of a map over its rms: the limit that both engines meet against the C FastPM.
CHECK_TOLERANCE = 1e-3


def make_engine(name: EngineName, particles: int, box: float, threads: int = 1) -> Engine:
    """An engine for `particles`^3 particles in `box` Mpc/h. It is never replaced by another that happens to work."""
    if name == "cpu":
        return CpuEngine(particles, box, threads)
    if name == "fastpm":
        try:
            from tracerfield.gravity.distributed import FastpmEngine
        except (ImportError, RuntimeError) as error:  # the latter is mpi4py's, when it finds no MPI library
            raise TracerfieldError(
                f"The fastpm engine needs MPI, pmesh and the fastpm package ({str(error).splitlines()[0]}). "
                "docs/commands.md says how to install them; the cpu engine needs none."
            ) from None
        return FastpmEngine(particles, box)
    import torch

    if not (find_spec("triton") and (torch.cuda.is_available() or import_module("triton").knobs.runtime.interpret)):
        raise TracerfieldError(
            "The cuda engine needs an NVIDIA GPU and a CUDA build of torch, with its Triton. "
            f"Here, torch {torch.__version__} finds {torch.cuda.device_count()} GPUs. Use the cpu engine."
        )
    from tracerfield.gravity.cuda import CudaEngine

    check_against_cpu(CudaEngine)
    return CudaEngine(particles, box)


@cache
def check_against_cpu(kind: type) -> None:
    """Refuse a kind of engine whose maps of a small, nonlinear box differ from the CPU's. Once for each process."""
    k = np.geomspace(1e-3, 1e2, 50)
    spectrum = LinearSpectrum(k, k / (1 + (k / 0.03) ** 2) ** 1.5).normalised(0.8)
    found = []
    for engine in (kind(CHECK_PARTICLES, CHECK_BOX), CpuEngine(CHECK_PARTICLES, CHECK_BOX)):
        evolve(engine, 1, spectrum, 0.3, steps=3)
        density, velocity = maps(engine, CHECK_PARTICLES // 2, range(3))
        found.append([density, *velocity])
    for name, ours, expected in zip(("density", "v_x", "v_y", "v_z"), *found, strict=True):
        if not (error := np.sqrt(np.mean((ours - expected) ** 2)) / expected.std()) <= CHECK_TOLERANCE:
            raise TracerfieldError(
                f"{kind.__name__} failed its self-check: {name} differs from the CPU engine's by {error:.2g} of its "
                f"rms, and the limit is {CHECK_TOLERANCE:g}. Use the cpu engine, and report this with your GPU "
                "and the versions of torch and Triton."
            )
