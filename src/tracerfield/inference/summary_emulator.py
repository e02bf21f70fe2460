"""Emulated summaries for what the map emulator cannot paint: a Gaussian process that is fitted to the target boxes."""

import numpy as np
from scipy.spatial.distance import cdist

# For the six parameters, each scaled to [-1, 1] over its CAMELS range. Galaxies depend little on the AGN parameters.
LENGTH_SCALES = np.array([1.5, 3.0, 1.5, 6.0, 2.0, 6.0])
NOISE_VARIANCE = 0.03
# The prior deviation of the slope on each whitened statistic of the box's map.
MAP_SLOPE = 0.03
# The scatter is estimated on this fraction of the length scales.
SCATTER_SCALE = 0.25
ROWS_PER_BATCH = 4096


def emulate_summaries(
    summaries: np.ndarray,
    parameters: np.ndarray,
    map_statistics: np.ndarray,
    new_parameters: np.ndarray,
    new_map_statistics: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw whitened summaries (new boxes, summaries), given each new box's scaled parameters and map statistics.

    The first three arrays have a row for each target box. The mean is smooth in the parameters and linear in the map
    statistics. The scatter is Gaussian, with the covariance of the leave-one-out residuals of nearby target boxes.
    """

    def compute_kernel(points: np.ndarray, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squared_distances = cdist(points / LENGTH_SCALES, parameters / LENGTH_SCALES, "sqeuclidean")
        return np.exp(-squared_distances / 2) + MAP_SLOPE**2 * statistics @ map_statistics.T, squared_distances

    precision = np.linalg.inv(compute_kernel(parameters, map_statistics)[0] + NOISE_VARIANCE * np.eye(len(parameters)))
    coefficients = precision @ summaries
    residuals = coefficients / precision.diagonal()[:, None]
    draws = []
    for start in range(0, len(new_parameters), ROWS_PER_BATCH):
        rows = slice(start, start + ROWS_PER_BATCH)
        kernel, squared_distances = compute_kernel(new_parameters[rows], new_map_statistics[rows])
        weights = np.exp(-squared_distances / (2 * SCATTER_SCALE**2))
        amplitudes = np.sqrt(weights / weights.sum(axis=1, keepdims=True))
        draws.append(kernel @ coefficients + (amplitudes * rng.standard_normal(weights.shape)) @ residuals)
    return np.concatenate(draws).astype(np.float32)
