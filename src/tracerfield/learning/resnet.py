"""The talk's residual encoders, for spectra and for periodic cubes."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, pad, silu

from tracerfield.learning.periodic import periodic_pad
from tracerfield.learning.unet import start_at_zero

# Unlike a cube's voxels, a spectrum's bins each have a meaning, so the pooling keeps this many places apart.
SPECTRUM_PLACES = 4
# Gives a channel that has died a logarithm.
LEAST_VARIANCE = 1e-4
ROWS_REMEMBERED = 64


class ResNet(nn.Module):
    """From (batch, inputs, bins) or (batch, inputs, n, n, n) to (batch, latent). Each block halves the sides.

    It has no norms: they would remove the amplitude, which is most of what there is to learn. For the same reason a
    cube is pooled after every block, into each channel's mean and the logarithm of its variance. Those differ
    little from box to box, and are learnt from many times faster once they are standardised.
    """

    def __init__(self, dimensions: int, inputs: int, channels: Sequence[int], latent: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_Block(dimensions, *pair) for pair in pairwise([inputs, *channels])))
        self.standardise = _RunningScaler(2 * sum(channels)) if dimensions == 3 else nn.Identity()
        self.last = nn.Linear(SPECTRUM_PLACES * channels[-1] if dimensions == 1 else 2 * sum(channels), latent)

    def forward(self, x: Tensor) -> Tensor:
        """Encode a batch."""
        if x.ndim == 3:
            return self.last(adaptive_avg_pool1d(self.blocks(x), SPECTRUM_PLACES).flatten(1))
        pooled = []
        for block in self.blocks:
            variance, mean = torch.var_mean(x := block(x), (2, 3, 4), correction=0)
            pooled += [mean, (variance + LEAST_VARIANCE).log() / 2]
        return self.last(self.standardise(torch.cat(pooled, 1)))


class _RunningScaler(nn.Module):
    """Standardises by the last training rows. Unlike in batch norm, no gradient crosses rows."""

    mean: Tensor
    variance: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))

    def forward(self, rows: Tensor) -> Tensor:
        if self.training:
            weight = min(0.5, len(rows) / ROWS_REMEMBERED)
            self.variance.lerp_((rows.detach() - self.mean).square().mean(0), weight)
            self.mean.lerp_(rows.detach().mean(0), weight)
        return (rows - self.mean) * (self.variance + LEAST_VARIANCE).rsqrt()


class _Block(nn.Module):
    def __init__(self, dimensions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        convolution = {1: nn.Conv1d, 3: nn.Conv3d}[dimensions]
        self.halve = convolution(inputs, outputs, 3, stride=2)
        self.first, self.second = convolution(outputs, outputs, 3), start_at_zero(convolution(outputs, outputs, 3))
        nn.init.kaiming_normal_(self.halve.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.halve(_padded(x))
        return silu(x + self.second(_padded(silu(self.first(_padded(silu(x)))))))


def _padded(x: Tensor) -> Tensor:
    return pad(x, (1, 1)) if x.ndim == 3 else periodic_pad(x)
