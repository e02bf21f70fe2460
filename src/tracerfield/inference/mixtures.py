"""An ensemble of small networks, each of which gives a mixture of Gaussians that are cut at the prior's edges.

A component draws the parameters in turn, each from a Gaussian whose centre is linear in those before it, and which is
truncated to the prior. That is the shape of a Gaussian likelihood under a uniform prior: it can be flat, or peak on an
edge. The network runs once for an observation, however many points are then evaluated.
"""

from collections.abc import Iterator
from math import log, pi
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri_exp
from torch import Tensor, nn
from torch.nn.functional import silu
from torch.special import log_ndtr

from tracerfield.inference.posterior import Density, Posterior

# In half-ranges of the prior. At e^2 a component is flat.
LOG_WIDTHS = -9.0, 2.0
SMALL_START = 0.1


class Components(NamedTuple):
    """A mixture on the cube [-1, 1]^parameters. Its components run along the first axis, and points along the last."""

    log_weight: Tensor  # (components, ...)
    mean: Tensor  # (components, parameters, ...)
    log_width: Tensor  # (components, parameters, ...)
    slopes: Tensor  # (components, pairs of parameters, ...)

    def centre(self, index: int, earlier: Tensor) -> Tensor:
        """That of one parameter, given the values (index, ...) of those before it."""
        first = index * (index - 1) // 2
        shift = (self.slopes[:, first : first + index] * (earlier - self.mean[:, :index])).sum(1) if index else 0
        return self.mean[:, index] + shift

    def log_prob(self, points: Tensor) -> Tensor:
        """At points (parameters, ...)."""
        total = self.log_weight - len(points) * log(2 * pi) / 2
        for index, values in enumerate(points):
            centre, log_width = self.centre(index, points[:index]), self.log_width[:, index]
            distance = (values - centre) * torch.exp(-log_width)
            total = total - distance.square() / 2 - (log_width + _cut(centre, log_width)[1])
        return total.logsumexp(0)


def _cut(centre: Tensor, log_width: Tensor) -> tuple[Tensor, Tensor]:
    """ln of a Gaussian's mass beyond the farther edge, and between the edges. Both stay finite far outside."""
    precision = torch.exp(-log_width)
    beyond, within = log_ndtr((-1 - centre.abs()) * precision), log_ndtr((1 - centre.abs()) * precision)
    return beyond, within + torch.log(-torch.expm1(beyond - within))


class MixturePosterior(Posterior):
    """The members train side by side, each on its own loss. The posterior is their mean."""

    def __init__(
        self,
        encoder: nn.Module,
        features: int,
        bounds: np.ndarray,
        members: int,
        components: int,
        compressed: int,
        hidden_features: int,
    ) -> None:
        """Each member first compresses the `features` linearly, to `compressed` numbers."""
        super().__init__(encoder, bounds)
        count = len(self.bounds)
        self.members, self._parts = members, [1, count, count, count * (count - 1) // 2]
        self.compress = _Layers(members, features, compressed, SMALL_START)
        self.first = _Layers(members, compressed, hidden_features)
        self.second = _Layers(members, hidden_features, hidden_features)
        self.last = _Layers(members, hidden_features, components * sum(self._parts), SMALL_START)
        self.shortcut = _Layers(members, compressed, count, 0)
        with torch.no_grad():  # they start by tiling the prior, since equal components would never separate
            _, means, widths, _ = self.last.bias.view(members, components, -1).split(self._parts, -1)
            means += (torch.rand(means.shape).argsort(1) - (components - 1) / 2) / components
            widths -= log(components)

    def loss(self, observation: Tensor, theta: Tensor) -> Tensor:
        """The mean of -ln q: in training over the members too, and otherwise for the ensemble."""
        middle, half = map(theta.new_tensor, _middle_and_half(self.bounds))
        log_prob = self._components(self.encoder(observation)).log_prob(((theta - middle) / half).T[:, None])
        if not self.training:
            log_prob = log_prob.logsumexp(0) - log(self.members)
        return half.log().sum() - log_prob.mean()

    def densities(self, latents: Tensor) -> Iterator[Density]:
        """Each is one mixture of all the members' components."""
        pooled = [part.movedim(-2, 0).flatten(0, 1).double().cpu() for part in self._components(latents)]
        pooled[0] = pooled[0] - log(self.members)
        for row in range(len(latents)):
            yield _Mixture(Components(*(part[..., row, None] for part in pooled)), self.bounds)

    @torch.no_grad()
    def latents(self, observations: Tensor) -> Tensor:
        """What the members compress each observation to."""
        return self.compress(self._encoded(observations).expand(self.members, -1, -1)).transpose(0, 1).flatten(1)

    def _components(self, latents: Tensor) -> Components:
        """With (members, rows) as their last axes."""
        compressed = self.compress(latents.expand(self.members, -1, -1))
        hidden = silu(self.first(compressed))
        numbers = self.last(hidden + silu(self.second(hidden))).unflatten(-1, (-1, sum(self._parts)))
        logits, mean, log_width, slopes = numbers.permute(2, 3, 0, 1).contiguous().split(self._parts, 1)
        mean = mean + self.shortcut(compressed).permute(2, 0, 1)
        return Components(logits[:, 0].log_softmax(0), mean, log_width.clamp(*LOG_WIDTHS), slopes)


class _Layers(nn.Module):
    """One linear layer for each member, on (members, rows, inputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(members, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members * outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(x), 1, -1), x, self.weight)


class _Mixture:
    def __init__(self, components: Components, bounds: np.ndarray) -> None:
        self._components, (self._middle, self._half) = components, _middle_and_half(bounds)
        self._bounds = bounds

    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        points = torch.tensor(((theta - self._middle) / self._half).T)
        return self._components.log_prob(points).numpy() - np.log(self._half).sum()

    def draw(self, count: int) -> np.ndarray:
        which = torch.multinomial(self._components.log_weight[:, 0].exp(), count, replacement=True)
        # One component for each draw.
        chosen = Components(*(part[which].transpose(0, -1) for part in self._components))
        points = torch.rand(len(self._half), count, dtype=torch.float64)
        for index, uniform in enumerate(points):
            centre, log_width = chosen.centre(index, points[:index])[0], chosen.log_width[0, index]
            beyond, within = _cut(centre, log_width)
            distance = torch.from_numpy(ndtri_exp(torch.logaddexp(beyond, within + uniform.log()).numpy()))
            points[index] = (centre + torch.where(centre < 0, -distance, distance) * log_width.exp()).clamp(-1, 1)
        return (self._middle + self._half * points.numpy().T).clip(*self._bounds.T)


def _middle_and_half(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return bounds.mean(axis=1), (bounds[:, 1] - bounds[:, 0]) / 2
