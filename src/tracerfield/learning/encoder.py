"""The convolutional encoder of the paper's Table 2."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracerfield.learning.network import is_native
from tracerfield.learning.periodic import empty_padded

CHANNELS_PER_GROUP = 8
# From this many input channels, a matrix product finds the weights' gradient faster than oneDNN does.
MIN_CHANNELS_FOR_PRODUCT = 16
VALUES_PER_PRODUCT = 2**20


class MeanPoolEncoder(nn.Module):
    """Stride-2 convolutions with group norm and ReLU, then the mean over the map.

    With `mixed_precision`, training steps convolve in bfloat16. Validation and inference stay in float32, so
    the network that is chosen is the one that gives the results.
    """

    def __init__(self, dimensions: int, inputs: int, channels: Sequence[int]) -> None:
        super().__init__()
        convolution = {2: nn.Conv2d, 3: _HalvingConvolution}[dimensions]
        self.mixed_precision = False
        self.layers = nn.Sequential()
        for before, after in pairwise([inputs, *channels]):
            # `forward` pads for the first layer, while it moves the channels.
            self.layers.append(convolution(before, after, 3, stride=2, padding=1 if len(self.layers) else 0))
            self.layers.append(nn.GroupNorm(after // CHANNELS_PER_GROUP, after))
            self.layers.append(nn.ReLU(inplace=True))
        layout = {2: torch.channels_last, 3: torch.channels_last_3d}[dimensions]
        self.to(memory_format=layout)  # type: ignore[call-overload]

    def forward(self, maps: Tensor) -> Tensor:
        """From (batch, inputs, n, n[, n]) to (batch, channels[-1])."""
        padded = empty_padded(maps, maps.dtype).zero_()
        padded[:, :, *[slice(1, -1)] * (maps.ndim - 2)] = maps
        with torch.autocast(maps.device.type, torch.bfloat16, self.mixed_precision and self.training):
            features = self.layers(padded)
        # Pooled with the channels last, so that the gradient has that layout too.
        return features.movedim(1, -1).flatten(1, -2).mean(1, dtype=torch.float32)


class WithMask(nn.Module):
    """Adds a survey's mask to the channels: a convolution could not tell it from a void."""

    mask: Tensor

    def __init__(self, sides: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mask", torch.ones(*sides))

    def forward(self, maps: Tensor) -> Tensor:
        """From (batch, channels, ...) to (batch, channels + 1, ...)."""
        return torch.cat([maps, self.mask.expand(len(maps), 1, *self.mask.shape)], 1)


def use_mixed_precision(network: nn.Module, device: torch.device) -> None:
    """Train a network's encoders in bfloat16, if the device has that in hardware."""
    for module in network.modules():
        if isinstance(module, MeanPoolEncoder):
            module.mixed_precision = is_native("bfloat16", device)
            if device.type == "cuda":
                # Uncompiled, group norm there undoes the layout, and keeps few threads busy on large maps.
                module.compile(dynamic=False)


class _HalvingConvolution(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        wide = self.in_channels >= MIN_CHANNELS_FOR_PRODUCT and self.padding == (1, 1, 1)
        if wide and x.is_cpu and x.dtype == torch.float32:
            return _GradientByProduct.apply(x, self.weight, self.bias)
        return super().forward(x)


class _GradientByProduct(torch.autograd.Function):
    """A 3^3 convolution of stride 2 and padding 1. oneDNN's gradient of its weights runs at half speed."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return functional.conv3d(x, weight, bias, stride=2, padding=1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = context.saved_tensors
        geometry = None, [2] * 3, [1] * 3, [1] * 3, False, [0] * 3, 1
        for_x = torch.ops.aten.convolution_backward(gradient, x, weight, *geometry, [True, False, False])[0]
        x, gradient = x.movedim(1, -1), gradient.movedim(1, -1)
        for_weight = x.new_zeros(weight[0].numel(), len(weight))
        padded = x.new_zeros(*(side + 2 for side in x.shape[1:4]), x.shape[4])
        windows = padded.unfold(0, 3, 2).unfold(1, 3, 2).unfold(2, 3, 2).movedim(3, -1)
        planes = max(1, VALUES_PER_PRODUCT // windows[0].numel())
        for cube, cube_gradient in zip(x, gradient, strict=True):
            padded[1:-1, 1:-1, 1:-1] = cube
            for inputs, outputs in zip(windows.split(planes), cube_gradient.split(planes), strict=True):
                for_weight.addmm_(inputs.reshape(-1, len(for_weight)).T, outputs.flatten(0, 2))
        return for_x, for_weight.T.reshape(len(weight), 3, 3, 3, -1).movedim(-1, 1), gradient.sum((0, 1, 2, 3))
