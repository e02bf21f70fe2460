"""Statistics of sparse galaxy cubes: the counts of the occupied voxels, and the counts around them."""

from collections.abc import Sequence
from math import inf, pi

import torch
from torch import Tensor

from tracerfield.learning.periodic import periodic_pad, smoothed
from tracerfield.learning.statistics import MapStatistics

# The lowest count of each bin of the histogram.
COUNT_EDGES = (1, 2, 3, 4, 6, 9, 14, 22, 40)
# The radii of the two Gaussians that measure a voxel's wider environment, in voxels.
ENVIRONMENT_RADII = (1.5, 3.0)
# Environments are averaged separately around these values of log2 of the voxel's own count.
COUNT_KNOTS = (0.0, 1.0, 2.0, 4.0)
FEATURE_COUNT = 85


class CountStatistics(MapStatistics):
    """`MapStatistics` of cubes whose first tracer is galaxy counts, followed by `FEATURE_COUNT` more of that tracer."""

    def __init__(
        self, shape: Sequence[int], signed: Sequence[bool] = (), line_of_sight: bool = False, last_mode: float = inf
    ) -> None:
        super().__init__(shape, signed, line_of_sight, last_mode)
        self.count += FEATURE_COUNT

    def forward(self, maps: Tensor) -> Tensor:
        """From (batch, tracers, n, n, n) to (batch, count)."""
        counts = maps[:, 0].round()
        boxes = zip(measure_environments(counts), counts > 0, strict=True)
        features = [_summarise_voxels(environments[:, occupied].T) for environments, occupied in boxes]
        return torch.cat([super().forward(maps), torch.stack(features)], 1)


def measure_environments(counts: Tensor) -> Tensor:
    """Return (batch, 5, n, n, n) from periodic counts (batch, n, n, n).

    The channels are the galaxies in a voxel, in its 6 face neighbours, in its 20 other neighbours, and under each
    Gaussian with a peak of 1.
    """
    in_faces = torch.stack([counts.roll(shift, axis) for shift in (-1, 1) for axis in (1, 2, 3)]).sum(0)
    in_block = periodic_pad(counts[:, None])[:, 0]
    for axis in (1, 2, 3):
        side = counts.shape[axis]
        in_block = in_block.narrow(axis, 0, side) + in_block.narrow(axis, 1, side) + in_block.narrow(axis, 2, side)
    wider = [smoothed(counts, radius) * (2 * pi * radius**2) ** 1.5 for radius in ENVIRONMENT_RADII]
    return torch.stack([counts, in_faces, in_block - in_faces - counts, *wider], 1)


def _summarise_voxels(environments: Tensor) -> Tensor:
    """Return (FEATURE_COUNT,) from the environments (voxels, 5) of one box's occupied voxels."""
    if not len(environments):
        return environments.new_zeros(FEATURE_COUNT)
    own, in_faces, in_others = environments[:, :3].T
    wider = environments[:, 3:]

    histogram = torch.bucketize(own.contiguous(), own.new_tensor(COUNT_EDGES[1:]), right=True)
    shares = (histogram.bincount(minlength=len(COUNT_EDGES)) + 0.4) / len(own)
    parts = [own.new_tensor([len(own)]).log(), own.sum()[None].log(), shares.sqrt()]

    # Three moments of the enclosed counts, over the galaxies and over the voxels.
    enclosed = torch.cat([environments[:, :3].cumsum(1), wider], 1)
    for weights in (own / own.sum(), torch.full_like(own, 1 / len(own))):
        parts += [weights @ enclosed.log(), (weights @ enclosed.reciprocal()).log(), (weights @ enclosed.sqrt()).log()]

    logarithms = torch.cat([own.log()[:, None], environments[:, 1:3].log1p(), wider.log()], 1)
    covariance = logarithms.T.cov(correction=0)
    parts += [logarithms.mean(0), covariance[*torch.triu_indices(*covariance.shape)]]

    # The mean environment at each count, shrunk to the overall mean where a box has few such voxels.
    surroundings = torch.cat([logarithms[:, 1:], (in_faces == 0)[:, None], (in_faces + in_others == 0)[:, None]], 1)
    weights = _interpolate_between_knots(own.log2())
    parts.append(((weights.T @ surroundings + surroundings.mean(0)) / (weights.sum(0)[:, None] + 1)).flatten())
    return torch.cat(parts)


def _interpolate_between_knots(values: Tensor) -> Tensor:
    """Return the linear interpolation weights (values, knots) of `COUNT_KNOTS`."""
    knots = values.new_tensor(COUNT_KNOTS)
    passed = ((values[:, None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    return -passed.diff(prepend=torch.ones_like(passed[:, :1]), append=torch.zeros_like(passed[:, :1]))
