"""What one voxel may hold: nothing, or a draw from one of a few Weibull distributions.

P(X > x) = exp(-(x / scale)^shape) can be far narrower than a Poisson count, or span decades. Its upper tail is light,
so the second moments that make up P(k) stay close to the data's.
"""

import torch
from torch import Tensor

# Each shape lies within this factor of 1.5.
LOG_SHAPE_RANGE, MIDDLE_SHAPE = 2.0, 1.5
# Past a probability of exp(-e^3), 2e-9, the penalty grows only linearly, so that no outlier derails a training.
FAR_TAIL = 3.0
# Below this, ln(1 - exp(-e^x)) is x.
SMALL_GAP = -12.0


def outputs(components: int) -> int:
    """How many numbers a network gives for each voxel."""
    return 1 + 3 * components


class Mixture:
    """From a network's numbers (outputs, voxels). Where they are 0, ln scale is `centre`; `spread` is its unit."""

    def __init__(self, numbers: Tensor, centre: Tensor | float, spread: Tensor | float) -> None:
        components = len(numbers) // 3
        logits, location, sharpness = numbers.split([1 + components, components, components])
        self._log_weight = logits.log_softmax(0)  # the first is that of nothing
        self._log_scale = centre + spread * location
        self._shape = MIDDLE_SHAPE * torch.exp(LOG_SHAPE_RANGE * torch.tanh(sharpness / LOG_SHAPE_RANGE))

    def log_prob(self, low: Tensor, high: Tensor) -> Tensor:
        """ln P(low <= X < high), for each voxel."""
        empty = low == 0
        start = self._shape * (torch.where(empty, high, low).log() - self._log_scale)
        # With H = (x / scale)^shape, the probability is exp(-H_low) (1 - exp(H_low - H_high)).
        before = start.clamp(max=FAR_TAIL).exp() * (1 + (start - FAR_TAIL).relu()) * ~empty
        growth = torch.expm1(self._shape * torch.where(empty, 2, high / low).log()).log()
        log_gap = start + torch.where(empty, 0, growth)
        within = torch.log(-torch.expm1(-log_gap.clamp(SMALL_GAP, FAR_TAIL).exp())) - (SMALL_GAP - log_gap).relu()
        inside = within - before
        nothing = torch.where(empty, 0, -torch.inf)
        return (self._log_weight + torch.cat([nothing[None], inside])).logsumexp(0)

    def draw(self, which: Tensor, how_much: Tensor) -> Tensor:
        """X, from two uniform draws for each voxel."""
        passed = (self._log_weight[:-1].exp().cumsum(0) <= which).sum(0, keepdim=True)
        log_scale, shape = (part.gather(0, (passed - 1).clamp(min=0))[0] for part in (self._log_scale, self._shape))
        log_value = log_scale + torch.log(-torch.log1p(-how_much)) / shape
        return torch.where(passed[0] > 0, log_value.exp(), 0)

    def typical(self) -> Tensor:
        """The weighted mean of the scales."""
        return (self._log_weight[1:] + self._log_scale).exp().sum(0)
