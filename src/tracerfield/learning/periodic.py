"""Padding, upsampling and smoothing across the faces of a periodic box, for features (batch, channels, n, n, n)."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tracerfield.fields.smoothing import smoothing_matrix


def empty_padded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Room for x and one voxel around it, with the channels last in memory."""
    return x.new_empty((len(x), *(side + 2 for side in x.shape[2:]), x.shape[1]), dtype=dtype).movedim(-1, 1)


def wrap_faces(padded: Tensor) -> Tensor:
    """Fill the outermost voxels, in place, from the opposite side of the interior."""
    for axis in (4, 3, 2):
        padded.select(axis, 0).copy_(padded.select(axis, -2))
        padded.select(axis, -1).copy_(padded.select(axis, 1))
    return padded


class _PeriodicPad(torch.autograd.Function):
    """torch's circular padding drops the channels-last layout, and its gradient copies the cube six times."""

    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        padded = empty_padded(x, x.dtype)
        padded[..., 1:-1, 1:-1, 1:-1] = x
        return wrap_faces(padded)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        gradient = gradient.clone()
        for axis in (2, 3, 4):
            gradient.select(axis, -2).add_(gradient.select(axis, 0))
            gradient.select(axis, 1).add_(gradient.select(axis, -1))
        return gradient[..., 1:-1, 1:-1, 1:-1]


def periodic_pad(x: Tensor) -> Tensor:
    """Wrap one voxel around each side of (batch, channels, n, n, n)."""
    return _PeriodicPad.apply(x)


def periodic_upsample(x: Tensor) -> Tensor:
    """Double each side by trilinear interpolation, across the box's faces too."""
    doubled = functional.interpolate(periodic_pad(x), scale_factor=2, mode="trilinear")
    # Cropped with the channels last, so that the gradient has that layout too.
    return doubled.movedim(1, -1)[:, 2:-2, 2:-2, 2:-2].movedim(-1, 1)


def smoothed(fields: Tensor, voxels: float, dimensions: int = 3, undone: bool = False) -> Tensor:
    """`fields.smoothing.smooth` over the last axes, on any device; or its inverse."""
    shape = fields.shape
    for axis in range(-1, -dimensions - 1, -1):
        matrix = fields.new_tensor(_matrix(shape[axis], voxels, undone))
        # It is symmetric. Neither product moves any data.
        fields = fields @ matrix if axis == -1 else matrix @ fields.reshape(-1, shape[axis], prod(shape[axis + 1 :]))
    return fields.view(shape)


@lru_cache(maxsize=32)
def _matrix(size: int, voxels: float, undone: bool) -> np.ndarray:
    matrix = smoothing_matrix(size, voxels)
    matrix = np.linalg.inv(matrix) if undone else matrix
    # Products with the far tails would be denormal, which is slow.
    return matrix * (np.abs(matrix) > 1e-15)
