"""The conditional, periodic 3-D U-Net of the paper's Table 5."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracerfield.learning.activation import activate
from tracerfield.learning.periodic import periodic_pad, periodic_upsample

EMBEDDING = 64
GROUPS = 4
# Three poolings: a side must be a multiple of this, and shifts by it commute with the network.
STRIDE = 8


def start_at_zero(layer: nn.Module) -> nn.Module:
    """The layer, with all its weights cleared."""
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


def embedder(conditions: int) -> nn.Module:
    """From a condition to what FiLM reads."""
    return nn.Sequential(nn.Linear(conditions, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU())


class FilmConvolution(nn.Module):
    """Group norm (none without groups), FiLM, SiLU, then a periodic 3^3 convolution."""

    def __init__(self, inputs: int, outputs: int, groups: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, inputs, affine=False) if groups else None
        self.film = nn.Linear(EMBEDDING, 2 * inputs)
        self.convolution = nn.Conv3d(inputs, outputs, 3)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Apply to features (batch, inputs, n, n, n), given the condition's embedding."""
        gain, shift = self.film(embedding).chunk(2, dim=1)
        if not torch.is_grad_enabled():
            return self.convolution(activate(x, self.norm, 1 + gain, shift, self.convolution.weight.dtype))
        normed = self.norm(x) if self.norm else x
        modulated = torch.addcmul(shift[..., None, None, None], normed, 1 + gain[..., None, None, None])
        return self.convolution(periodic_pad(functional.silu(modulated)))


class ResidualBlock(nn.Module):
    """Two FiLM convolutions beside a 1^3 shortcut. The second starts at zero."""

    def __init__(self, inputs: int, outputs: int, groups: int) -> None:
        super().__init__()
        self.first = FilmConvolution(inputs, outputs, groups)
        self.second = FilmConvolution(outputs, outputs, groups)
        self.shortcut = nn.Linear(inputs, outputs)
        start_at_zero(self.second.convolution)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        """Apply to features (batch, inputs, n, n, n), given the condition's embedding."""
        return self.second(self.first(x, embedding), embedding) + self.shortcut(x.movedim(1, -1)).movedim(-1, 1)


class SelfAttention(nn.Module):
    """One residual attention head over all voxels. Without position codes, it suits any box size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, channels)
        self.query_key_value = nn.Linear(channels, 3 * channels)
        self.output = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        """Apply to features (batch, channels, n, n, n)."""
        tokens = self.norm(x).flatten(2).mT.unsqueeze(1)
        attended = functional.scaled_dot_product_attention(*self.query_key_value(tokens).chunk(3, dim=-1))
        return x + self.output(attended.squeeze(1)).mT.reshape(x.shape)


class UNet(nn.Module):
    """Maps (batch, inputs, n, n, n) and a condition (batch, conditions) to (batch, outputs, n, n, n).

    A `local` one has no norm and no attention, so a voxel depends only on its surroundings, and not on the size of
    the box. Without `outputs`, the last block is left out, and `width` features are returned.
    """

    def __init__(self, inputs: int, outputs: int | None, conditions: int, width: int, local: bool = False) -> None:
        super().__init__()
        one, several = (0, 0) if local else (1, GROUPS)
        self.embed = embedder(conditions)
        self.down = nn.ModuleList(
            [
                ResidualBlock(inputs, width, one),
                ResidualBlock(width, 2 * width, several),
                ResidualBlock(2 * width, 4 * width, several),
            ]
        )
        self.bottom = ResidualBlock(4 * width, 8 * width, several)
        self.attention = nn.Identity() if local else SelfAttention(8 * width)
        # Each takes the upsampled features joined to a skip of half as many channels.
        self.up = nn.ModuleList([ResidualBlock(3 * out, out, several) for out in (4 * width, 2 * width, width)])
        self.last = ResidualBlock(width, outputs, one) if outputs else None
        if self.last:
            # The output starts at zero, the mean of a standardised target.
            start_at_zero(self.last.shortcut)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def round_convolutions(self, dtype: torch.dtype) -> None:
        """Convolve in this precision from now on; training ends here. Norms, shortcuts and sums stay in float32."""
        # These set the heights of the peaks. In bfloat16, they would move a box's P(k) by up to 2%.
        kept = ("down.0.", "up.2.second", "last.") if dtype == torch.bfloat16 else ()
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv3d) and not name.startswith(kept):
                module.to(dtype)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """n must be a multiple of `STRIDE`."""
        embedding = self.embed(condition)
        skips = []
        for block in self.down:
            skips.append(block(x, embedding))
            x = functional.max_pool3d(skips[-1], 2)
        x = self.attention(self.bottom(x, embedding))
        for block in self.up:
            x = block(torch.cat([periodic_upsample(x), skips.pop()], dim=1), embedding)
        return self.last(x, embedding) if self.last else x
