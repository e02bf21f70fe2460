"""Gaussian smoothing of periodic cubes."""

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

KERNEL = {"mode": "wrap", "truncate": 8.0}


def smooth(cube: np.ndarray, box: float, radius: float) -> np.ndarray:
    """Convolve with exp(-r^2 / 2 radius^2), sampled on the grid and scaled to sum to 1, as Pylians does.

    For a radius below a voxel this passes more power than exp(-k^2 radius^2 / 2), and unlike that
    form it keeps a non-negative field non-negative. `box` and `radius` share a unit.
    """
    return gaussian_filter(cube, radius * len(cube) / box, **KERNEL)


def smoothing_matrix(size: int, voxels: float) -> np.ndarray:
    """What `smooth` does along one axis of this size, for a radius in voxels."""
    return gaussian_filter1d(np.eye(size), voxels, **KERNEL) if voxels else np.eye(size)
