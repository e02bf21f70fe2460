"""The paper's posterior: sbi's masked autoregressive flow (MAF)."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform
from torch import Tensor, nn

from tracerfield.inference.posterior import Density, Posterior


class MafPosterior(Posterior):
    """An encoder and the flow, trained together."""

    def __init__(
        self,
        encoder: nn.Module,
        features: int,
        bounds: np.ndarray,
        transforms: int,
        hidden_features: int,
        bounded: bool,
    ) -> None:
        """A `bounded` flow works on the logit of each parameter, so all its mass is inside the prior.

        The other kind falls off like a Gaussian, which overstates the FoM of a weak posterior.
        """
        super().__init__(encoder, bounds)
        build = posterior_nn(
            "maf",
            z_score_theta="transform_to_unconstrained" if bounded else "independent",
            x_dist=BoxUniform(*torch.tensor(self.bounds.T, dtype=torch.float32)) if bounded else None,
            z_score_x="none",
            hidden_features=hidden_features,
            num_transforms=transforms,
            num_blocks=2,
        )
        # sbi standardises theta by the batch that it is given, so that batch spans the prior evenly.
        spread = torch.tensor(np.linspace(self.bounds[:, 0], self.bounds[:, 1], 1000), dtype=torch.float32)
        self.flow = build(spread, torch.zeros(len(spread), features))

    def loss(self, observation: Tensor, theta: Tensor) -> Tensor:
        """The mean of -ln q."""
        return self.flow.loss(theta, self.encoder(observation)).mean()

    def densities(self, latents: Tensor) -> Iterator[Density]:
        """They share one copy of the flow, which is right so long as each call has a single condition."""
        flow = deepcopy(self.flow)
        for transform in list(flow.modules()):
            if hasattr(transform, "autoregressive_net"):
                transform.autoregressive_net = _SplitMade(transform.autoregressive_net)
        return (_Flow(flow, latent[None]) for latent in latents)


class _Flow:
    def __init__(self, flow: Any, latent: Tensor) -> None:
        self._flow, self._latent = flow, latent

    @torch.inference_mode()
    def log_prob(self, theta: np.ndarray) -> np.ndarray:
        points = self._latent.new_tensor(theta)[:, None]
        return self._flow.log_prob(points, self._latent)[:, 0].double().cpu().numpy()

    @torch.inference_mode()
    def draw(self, count: int) -> np.ndarray:
        return self._flow.sample((count,), self._latent)[:, 0].double().cpu().numpy()


class _SplitMade(nn.Module):
    """One of the flow's networks, rearranged for the thousands of points at which a posterior is evaluated.

    Each parameter has a path to the observation through hidden units that see no parameter. For two parameters
    that is half the units. They are the same at every point, and are found once.
    """

    def __init__(self, made: Any) -> None:
        super().__init__()
        self.context_layer = made.context_layer
        # The first input is a dummy that is always zero, and the first outputs belong to it.
        fixed, outputs = made.initial_layer.degrees == 1, slice(made.output_multiplier, None)
        self.fixed_units = int(fixed.sum())
        self.order = torch.cat([fixed.nonzero(), (~fixed).nonzero()])[:, 0]
        layers = [made.initial_layer, *(block.linear for block in made.blocks), made.final_layer]
        rows = [*[self.order] * (len(layers) - 1), outputs]
        columns = [slice(1, None), *[self.order] * (len(layers) - 1)]
        # (bias, weights as (inputs, outputs)), with the fixed units first.
        self.layers = [
            (layer.bias[row], (layer.weight * layer.mask)[row][:, column].T.contiguous())
            for layer, row, column in zip(layers, rows, columns, strict=True)
        ]

    def forward(self, inputs: Tensor, context: Tensor) -> Tensor:
        n = self.fixed_units
        (bias, weights), *others = self.layers
        shared, varying = bias + self.context_layer(context[0]).tanh()[self.order], inputs
        for next_bias, next_weights in others:
            # tanh x = 2 sigmoid(2 x) - 1, and torch's sigmoid is twice as fast as its tanh.
            varying = torch.addmm(shared[n:], varying, weights[:, n:], beta=2, alpha=2).sigmoid_().mul_(2).sub_(1)
            shared, weights = torch.addmv(next_bias, next_weights[:n].T, shared[:n].tanh()), next_weights[n:]
        return torch.addmm(shared, varying, weights)
