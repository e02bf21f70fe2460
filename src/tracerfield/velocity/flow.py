"""Conditional flow matching for p(v | galaxies, v_lin, parameters).

The path from noise n to a target u is y = cos(a) n + sin(a) u, for a from 0 to pi / 2. That is (1 - t) n + t u, scaled
to a constant variance. Where u is itself white noise, the flow stands still, and so few steps solve it.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import log, pi
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tracerfield.fields.modes import Modes, backward, forward, modes_of
from tracerfield.learning.network import Trainable
from tracerfield.learning.unet import ResidualBlock, UNet, embedder, start_at_zero
from tracerfield.parameters import HUBBLE_VELOCITY, INFERRED, f_sigma_8
from tracerfield.velocity.linear import Filter, LinearTheory

# Two of the galaxies, and v_lin.
INPUTS = 5
# The errors of the mean are weighed by this power of k, which makes each bin of r(k) count about equally.
ERROR_SLOPE = 1.5
KNOTS = 10
HEAD_WIDTH = 8


class Path(NamedTuple):
    """What is known of some boxes before any noise is drawn."""

    speed: Callable[[Tensor, Tensor], Tensor]  # dy / da, given y (batch, 3, n, n, n) and a (batch,)
    to_velocity: Callable[[Tensor], Tensor]  # from the path's end to km/s
    # From km/s to the path's end; and each box's loss for that mapping, if it is learnt.
    to_target: Callable[[Tensor], tuple[Tensor, Tensor | float]]
    weight: Tensor | float = 1.0  # of each value in the loss. It must not depend on the true velocities.


class VelocityFlow(Trainable):
    """Galaxies are redshift-space 1 + delta (batch, n, n, n), and parameters are Omega_m, sigma_8 and b.

    Velocities are (batch, 3, n, n, n) in km/s, in real space.
    """

    once = 0  # network evaluations for a sample, beside those of the solver

    def __init__(self, theory: LinearTheory, linear: Filter) -> None:
        super().__init__()
        self.theory, self.linear = theory, linear

    def path(self, galaxies: Tensor, parameters: Tensor) -> Path:
        """For a batch."""
        raise NotImplementedError

    def loss(self, galaxies: Tensor, parameters: Tensor, velocity: Tensor, seeds: Tensor) -> Tensor:
        """The seeds give each box its noise and its place on the path."""
        path, noise = self.path(galaxies, parameters), white_noise(seeds.long().tolist(), velocity)
        target, mapping_loss = path.to_target(velocity)
        # Multiples of the golden ratio are evenly spread.
        angle = (pi / 2 * (seeds.double() * (5**0.5 - 1) / 2 % 1)).float()
        cos, sin = (turn(angle)[:, None, None, None, None] for turn in (torch.cos, torch.sin))
        error = path.speed(cos * noise + sin * target, angle) - (cos * target - sin * noise)
        return ((path.weight * error.square()).flatten(1).mean(1) + mapping_loss).mean()

    @torch.no_grad()
    def sample(self, galaxies: Tensor, parameters: Tensor, noises: Sequence[Tensor], steps: int) -> list[Tensor]:
        """One draw of the batch for each noise (batch, 3, n, n, n), by the midpoint rule."""
        path, width, drawn = self.eval().path(galaxies, parameters), pi / 2 / steps, []
        for y in noises:
            for step in range(steps):
                angle = y.new_full((len(y),), step * width)
                y = y + width * path.speed(y + width / 2 * path.speed(y, angle), angle + width / 2)
            drawn.append(path.to_velocity(y))
        return drawn

    def evaluations(self, steps: int) -> int:
        """How often a network runs for one sample."""
        return self.once + 2 * steps

    def _read(self, galaxies: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The network's inputs, its label, and a unit of velocity that is near the rms of one component."""
        omega_m, sigma_8, bias = parameters.T[..., None, None, None, None]
        unit = HUBBLE_VELOCITY * 7.5 * f_sigma_8(omega_m, sigma_8)
        inputs = [
            _clipped(galaxies, parameters)[:, None] / (bias * sigma_8),
            torch.asinh(3 * galaxies[:, None]) - 1.5,
            self.theory(galaxies, parameters, self.linear) / unit,
        ]
        label = (parameters - parameters.new_tensor([0.3, 0.8, 2])) / parameters.new_tensor([0.2, 0.2, 1])
        return torch.cat(inputs, 1).contiguous(memory_format=torch.channels_last_3d), label, unit


class PlainFlow(VelocityFlow):
    """The talk's: a U-Net runs at every step, and the path ends at the velocity itself."""

    def __init__(self, theory: LinearTheory, linear: Filter, width: int) -> None:
        super().__init__(theory, linear)
        self.unet = UNet(INPUTS + 3, 3, len(INFERRED) + 2, width)

    def path(self, galaxies: Tensor, parameters: Tensor) -> Path:
        """For a batch."""
        inputs, label, unit = self._read(galaxies, parameters)
        return Path(
            lambda y, angle: self.unet(torch.cat([inputs, y], 1), _timed(label, angle)),
            lambda y: unit * y,
            lambda velocity: (velocity / unit, 0.0),
        )


