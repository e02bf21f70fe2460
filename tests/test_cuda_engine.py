"""The GPU engine: on a GPU if there is one, and otherwise through Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from c_fastpm import density_error, particle_errors
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

import triton

from tracerfield.errors import TracerfieldError
from tracerfield.gravity import noise
from tracerfield.gravity.cuda import CudaEngine, kernels, launch
from tracerfield.gravity.cuda.engine import white_noise
from tracerfield.gravity.solver import evolve

few = settings(max_examples=5)


def python(*arguments, **environment):
    """A process in which Triton compiles, and sees no GPU."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""} | environment
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def engines():
    pytest.importorskip("ducc0")
    from tracerfield.gravity import engines

    return engines


def test_particles_match_the_c_code(reference):
    position, velocity = particle_errors(CudaEngine, reference("fastpm_n32_particles"))
    assert position < 1e-3
    assert velocity < 0.5


@pytest.mark.skipif(launch.INTERPRETED, reason="takes minutes without a GPU")
def test_density_matches_the_c_code(reference):
    assert density_error(CudaEngine, reference("fastpm_n128_density")) < 1e-3


@few
@given(st.integers(0, 2**31 - 1), st.integers(2, 9))
def test_noise_is_that_of_the_cpu(seed, half):
    assert np.allclose(white_noise(seed, 2 * half).cpu(), noise.white_noise(seed, 2 * half), atol=1e-5)


@few
@given(st.integers(1, 1000), st.integers(2, 7), st.integers(2, 19))
def test_any_size_matches_the_cpu_engine(engines, linear, seed, half, grid):
    found = []
    for engine in (CudaEngine(2 * half, 60.0), engines.make_engine("cpu", 2 * half, 60.0)):
        evolve(engine, seed, linear, 0.315, steps=2)
        found.append([engine.velocities(), engine.deposit(grid), engine.deposit(grid, seed % 3)])
    for ours, expected in zip(*found, strict=True):
        assert np.abs(ours - expected).max() < 1e-4 * np.abs(expected).max()


def test_particles_on_the_faces_keep_their_mass():
    position = torch.tensor([[0.0, 8.0, 7.9999995]] * 3, device=launch.DEVICE)
    mesh = torch.zeros(8, 8, 8, device=launch.DEVICE)
    launch.launch(kernels.deposit, 3, position, None, mesh, 1.0, 8)
    assert mesh[0, 0, 0].item() == pytest.approx(3)
    assert mesh.sum().item() == pytest.approx(3)


def test_every_kernel_compiles_for_an_a100(tmp_path):
    done = python(Path(__file__).with_name("compile_kernels.py"), TRITON_CACHE_DIR=str(tmp_path))
    assert not done.returncode, done.stderr
    public = [
        name for name, value in vars(kernels).items() if isinstance(value, triton.KernelInterface) and name[0] != "_"
    ]
    assert json.loads(done.stdout) == dict.fromkeys(public, "sm_80")


def test_the_self_check_passes_the_engine_and_refuses_a_slightly_wrong_one(engines):
    class Weak(CudaEngine):
        def kick_and_drift(self, step):
            super().kick_and_drift(step._replace(kick=0.995 * step.kick))

    assert isinstance(engines.make_engine("cuda", 8, 25.0), CudaEngine)
    with pytest.raises(TracerfieldError, match="Weak failed its self-check"):
        engines.check_against_cpu(Weak)


def test_the_api_gives_the_same_maps_with_either_engine(engines, linear):
    api = pytest.importorskip("tracerfield.api")
    settings = {"particles": 8, "box": 40, "seed": 3, "omega_m": 0.3, "spectrum": linear, "velocities": True}
    for ours, expected in zip(*(api.simulate(**settings, engine=name) for name in ("cuda", "cpu")), strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, np.float32)
        assert np.abs(ours - expected).max() < 1e-3 * expected.std()


def test_without_a_gpu_the_engine_is_refused_and_not_replaced(engines):
    done = python("-c", "from tracerfield.gravity.engines import *; make_engine('cuda', 8, 25.0)")
    assert "needs an NVIDIA GPU" in done.stderr.splitlines()[-1]


def test_a_mesh_too_large_to_index_is_refused():
    with pytest.raises(TracerfieldError, match="at most 640"):
        CudaEngine(642, 100.0)


def test_the_gpu_code_imports_without_the_rest_of_the_stack():
    modules = "tracerfield.gravity.cuda, tracerfield.learning.unet, tracerfield.learning.encoder"
    modules += ", tracerfield.survey.observing"
    absent = ["classy", "dask", "ducc0", "pandas", "pydantic", "sbi", "snakemake", "tensorstore", "yaml", "zarr"]
    done = python("-c", f"import sys; sys.modules.update(dict.fromkeys({absent})); import {modules}")
    assert not done.returncode, done.stderr
