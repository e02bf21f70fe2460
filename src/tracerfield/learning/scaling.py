"""From physical fields to numbers of order one, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tracerfield.errors import TracerfieldError

# In dex. Anything less is rounding.
LEAST_DEVIATION = 1e-9
# Added to the variance along each direction, in units of that of one summary.
WHITENING_FLOOR = 1.0
MOST_DEVIATIONS = 10
ROWS_AT_ONCE = 4096
# An observation is unfamiliar beyond the training rows' range of a summary, by this share of that range.
UNFAMILIAR = 0.25


class LogScaler(nn.Module):
    """(log10 max(x, floor) - mean) / deviation, with statistics that broadcast over one row."""

    floor: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...] = (), floor: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("floor", torch.tensor(floor))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))

    def fit(self, rows: Any) -> None:
        """Take the statistics of a dask array of training rows, chunked by row, in one pass.

        They pool the first axis and each axis along which the scaler has length one.
        """
        axes = self._pooled(rows.ndim)

        def moments(chunk: np.ndarray) -> np.ndarray:
            logs = self.compress(torch.tensor(chunk).float())
            return torch.stack(torch.var_mean(logs, axes, correction=0)).view(1, 2, -1).double().numpy()

        flat = {"chunks": (1, 2, self.mean.numel()), "drop_axis": range(1, rows.ndim), "new_axis": [1, 2]}
        variances, means = rows.map_blocks(moments, meta=np.empty((0, 0, 0)), **flat).compute().swapaxes(0, 1)
        mean = np.average(means, 0, rows.chunks[0])
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, 0, rows.chunks[0]))
        if not (varies := deviation > LEAST_DEVIATION).any():
            raise TracerfieldError("The input is the same everywhere in the training set, so it cannot be scaled.")
        # A bin that a survey has removed is ignored.
        for buffer, values in ((self.mean, mean), (self.deviation, np.where(varies, deviation, np.inf))):
            buffer.copy_(torch.tensor(values).reshape(buffer.shape))

    def compress(self, values: Tensor) -> Tensor:
        """A new tensor of their logarithms."""
        return values.clamp(min=self.floor).log10_()

    def forward(self, field: Tensor) -> Tensor:
        """Scale a physical field."""
        return self.compress(field).sub_(self.mean).div_(self.deviation)

    def invert(self, scaled: Tensor) -> Tensor:
        """The physical field, no lower than the floor."""
        return torch.exp((scaled * self.deviation + self.mean) * np.log(10)).clamp(min=self.floor)

    def _pooled(self, dimensions: int) -> tuple[int, ...]:
        shape = (1,) * (dimensions - self.mean.ndim) + tuple(self.mean.shape)
        return tuple(axis for axis, length in enumerate(shape) if length == 1)


class SignedScaler(LogScaler):
    """For values that can be negative. It is the logarithm above a tenth of their mean size, and linear at 0."""

    size: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("size", torch.ones(shape))

    def fit(self, rows: Any) -> None:
        """As `LogScaler.fit`, with a pass before it for the sizes."""
        sizes = abs(rows).mean(axis=self._pooled(rows.ndim), dtype=float).compute() / 10
        self.size.copy_(torch.tensor(sizes).reshape(self.size.shape).clamp(min=1e-30))
        super().fit(rows)

    def compress(self, values: Tensor) -> Tensor:
        """asinh(x / size)."""
        return torch.asinh(values / self.size)


class Standardiser(nn.Module):
    """Gives each value of a row a mean of 0 and a deviation of 1."""

    moments: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("moments", torch.ones(2, *shape))

    def fit(self, rows: Tensor) -> None:
        """To the training rows."""
        self.moments.copy_(torch.stack([rows.mean(0), rows.std(0).clamp(min=LEAST_DEVIATION)]))

    def forward(self, rows: Tensor) -> Tensor:
        """Scale a batch."""
        return (rows - self.moments[0]) / self.moments[1]


class Whitener(nn.Module):
    """For vectors of summaries: each is compressed and standardised, and what many have in common is damped.

    Undamped, the few directions along which all summaries move together would drown the rest. Whitened in full, pure
    noise would be as loud as any signal.
    """

    size: Tensor
    mean: Tensor
    matrix: Tensor
    ends: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        shapes = {"size": [features], "mean": [features], "matrix": [features] * 2, "ends": [2, features]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def fit(self, rows: Tensor) -> None:
        """To the training rows (rows, features). A summary that never varies there is ignored."""
        lowest, small = rows.amin(0), rows.kthvalue(1 + len(rows) // 100, 0).values
        # asinh(x / size) is then the logarithm of a positive summary, and nearly linear for any other.
        self.size.copy_(torch.where(lowest > 0, small / 10, rows.abs().mean(0) - lowest).clamp(min=1e-37))
        values = self._compress(rows)
        self.ends.copy_(torch.stack(values.aminmax(dim=0)))
        self.mean.copy_(values.mean(0))
        values -= self.mean
        covariance = sum((part.double().T @ part.double() for part in values.split(ROWS_AT_ONCE)), torch.zeros(()))
        # A summary that is nearly always the same has a deviation far below its rare steps.
        span = self.ends[1] - self.ends[0]
        scale = torch.where(span > 0, 1 / (covariance.diagonal() / len(rows)).sqrt().maximum(span / MOST_DEVIATIONS), 0)
        if not scale.any():
            raise TracerfieldError("Every summary is the same all over the training set, so nothing can be learnt.")
        variances, directions = torch.linalg.eigh(scale[:, None] * covariance / len(rows) * scale)
        self.matrix.copy_(scale[:, None] * directions * (variances + WHITENING_FLOOR).rsqrt())

    def forward(self, rows: Tensor) -> Tensor:
        """Whiten (rows, features). No value counts for more than one that is a whole range beyond the training's."""
        low, high = self.ends
        return (self._compress(rows).clamp(2 * low - high, 2 * high - low) - self.mean) @ self.matrix

    def recentre(self, rows: Tensor) -> None:
        """Remove the mean offset of other rows (rows, features), shrunk by the share of it that noise explains."""
        whitened = self(rows)
        noise = whitened.var(0).sum() / len(rows)
        shrinkage = (1 - noise / whitened.mean(0).square().sum().clamp(min=1e-12)).clamp(min=0)
        low, high = self.ends
        offset = shrinkage * (self._compress(rows).clamp(2 * low - high, 2 * high - low).mean(0) - self.mean)
        self.mean += offset
        self.ends += offset

    def excess(self, rows: Tensor) -> Tensor:
        """How far each value lies outside the training rows' range, in units of that range."""
        values, (low, high) = self._compress(rows), self.ends
        return torch.where(high > low, torch.maximum(low - values, values - high) / (high - low), 0)

    def _compress(self, rows: Tensor) -> Tensor:
        return torch.asinh((rows / self.size).clamp(-1e30, 1e30))


class LeadingWhitener(nn.Module):
    """Whitens the first `features` values of each row. The others are whitened already."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.whitener = Whitener(features)

    def forward(self, rows: Tensor) -> Tensor:
        """Apply to (rows, features + others)."""
        return torch.cat([self.whitener(rows[:, : self.features]), rows[:, self.features :]], 1)
