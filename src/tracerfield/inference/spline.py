"""The talk's posterior: zuko's neural spline flow, with coupling layers."""

from collections.abc import Iterator, Sequence
from math import log, pi
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from zuko.flows import NSF

from tracerfield.inference.posterior import Density, Posterior

# The splines span five deviations, and this share of the prior lies beyond them.
EDGE = 3e-7


class SplinePosterior(Posterior):
    """The flow works on the parameters' normal quantiles. So it stays inside the prior, and starts near it."""

    def __init__(
        self, encoder: nn.Module, features: int, bounds: np.ndarray, transforms: int, hidden: Sequence[int]
    ) -> None:
        super().__init__(encoder, bounds)
        self.flow = NSF(len(bounds), features, transforms=transforms, passes=2, hidden_features=hidden)

    def loss(self, observation: Tensor, theta: Tensor) -> Tensor:
        """The mean of -ln q."""
        return -_log_prob(self.flow(self.encoder(observation)), theta, self.bounds).mean()

    def densities(self, latents: Tensor) -> Iterator[Density]:
        """One for each row."""
        return (_Spline(self.flow(latent), latent, self.bounds) for latent in latents)


class _Spline:
    def __init__(self, distribution: Any, latent: Tensor, bounds: np.ndarray) -> None:
        self._distribution, self._latent, self._bounds = distribution, latent, bounds

    @torch.no_grad()
    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        return _log_prob(self._distribution, self._latent.new_tensor(theta), self._bounds).double().cpu().numpy()

    @torch.no_grad()
    def draw(self, count: int) -> np.ndarray:
        low, high = self._bounds.T
        return low + (high - low) * torch.special.ndtr(self._distribution.sample((count,)).double()).cpu().numpy()


def _log_prob(distribution: Any, theta: Tensor, bounds: np.ndarray) -> Tensor:
    low, high = theta.new_tensor(bounds.T)
    normal = torch.special.ndtri(((theta - low) / (high - low)).clamp(EDGE, 1 - EDGE))
    return distribution.log_prob(normal) + (normal.square() / 2 + log(2 * pi) / 2 - (high - low).log()).sum(-1)
