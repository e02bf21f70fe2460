"""Launching Triton kernels on a GPU or, with TRITON_INTERPRET=1 in the environment, on CPU tensors."""

from typing import Any

import torch
import triton

INTERPRETED: bool = triton.knobs.runtime.interpret
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
# The interpreter pays by the operation, whatever its width.
INTERPRETED_BLOCK = 2**14


def launch(kernel: Any, count: int, *arguments: Any, block: int = 256) -> None:
    """Call `kernel(*arguments, count, BLOCK=...)` for each block of `count` items."""
    if INTERPRETED:
        block = min(INTERPRETED_BLOCK, triton.next_power_of_2(count))
    kernel[(triton.cdiv(count, block),)](*arguments, count, BLOCK=block)
