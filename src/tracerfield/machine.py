"""What the processor offers, and how a job should be started on it. This imports nothing heavy."""

import os
import re
from pathlib import Path

# Read by glibc and torch as a process starts. A value that the user has set wins.
JOB_ENVIRONMENT = {
    # glibc would hand each large tensor back to the system, and fault it in again for the next batch.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "THP_MEM_ALLOC_ENABLE": "1",
    # torch's idle threads would spin for milliseconds on the cores that our kernels and readers need.
    "GOMP_SPINCOUNT": "2000",
}


def cores() -> int:
    """Those that this process may use, which under a scheduler are fewer than the node's."""
    return os.process_cpu_count() or 1


def has_bfloat16() -> bool:
    """Whether this is an x86 processor, under Linux, that multiplies bfloat16 in hardware."""
    description = Path("/proc/cpuinfo")
    return description.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", description.read_text()))
