"""The threaded CPU engine."""

from tracerfield.gravity.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
