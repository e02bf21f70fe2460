"""The paper's HGL emulator (its appendix A): one tracer, from dark matter and six parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tracerfield.emulator.base import Emulator, condition
from tracerfield.learning.scaling import LogScaler
from tracerfield.learning.unet import UNet
from tracerfield.parameters import NAMES


def quantile_loss(target: Tensor, prediction: Tensor, quantiles: Sequence[float]) -> Tensor:
    """The sum of the quantile losses at these levels (eq. A.5). It equals their number times that at their mean."""
    error = target - prediction
    return torch.stack([torch.maximum(tau * error, (tau - 1) * error).mean() for tau in quantiles]).sum()


class Hgl(Emulator):
    """The U-Net works on the standardised logarithms of the paper's maps, and uses no noise."""

    def __init__(
        self,
        width: int,
        quantiles: Sequence[float],
        density_floor: float,
        tracer_floor: float,
        conditions: Sequence[str] = NAMES,
    ) -> None:
        super().__init__()
        self.quantiles, self.conditions = tuple(quantiles), conditions
        self.density_scaler = LogScaler(floor=density_floor)
        self.tracer_scaler = LogScaler(floor=tracer_floor)
        self.unet = UNet(1, 1, len(conditions), width)

    def forward(self, density: Tensor, parameters: Tensor) -> Tensor:
        """The scaled tracer."""
        return self.unet(self.density_scaler(density).unsqueeze(1), condition(parameters, self.conditions))

    def loss(self, density: Tensor, parameters: Tensor, tracer: Tensor) -> Tensor:
        """The quantile loss against a physical tracer map."""
        return quantile_loss(self.tracer_scaler(tracer), self(density, parameters), self.quantiles)

    def draw(self, density: Tensor, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """The physical tracer."""
        return self.tracer_scaler.invert(self(density, parameters))

    def as_maps(self, fields: Tensor) -> Tensor:
        """They are smoothed already."""
        return fields.clamp(min=self.tracer_scaler.floor)


class Separate(Emulator):
    """One network for each tracer, side by side."""

    def __init__(self, networks: Sequence[Emulator]) -> None:
        super().__init__()
        self.tracers = tuple(tracer for network in networks for tracer in network.tracers)
        self.networks = nn.ModuleList(networks)

    def draw(self, density: Tensor, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """Each one's field."""
        return torch.cat([network.draw(density, parameters, noise) for network in self.networks], dim=1)  # type: ignore[operator]

    def as_maps(self, fields: Tensor) -> Tensor:
        """Each one's map."""
        return torch.cat([network.as_maps(fields[:, [i]]) for i, network in enumerate(self.networks)], dim=1)  # type: ignore[operator]
