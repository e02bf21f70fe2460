"""p(parameters, v | galaxies) = p(parameters | galaxies) p(v | galaxies, parameters), for one box at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracerfield.inference.posterior import Posterior
from tracerfield.learning.network import seeded
from tracerfield.velocity.flow import VelocityFlow, white_noise

VOXELS_AT_ONCE = {"cpu": 2**17, "cuda": 2**22}
PARAMETER_DRAWS = 1000


class JointPosterior(NamedTuple):
    """Galaxies are redshift-space 1 + delta (n, n, n), on the networks' device."""

    posterior: Posterior
    flow: VelocityFlow
    steps: int

    def parameters(self, galaxies: Tensor, seed: int) -> np.ndarray:
        """Draws (1000, 3) of Omega_m, sigma_8 and b."""
        with seeded(seed):
            return self.posterior.given(galaxies[None, None])[0].sample(PARAMETER_DRAWS)[0]

    def fields(self, galaxies: Tensor, parameters: np.ndarray, seed: int, steps: int | None = None) -> Iterator[Tensor]:
        """Two draws (2, 3, n, n, n) in km/s for each row of parameters, with v_lin found anew for each.

        The two have opposite noise. That costs one pass less, and leaves the mean of a few pairs nearly exact.
        """
        seeds = np.random.default_rng(seed).integers(2**62, size=len(parameters))
        at_once = max(1, VOXELS_AT_ONCE[galaxies.device.type] // galaxies.numel())
        for start in range(0, len(parameters), at_once):
            some = galaxies.new_tensor(parameters[start : start + at_once])
            noise = white_noise(seeds[start : start + at_once].tolist(), galaxies)
            drawn = self.flow.sample(galaxies.expand(len(some), -1, -1, -1), some, [noise, -noise], steps or self.steps)
            yield from torch.stack(drawn, 1)

    def linear(self, galaxies: Tensor, parameters: np.ndarray, kind: str = "wiener") -> Tensor:
        """Linear theory's (3, n, n, n) at one point, in float64: the talk's filter falls to 1e-8."""
        precise = galaxies[None].double()
        return self.flow.theory(precise, precise.new_tensor(parameters[None]), kind)[0]  # type: ignore[arg-type]
