"""Compile every GPU kernel for an A100, with the arguments that the package passes. It needs no GPU.

The interpreter accepts Python that the compiler does not, and one process cannot use both.
"""

import json
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.gravity.cuda import engine
from tracerfield.gravity.solver import evolve

a100 = SimpleNamespace(
    get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: GPUTarget("cuda", 80, 32)
)
triton.runtime.driver.set_active(a100)
compiled = {}


def compile_only(kernel, grid):
    def call(*arguments, **constants):
        binary = kernel.warmup(*arguments, grid=grid, **constants)
        compiled[binary.hash] = binary

    return call


triton.JITFunction.__getitem__ = compile_only
engine.DEVICE = torch.device("cpu")
box = engine.CudaEngine(16, 25.0)
evolve(box, 1, LinearSpectrum(np.array([1e-3, 1e2]), np.ones(2)), 0.3, steps=1)
box.deposit(16)
box.deposit(16, 0)
print(json.dumps({binary.name: binary.asm["ptx"].split(".target ")[1].split()[0] for binary in compiled.values()}))
