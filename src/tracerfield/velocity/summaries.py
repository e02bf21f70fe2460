"""What a posterior is shown of (batch, channels, n, n, n): 1 + delta in redshift space, and perhaps v_x in km/s."""

from math import log

import torch
from torch import Tensor, nn

from tracerfield.fields.modes import Modes, forward, modes_of
from tracerfield.learning.periodic import smoothed
from tracerfield.learning.statistics import MapStatistics
from tracerfield.velocity.galaxies import TYPICAL_VELOCITY

# Added to 1 + delta, so that an empty voxel has a logarithm.
PEDESTAL = 0.2
# Each band of k reaches this many times as far as the last.
BAND_RATIO = 1.25


def lifted(maps: Tensor) -> Tensor:
    """With galaxies that are positive everywhere."""
    return torch.cat([maps[:, :1] + PEDESTAL, maps[:, 1:]], 1)


class Compressed(nn.Module):
    """The maps, as numbers of order one."""

    def forward(self, maps: Tensor) -> Tensor:
        """Of the same shape."""
        return torch.cat([(maps[:, :1] + PEDESTAL).log(), maps[:, 1:] / TYPICAL_VELOCITY], 1)


class Spectra(nn.Module):
    """To (batch, spectra, bins): ln of each monopole; and over those, the other multipoles and the cross dipole."""

    def __init__(self, multipoles: bool) -> None:
        super().__init__()
        self.orders = (2, 4) if multipoles else ()

    def forward(self, maps: Tensor) -> Tensor:
        """Up to the Nyquist wavenumber."""
        modes, fields = modes_of(maps), forward(torch.cat([maps[:, :1], maps[:, 1:] / TYPICAL_VELOCITY], 1))
        power = modes.multipole(fields, fields).clamp(min=1e-12)
        rows = [power.log(), *(modes.multipole(fields, fields, order) / power for order in self.orders)]
        if maps.shape[1] > 1:
            rows.append(modes.multipole(fields[:, 1:], fields[:, :1], 1) / power.prod(1, keepdim=True).sqrt())
        return torch.cat(rows, 1)


class Statistics(nn.Module):
    """To (batch, features): spectra in bands of k; and for a `field`, histograms and the spectra of its logarithm."""

    def __init__(self, grid: int, multipoles: bool, field: bool) -> None:
        super().__init__()
        self.spectra, self.histograms = Spectra(multipoles), MapStatistics((1, grid, grid, grid)) if field else None

    def fit(self, maps: Tensor) -> None:
        """Set the ranges of the histograms."""
        if self.histograms:
            self.histograms.fit(maps[:, :1] + PEDESTAL)

    def forward(self, maps: Tensor) -> Tensor:
        """No symmetry that keeps the line of sight changes them."""
        bands = _bands(modes_of(maps))
        features = [self.spectra(maps) @ bands]
        if self.histograms:
            galaxies, velocity = maps[:, :1] + PEDESTAL, maps[:, 1:]
            features.append(self.spectra(torch.cat([galaxies.log(), velocity], 1)) @ bands)
            features += [self.histograms(galaxies), _elongations(galaxies)]
        return torch.cat([part.flatten(1) for part in features], 1)


def _bands(modes: Modes) -> Tensor:
    """(bins, bands): weights that average over the modes."""
    band = (torch.arange(1, modes.bins + 1, device=modes.mu.device).log() / log(BAND_RATIO)).floor()
    weights = (band[:, None] == band.unique()) * modes.counts[:, None]
    return weights / weights.sum(0)


def _elongations(galaxies: Tensor) -> Tensor:
    """How much steeper the map is along the line of sight than across it, from the voids to the peaks."""
    logarithm = galaxies.log()
    level = smoothed(logarithm, 1.0).flatten(1)
    level = (level - level.mean(1, keepdim=True)) / level.std(1, keepdim=True).clamp(min=1e-6)
    weights = torch.softmax(-((level[..., None] - level.new_tensor([-1.5, -0.5, 0.5, 1.5, 2.5])) ** 2), -1)
    steps = torch.stack([(logarithm.roll(1, a) - logarithm.roll(-1, a)).square().flatten(1) for a in (2, 3, 4)], 1)
    along, *across = (steps @ weights).clamp(min=1e-12).unbind(1)
    return (2 * along / sum(across)).log()
