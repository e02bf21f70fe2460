"""The paper's networks as they would first be written: eager float32 torch, in its default layout."""

from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class PlainUNet(nn.Module):
    """The same function as the U-Net that it is given."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = deepcopy(unet).to(memory_format=torch.contiguous_format)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """As `UNet.forward`."""
        unet, skips = self.unet, []
        embedding = unet.embed(condition)

        def convolve(layer: Any, x: Tensor) -> Tensor:
            gain, shift = layer.film(embedding)[..., None, None, None].chunk(2, dim=1)
            return layer.convolution(_pad(functional.silu(layer.norm(x) * (1 + gain) + shift)))

        def residual(block: Any, x: Tensor) -> Tensor:
            shortcut = functional.conv3d(x, block.shortcut.weight[..., None, None, None], block.shortcut.bias)
            return convolve(block.second, convolve(block.first, x)) + shortcut

        for block in unet.down:
            skips.append(residual(block, x))
            x = functional.max_pool3d(skips[-1], 2)
        x = unet.attention(residual(unet.bottom, x))
        for block in unet.up:
            doubled = functional.interpolate(_pad(x), scale_factor=2, mode="trilinear")[..., 2:-2, 2:-2, 2:-2]
            x = residual(block, torch.cat([doubled, skips.pop()], dim=1))
        return residual(unet.last, x)


class PlainEncoder(nn.Module):
    """Table 2, on the logarithm of two tracers."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise([2, 32, 64]):
            convolution = {2: nn.Conv2d, 3: nn.Conv3d}[dimensions](before, after, 3, stride=2, padding=1)
            self.layers.extend([convolution, nn.GroupNorm(after // 8, after), nn.ReLU()])

    def forward(self, maps: Tensor) -> Tensor:
        """(batch, 64)."""
        return self.layers((maps.log10() - 0.1) / 0.9).flatten(2).mean(2)


def train_epoch(model: Any, optimiser: torch.optim.Optimizer, loader: Any) -> None:
    """One pass over a DataLoader."""
    for batch in loader:
        optimiser.zero_grad()
        loss = model.loss(*(array.to(model.device, non_blocking=True) for array in batch))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimiser.step()
    loss.item()


def _pad(x: Tensor) -> Tensor:
    return functional.pad(x, (1,) * 6, mode="circular")