class GuidedFlow(VelocityFlow):
    """The U-Net runs once, for the mean and for each voxel's spread. A small head then moves the noise.

    v = mean + filter(spread x u), with a learnt filter. That leaves u nearly white, and the flow has to
    find only what is not Gaussian.
    """

    once = 1

    def __init__(self, theory: LinearTheory, linear: Filter, width: int) -> None:
        super().__init__(theory, linear)
        self.unet = UNet(INPUTS, None, len(INFERRED), width, local=True)
        # A convergence, a local velocity, and ln of the spreads.
        self.guide = start_at_zero(nn.Linear(width, 1 + 3 + 3))
        self.filter = start_at_zero(nn.Linear(len(INFERRED), 3 * 2 * KNOTS))
        self.embed = embedder(len(INFERRED) + 2)
        self.from_features = nn.Linear(width, HEAD_WIDTH - 3)
        self.head = ResidualBlock(HEAD_WIDTH, HEAD_WIDTH, 0).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.speed = start_at_zero(nn.Linear(HEAD_WIDTH, 3))

    def path(self, galaxies: Tensor, parameters: Tensor) -> Path:
        """For a batch."""
        inputs, label, unit = self._read(galaxies, parameters)
        # Linear theory overshoots most at the highest peaks, so the mean starts from a map without them.
        linear = self.theory(1 + _clipped(galaxies, parameters), parameters, self.linear)
        modes, features = modes_of(galaxies), self.unet(inputs, label).movedim(1, -1)
        convergence, local, log_spread = self.guide(features).movedim(-1, 1).split([1, 3, 3], 1)
        # Gravity reaches further than any convolution.
        mean = linear + unit / 4 * (local + modes.potential_flow(forward(convergence[:, 0])))
        colour = _Colour(modes, 3 * self.filter(label).unflatten(1, (3, -1)))
        # The head's noisy gradient stays out of the U-Net.
        context, log_spread = self.from_features(features.detach()), 3 * torch.tanh(log_spread / 3)

        def speed(y: Tensor, angle: Tensor) -> Tensor:
            joined = torch.cat([y.movedim(1, -1), context], -1).movedim(-1, 1)
            return self.speed(self.head(joined, self.embed(_timed(label, angle))).movedim(1, -1)).movedim(-1, 1)

        def to_target(velocity: Tensor) -> tuple[Tensor, Tensor]:
            error = forward((velocity - mean) / unit)
            weight = modes.weight * modes.length.clamp(0.5, pi) ** ERROR_SLOPE
            # A likelihood alone would neglect the mean in dense regions, which make most of the power.
            squared = (torch.view_as_real(error).square().sum((1, -1)) * weight).flatten(1).sum(1) / weight.sum()
            white = backward(colour.remove(error.detach()))
            target = white.detach() * torch.exp(-log_spread)
            # Filter and spread each have a likelihood of their own. Under a joint one, samples get too much power.
            surprise = ((white.square() + target.square()) / 2 + log_spread).flatten(1).mean(1) + colour.log_determinant
            return target.detach(), squared.log() + surprise

        def to_velocity(y: Tensor) -> Tensor:
            return mean + unit * backward(colour.add(forward(y * log_spread.exp())))

        variance = torch.exp(2 * log_spread.detach())
        return Path(speed, to_velocity, to_target, variance / variance.mean((1, 2, 3, 4), keepdim=True))


class _Colour:
    """A filter for vector fields: a gain, a stretch along k, and one along the line of sight; all vary with k."""

    def __init__(self, modes: Modes, coefficients: Tensor) -> None:
        basis, self._along_k = _basis(modes)
        gain, stretch, sight = torch.tensordot(coefficients, basis, 1).unbind(1)
        gain = gain - modes.length.clamp(min=2 * pi / modes.grid).log() - 1.5
        self._stretch = stretch * self._along_k.square().sum(0)
        self._gains = torch.stack([gain + sight, gain, gain], 1)
        # For each value of the field.
        self.log_determinant = (modes.weight * (gain + (self._stretch + sight) / 3)).flatten(1).sum(1) / modes.grid**3

    def add(self, vectors: Tensor) -> Tensor:
        return self._gains.exp() * self._stretched(vectors, self._stretch)

    def remove(self, vectors: Tensor) -> Tensor:
        return self._stretched(vectors * torch.exp(-self._gains), -self._stretch)

    def _stretched(self, vectors: Tensor, log_factor: Tensor) -> Tensor:
        return vectors + self._along_k * (torch.expm1(log_factor) * (self._along_k * vectors).sum(1))[:, None]


@cache
def _basis(modes: Modes) -> tuple[Tensor, Tensor]:
    """Linear interpolation between knots in ln k, and that times mu^2; and the unit vectors along k."""
    low, high = log(2 * pi / modes.grid), log(3**0.5 * pi)
    # The mean mode has the first knot to itself.
    place = (1 + (KNOTS - 2) * (modes.length.log() - low) / (high - low)).clamp(min=0)
    radial = torch.stack([(1 - (place - knot).abs()).relu() for knot in range(KNOTS)])
    return torch.cat([radial, radial * modes.mu**2]), nn.functional.normalize(modes.vector, dim=0)


def _clipped(galaxies: Tensor, parameters: Tensor) -> Tensor:
    """delta_g, growing only as its logarithm beyond three times its rms."""
    knee = 3 * parameters[:, 1:].prod(1)[:, None, None, None]
    return knee * torch.asinh((galaxies - 1) / knee)


def white_noise(seeds: Sequence[int], like: Tensor) -> Tensor:
    """(seeds, 3, n, n, n), on the grid and device of a field."""
    shape, generator = (3, *like.shape[-3:]), torch.Generator(like.device)
    return torch.stack([torch.randn(shape, generator=generator.manual_seed(s), device=like.device) for s in seeds])


def _timed(label: Tensor, angle: Tensor) -> Tensor:
    return torch.column_stack([label, torch.cos(2 * angle), torch.sin(2 * angle)])
