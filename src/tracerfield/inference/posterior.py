"""What all posteriors share: an encoder, a uniform prior, and a widening that recalibration may set."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tracerfield.errors import TracerfieldError
from tracerfield.learning.batches import Stream
from tracerfield.learning.network import Trainable

# Sampling gives up when fewer than about one draw in this many falls inside the prior.
MAX_DRAWS_PER_SAMPLE = 200
DRAWS_FOR_A_CENTRE = 1000
POINTS_AT_ONCE = 4096


class Density(Protocol):
    """One observation's distribution, which may reach beyond the prior."""

    def log_prob(self, theta: np.ndarray) -> np.ndarray: ...
    def draw(self, count: int) -> np.ndarray: ...


class Posterior(Trainable):
    """q(theta | observation). The encoder stays outside the flow, so an observation is encoded once.

    `summarise` comes before the encoder, and has nothing to learn. So it is applied once, and `loss` takes its output.
    """

    widening = 1.0

    def __init__(self, encoder: nn.Module, bounds: np.ndarray) -> None:
        """`encoder` turns observations into vectors; `bounds` (parameters, 2) is the uniform prior."""
        super().__init__()
        self.encoder, self.bounds = encoder, np.asarray(bounds, float)
        self.summarise: nn.Module = nn.Identity()

    def densities(self, latents: Tensor) -> Iterator[Density]:
        """The distribution for each row of the encoder's output."""
        raise NotImplementedError

    @torch.no_grad()
    def latents(self, observations: Tensor) -> Tensor:
        """(batch, features): all that the posterior takes from each observation."""
        return self._encoded(observations)

    @torch.no_grad()
    def given(self, observations: Tensor) -> list[Conditioned]:
        """The posterior of each observation in a batch."""
        densities = self.densities(self._encoded(observations))
        return [Conditioned(density, self.bounds).widened(self.widening) for density in densities]

    def given_each(self, stream: Stream, at_once: int) -> Iterator[tuple[Conditioned, np.ndarray]]:
        """The posterior and the truth of each row of (observation, parameters)."""
        for observations, truths in stream.batches(at_once, self.device):
            yield from zip(self.given(observations), truths.double().cpu().numpy(), strict=True)

    def _encoded(self, observations: Tensor) -> Tensor:
        encoder = nn.Sequential(self.eval().summarise, self.encoder)
        return self.in_pieces(lambda pieces: torch.cat([encoder(*piece) for piece in pieces]), [observations])


class Conditioned:
    """The posterior of one observation."""

    def __init__(self, density: Density, bounds: np.ndarray) -> None:
        self._density, self.bounds = density, bounds

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """ln q at points (n, parameters), before renormalising inside the prior."""
        parts = np.split(theta, range(POINTS_AT_ONCE, len(theta), POINTS_AT_ONCE))
        return np.concatenate([self._density.log_prob(part) for part in parts])

    def sample(self, count: int) -> tuple[np.ndarray, float]:
        """`count` draws inside the prior, from torch's random state, and the share of draws that fell there."""
        kept, drawn = np.empty((0, len(self.bounds))), 0
        while len(kept) < count:
            if drawn >= MAX_DRAWS_PER_SAMPLE * count:
                raise TracerfieldError(
                    f"Only {len(kept)} of {drawn} posterior draws fell inside the prior. The observation is "
                    "unlike the training set, or the network is not trained."
                )
            size = min(int(1.2 * (count - len(kept)) * (drawn + 1) / (len(kept) + 1)) + 16, 16 * count)
            draws = self._density.draw(size)
            kept, drawn = np.concatenate([kept, draws[self._inside(draws)]]), drawn + size
        return kept[:count], len(kept) / drawn

    def widened(self, factor: float) -> Conditioned:
        """Stretched about its mean by a factor of 1 or more."""
        if factor == 1:
            return self
        return Conditioned(_Stretched(self._density, self._draws_and_centre()[1], factor), self.bounds)

    def log_probs_if_widened(self, truth: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The renormalised ln q at one point, for each factor. They share their draws, to be compared."""
        draws, centre = self._draws_and_centre()
        inside = self._inside(centre + factors[:, None, None] * (draws - centre)).sum(axis=1)
        densities = self._density.log_prob(centre + (truth - centre) / factors[:, None])
        return densities - len(truth) * np.log(factors) - np.log(inside.clip(1) / len(draws))

    def _draws_and_centre(self) -> tuple[np.ndarray, np.ndarray]:
        draws = self._density.draw(DRAWS_FOR_A_CENTRE)
        return draws, draws.clip(*self.bounds.T).mean(axis=0)

    def _inside(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(((points >= self.bounds[:, 0]) & (points <= self.bounds[:, 1])).all(axis=-1))


class _Stretched:
    def __init__(self, density: Density, centre: np.ndarray, factor: float) -> None:
        self._density, self._centre, self._factor = density, centre, factor

    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        before = self._centre + (theta - self._centre) / self._factor
        return self._density.log_prob(before) - len(self._centre) * np.log(self._factor)

    def draw(self, count: int) -> np.ndarray:
        return self._centre + self._factor * (self._density.draw(count) - self._centre)
