"""One network that draws whole galaxies, HI or both in each voxel."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import log

import torch
from torch import Tensor, nn
from torch.nn.functional import conv3d, silu

from tracerfield.emulator import mixture
from tracerfield.emulator.base import Emulator, condition
from tracerfield.emulator.mixture import Mixture
from tracerfield.learning.periodic import periodic_pad, smoothed, wrap_faces
from tracerfield.learning.scaling import LogScaler
from tracerfield.learning.unet import EMBEDDING, UNet
from tracerfield.parameters import NAMES, TRACERS

# The voxels with these remainders on division by 2 are drawn together. No two of them touch.
LATTICES = tuple(product((0, 1), repeat=3))
NEIGHBOURS = tuple(product((-1, 0, 1), repeat=3))
HI_COMPONENTS, COUNT_COMPONENTS = 4, 2
# Of a neighbour, the head sees the dark matter, and this many measures of each tracer.
MEASURES = {"galaxies": 1, "hi": 2}
# HI below this share of the maps' floor counts as none; above it, a value stands for an interval of this ratio.
LEAST_OF_FLOOR, HI_INTERVAL = 0.3, 1.05
# A halo's mass is spread over about this many voxels.
HALO_RADIUS = 0.8
# The few densest voxels make most of P(k), so the loss weighs voxels by 1 + delta, up to this.
HEAVIEST_WEIGHT = 50.0
# No draw passes the fullest training voxel by more than this: out there, the distribution is only extrapolated.
HEADROOM = 2.0
LN_10 = log(10)


class Joint(Emulator):
    """Its fields are counts and T_b in mK, with each source whole in its nearest voxel.

    The U-Net runs once. A small head then draws the voxels in eight interleaved lattices, each given its neighbours
    that are already drawn: a halo that might lie in either of two voxels is then put in one, not in both or neither.
    The loss is the likelihood of that whole sequence.
    """

    cic = False
    floors: Tensor
    largest: Tensor  # each tracer's fullest training voxel
    known: Tensor

    def __init__(
        self,
        width: int,
        density_floor: float,
        floors: Sequence[float],
        smoothing: float,
        conditions: Sequence[str] = NAMES,
        tracers: tuple[str, ...] = TRACERS,
    ) -> None:
        """`floors` are those of the galaxy and HI maps, and `smoothing` is their Gaussian's radius in voxels."""
        super().__init__()
        self.smoothing, self.conditions, hidden = smoothing, conditions, 6 * width
        self.tracers = tracers
        self.noise_fields = 2 * len(tracers)
        self.neighbour_channels = 1 + sum(MEASURES[tracer] for tracer in tracers)
        self.density_scaler = LogScaler(floor=density_floor)
        self.tracer_scaler = LogScaler(floor=LEAST_OF_FLOOR * floors[1])
        self.unet = UNet(2, None, len(conditions), width, local=True)
        self.from_neighbours = nn.Linear(len(NEIGHBOURS) * self.neighbour_channels, hidden, bias=False)
        self.from_features = nn.Linear(width, hidden, bias=False)
        self.from_parameters = nn.Linear(EMBEDDING, hidden)
        self.from_lattice = nn.Parameter(torch.zeros(len(LATTICES), hidden))
        self.middle = nn.Linear(hidden, hidden)
        if "hi" in tracers:
            self.to_hi = nn.Linear(hidden, mixture.outputs(HI_COMPONENTS))
            # The components start at different scales.
            self.to_hi.bias.data[1 + HI_COMPONENTS :][:HI_COMPONENTS] = torch.linspace(0.5, 3, HI_COMPONENTS)
        if "galaxies" in tracers:
            self.for_counts = nn.Linear(hidden, hidden // 2)
            if "hi" in tracers:
                self.from_hi = nn.Linear(2, hidden // 2, bias=False)
            self.to_counts = nn.Linear(hidden // 2, mixture.outputs(COUNT_COMPONENTS))
            self.to_counts.bias.data[0] = 3
        own_floors = [floors[TRACERS.index(tracer)] for tracer in tracers]
        self.register_buffer("floors", torch.tensor(own_floors).view(-1, 1, 1, 1))
        self.register_buffer("largest", torch.full((len(tracers),), torch.inf))
        self.register_buffer("known", _known(self.neighbour_channels), persistent=False)

    def loss(self, density: Tensor, parameters: Tensor, fields: Tensor) -> Tensor:
        """The weighted mean over the voxels of -ln P. Weights that depend on the input alone keep it a proper score."""
        hi_floor = self.tracer_scaler.floor
        targets = dict(zip(self.tracers, fields.unbind(1), strict=True))
        if "hi" in targets:
            targets["hi"] = targets["hi"] * (targets["hi"] >= hi_floor)
        scaled, features, embedding = self._read(density, parameters)
        around = _padded(torch.cat([scaled[..., None], self._describe(targets)], dim=-1))
        weight = 1 + density.clamp(max=HEAVIEST_WEIGHT)
        total = density.new_zeros(())
        for step, lattice in enumerate(LATTICES):
            values = {tracer: _on(lattice, field).flatten() for tracer, field in targets.items()}
            hidden = self._hidden(step, around, features, embedding)
            log_prob = density.new_zeros(())
            if (hi := values.get("hi")) is not None:
                log_prob = log_prob + self._hi(hidden).log_prob(hi, torch.where(hi > 0, HI_INTERVAL * hi, hi_floor))
            if (counts := values.get("galaxies")) is not None:
                log_prob = log_prob + self._counts(hidden, hi).log_prob(counts, counts + 1)
            total = total - _on(lattice, weight).flatten() @ log_prob
        return total / (len(self.tracers) * density.numel())

    def draw(self, density: Tensor, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """Counts, HI or both."""
        scaled, features, embedding = self._read(density, parameters)
        undrawn = scaled.new_zeros(*scaled.shape, self.neighbour_channels - 1)
        around = _padded(torch.cat([scaled[..., None], undrawn], dim=-1))
        fields = density.new_empty(len(self.tracers), *density.shape)
        for step, lattice in enumerate(LATTICES):
            uniform = [] if noise is None else [_on(lattice, field).flatten() for field in noise.unbind(1)]
            values = self._draw_voxels(self._hidden(step, around, features, embedding), uniform)
            views = {tracer: _on(lattice, field) for tracer, field in zip(self.tracers, fields, strict=True)}
            for tracer, view in views.items():
                view.copy_(values[tracer].view(view.shape))
            _on(lattice, around[:, 1:-1, 1:-1, 1:-1, 1:]).copy_(self._describe(views))
            wrap_faces(around.movedim(-1, 1))
        return fields.movedim(0, 1)

    def _draw_voxels(self, hidden: Tensor, uniform: Sequence[Tensor]) -> dict[str, Tensor]:
        """Draw each tracer (voxels,) from two uniform fields, HI first. Without any, return typical values."""
        values = {}
        if "hi" in self.tracers:
            if uniform:
                hi = self._hi(hidden).draw(*uniform[:2]).clamp_(max=HEADROOM * self.largest[-1])
                values["hi"] = hi * (hi >= self.tracer_scaler.floor)
            else:
                values["hi"] = self._hi(hidden).typical()
        if "galaxies" in self.tracers:
            counts = self._counts(hidden, values.get("hi"))
            if uniform:
                values["galaxies"] = counts.draw(*uniform[-2:]).clamp_(max=HEADROOM * self.largest[0]).floor_()
            else:
                values["galaxies"] = counts.typical()
        return values

    def as_maps(self, fields: Tensor) -> Tensor:
        """Smoothed, and then floored."""
        return smoothed(fields, self.smoothing).clamp(min=self.floors).contiguous()

    def _read(self, density: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The scaled density, the U-Net's features with the channels last, and the parameters' share of the head."""
        label = condition(parameters, self.conditions)
        scaled = self.density_scaler(torch.stack([density, smoothed(density, HALO_RADIUS)], dim=-1))
        features = self.unet(scaled.movedim(-1, 1), label).movedim(1, -1)
        return scaled[..., 0], features, self.from_parameters(self.unet.embed(label))

    def _measure(self, hi: Tensor) -> Tensor:
        """(..., 2): for the faint voxels and for the bright. Anything steeper than a logarithm lets draws run away."""
        return torch.stack([self.tracer_scaler(hi), hi.log1p()], dim=-1)

    def _describe(self, fields: Mapping[str, Tensor]) -> Tensor:
        measures = [self._measure(fields["hi"])] if "hi" in fields else []
        if "galaxies" in fields:
            measures.append(fields["galaxies"].log1p()[..., None])
        return torch.cat(measures, dim=-1)

    def _hidden(self, step: int, around: Tensor, features: Tensor, embedding: Tensor) -> Tensor:
        """(voxels of one lattice, hidden), from what is known when it is drawn."""
        x, y, z = LATTICES[step]
        kernel = (
            (self.from_neighbours.weight * self.known[step]).view(-1, 3, 3, 3, self.neighbour_channels).movedim(-1, 1)
        )
        windows = around[:, x : x - 1 or None, y : y - 1 or None, z : z - 1 or None].movedim(-1, 1)
        first = conv3d(windows, kernel, stride=2).movedim(1, -1).flatten(1, 3)
        first = (first + (embedding + self.from_lattice[step])[:, None]).flatten(0, 1)
        first.addmm_(_on(LATTICES[step], features).flatten(0, 3), self.from_features.weight.T)
        hidden = silu(first, inplace=True)
        return hidden + silu(self.middle(hidden), inplace=True)

    def _hi(self, hidden: Tensor) -> Mixture:
        scaler = self.tracer_scaler
        return Mixture(_by_output(self.to_hi, hidden), LN_10 * scaler.mean, LN_10 * scaler.deviation)

    def _counts(self, hidden: Tensor, hi: Tensor | None) -> Mixture:
        inputs = self.for_counts(hidden)
        if hi is not None:
            inputs = inputs + self.from_hi(self._measure(hi))
        return Mixture(_by_output(self.to_counts, silu(inputs)), 0, 1)


def _known(channels: int) -> Tensor:
    """(lattices, neighbours x channels): 1 for all the dark matter, and for the tracers of earlier lattices."""
    order = torch.tensor(
        [
            [LATTICES.index(tuple((a + b) % 2 for a, b in zip(lattice, offset, strict=True))) for offset in NEIGHBOURS]
            for lattice in LATTICES
        ]
    )
    earlier = order < torch.arange(len(LATTICES))[:, None]
    return (earlier[..., None] | (torch.arange(channels) == 0)).flatten(1).float()


def _on(lattice: tuple[int, ...], values: Tensor) -> Tensor:
    """A view of one lattice of (batch, n, n, n, ...)."""
    return values[:, lattice[0] :: 2, lattice[1] :: 2, lattice[2] :: 2]


def _padded(channels_last: Tensor) -> Tensor:
    return periodic_pad(channels_last.movedim(-1, 1)).movedim(1, -1)


def _by_output(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """(outputs, voxels): with so few outputs, the arithmetic that follows vectorises only along the voxels."""
    return torch.addmm(layer.bias[:, None], layer.weight, inputs.T)
