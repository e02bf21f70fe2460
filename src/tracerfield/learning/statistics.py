"""Fixed statistics of periodic 2-D or 3-D maps. No shift of a box changes them, nor any symmetry of its survey."""

from collections.abc import Sequence
from itertools import combinations
from math import inf, log

import torch
from torch import Tensor, nn

from tracerfield.learning.periodic import smoothed

# In voxels.
RADII = (0.8, 2.0)
# Voxels are counted in fine bins, each of which is then shared between the two nearest of a few knots.
FINE_BINS, KNOTS = 96, (24, 12, 12)
# Each band of k reaches this many times as far as the last.
BAND_RATIO = 1.45
# Of a signed map's typical value. Less is what rounding leaves of a mode that was removed.
ROUNDING = 1e-4


class MapStatistics(nn.Module):
    """For each tracer: its mean, and histograms of its logarithm and of its smoothed fourth root. Then the spectra.

    A `signed` tracer may be negative or lack a mean. It has histograms of its asinh, and is not divided by its mean.
    Richer statistics learn the emulator's own texture, and do worse on the targets (docs/measurements.md).
    """

    ranges: Tensor  # of each histogram: (2, 1 + radii, tracers)
    sizes: Tensor  # the typical value in each histogram of a signed tracer: (1 + radii, tracers)
    bands: Tensor

    def __init__(
        self, shape: Sequence[int], signed: Sequence[bool] = (), line_of_sight: bool = False, last_mode: float = inf
    ) -> None:
        """For maps (tracers, n, n[, n]), with spectra up to `last_mode` times the fundamental wavenumber.

        With a `line_of_sight`, their bands tell k along axis 0 from k across it.
        """
        super().__init__()
        tracers, *sides = shape
        self.signed = tuple(signed) or (False,) * tracers
        self.register_buffer("ranges", torch.ones(2, len(KNOTS), tracers))
        self.register_buffer("sizes", torch.ones(len(KNOTS), tracers), persistent=any(signed))
        self.register_buffer("bands", _bands(sides, line_of_sight, last_mode), persistent=False)
        self.count = tracers * (1 + sum(KNOTS)) + tracers * (tracers + 1) // 2 * len(self.bands)

    def fit(self, maps: Tensor) -> None:
        """Span the range of the median map among these. Values beyond it fall in the end bins."""
        for tracer, signed in enumerate(self.signed):
            if signed:
                sizes = [field.abs().median() for field in _smoothings(maps[:, tracer])]
                self.sizes[:, tracer] = torch.stack(sizes).clamp(min=1e-12)
            ends = [torch.stack(field.flatten(1).aminmax(dim=1)) for field in self._fields(maps, tracer)]
            self.ranges[..., tracer] = torch.stack(ends, 1).median(2).values

    def forward(self, maps: Tensor) -> Tensor:
        """From (batch, tracers, n, n[, n]) to (batch, count)."""
        return torch.cat(
            [part.flatten(1) for part in (self.means(maps), *self.histograms(maps), self.spectra(maps))], 1
        )

    def means(self, maps: Tensor) -> Tensor:
        """(batch, tracers)."""
        means = maps.flatten(2).mean(2)
        return means * (means.abs() > ROUNDING * self.sizes[0] * means.new_tensor(self.signed))

    def histograms(self, maps: Tensor) -> list[Tensor]:
        """(batch, tracers, knots) for each smoothing."""
        found = [
            map(_histogram, self._fields(maps, tracer), *self.ranges[..., tracer], KNOTS, strict=True)
            for tracer in range(len(self.signed))
        ]
        return [torch.stack(tracers, 1) for tracers in zip(*found, strict=True)]

    def spectra(self, maps: Tensor) -> Tensor:
        """(batch, spectra, bands): each overdensity's P / volume, then each pair's correlation coefficient."""
        modes, voxels = torch.view_as_real(torch.fft.rfftn(maps, dim=list(range(2, maps.ndim)))), maps[0, 0].numel()
        tracers, least = [], []
        for tracer, signed, size in zip(modes.flatten(2).unbind(1), self.signed, self.sizes[0], strict=True):
            tracers.append(tracer / (voxels * size if signed else tracer[:, :1]))
            least.append(ROUNDING**2 / voxels if signed else 1e-18)

        def power(a: Tensor, b: Tensor) -> Tensor:
            product = a * b
            return (product[:, 0::2] + product[:, 1::2]) @ self.bands.T

        autos = [power(tracer, tracer).clamp(min=floor) for tracer, floor in zip(tracers, least, strict=True)]
        scales = [auto.rsqrt() * (auto > floor) for auto, floor in zip(autos, least, strict=True)]
        pairs = combinations(range(len(tracers)), 2)
        return torch.stack(autos + [power(tracers[a], tracers[b]) * scales[a] * scales[b] for a, b in pairs], 1)

    def _fields(self, maps: Tensor, tracer: int) -> list[Tensor]:
        own = maps[:, tracer]
        if self.signed[tracer]:
            return [_asinh(field / size) for field, size in zip(_smoothings(own), self.sizes[:, tracer], strict=True)]
        return [own.log(), *(field.log_() for field in _smoothings(own.sqrt().sqrt_())[1:])]


def _smoothings(maps: Tensor) -> list[Tensor]:
    return [maps, *(smoothed(maps, radius, maps.ndim - 1) for radius in RADII)]


def _asinh(values: Tensor) -> Tensor:
    """torch's own is not vectorised on a CPU."""
    return (values * values).add_(1).sqrt_().add_(values.abs()).log_().mul_(values.sign())


def _histogram(field: Tensor, low: Tensor, high: Tensor, knots: int) -> Tensor:
    """(batch, knots) of -sqrt(count), whose noise is even. The sign keeps `Whitener` from a logarithm."""
    scale = FINE_BINS / (high - low).clamp(min=1e-6)
    bins = field.flatten(1).sub_(low).mul_(scale).clamp_(0, FINE_BINS - 1).to(torch.uint8)
    counts = torch.stack([each.bincount(minlength=FINE_BINS) for each in bins]).float()
    places = (torch.arange(FINE_BINS, device=field.device) + 0.5) * (knots - 1) / FINE_BINS
    shares = (1 - (places[:, None] - torch.arange(knots, device=field.device)).abs()).relu()
    return -(counts @ shares + 1).sqrt()


def _bands(sides: Sequence[int], line_of_sight: bool, last_mode: float) -> Tensor:
    """(bands, modes of a real transform): weights that average over each shell, or over each ring about axis 0."""
    whole = [torch.fft.fftfreq(side, 1 / side).round() for side in sides[:-1]]
    k = torch.stack(torch.meshgrid(*whole, torch.arange(sides[-1] // 2 + 1.0), indexing="ij")).flatten(1)
    # Outside these planes, a stored mode stands for its conjugate too.
    weight = torch.where((k[-1] == 0) | (2 * k[-1] == sides[-1]), 1.0, 2.0)
    length, most = k.square().sum(0).sqrt(), max(sides)
    if line_of_sight:
        along, across = k[0].abs().clamp(min=0.5), k[1:].square().sum(0).sqrt().clamp(min=1)
        along, across = (each.clamp(max=most / 2 - 1).frexp().exponent for each in (along, across))
        band = along * most + across
    else:
        band = (length.clamp(1.5, 0.6 * most).log() / log(BAND_RATIO)).floor()
    used = (length > 0) & (length <= max(1, last_mode))
    weights = (band == band[used].unique()[:, None]) * (weight * used)
    return weights.div_(weights.sum(1, keepdim=True))
