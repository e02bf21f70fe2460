"""The GPU engine: Triton kernels, and cuFFT through torch."""

from tracerfield.gravity.cuda.engine import CudaEngine

__all__ = ["CudaEngine"]
