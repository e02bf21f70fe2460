"""What all emulators share: dark matter and parameters in, physical maps out."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tracerfield.errors import TracerfieldError
from tracerfield.learning.network import Trainable
from tracerfield.learning.unet import STRIDE
from tracerfield.parameters import CAMELS_RANGES, COSMOLOGY, NAMES, TRACERS

# Keeps an emulator's noise apart from the other draws that a box's seed starts.
NOISE_STREAM = 1


def condition(parameters: Tensor, names: Sequence[str] = NAMES) -> Tensor:
    """Some of the parameters (batch, 6), mapped to [-1, 1] over the CAMELS ranges; astrophysics in the logarithm."""
    values = torch.cat([parameters.new_tensor(list(CAMELS_RANGES.values())).T, parameters])
    values = torch.cat([values[:, : len(COSMOLOGY)], values[:, len(COSMOLOGY) :].log()], dim=1)
    return (2 * (values[2:] - values[0]) / (values[1] - values[0]) - 1)[:, list(map(NAMES.index, names))]


class Emulator(Trainable):
    """1 + delta is (batch, n, n, n), parameters are (batch, 6), and fields and maps are (batch, tracers, n, n, n).

    Fields are what an emulator learns and draws. Maps are what a posterior sees of them.
    """

    tracers: tuple[str, ...] = TRACERS
    noise_fields = 0
    cic = True  # whether its maps have the cloud-in-cell window

    def draw(self, density: Tensor, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """Fields. Without noise, typical ones that change smoothly with the weights."""
        raise NotImplementedError

    def as_maps(self, fields: Tensor) -> Tensor:
        """Drawn or target fields, with the smoothing and floor that they still lack."""
        raise NotImplementedError

    def noise(self, seeds: Sequence[int], shape: Sequence[int]) -> np.ndarray:
        """Uniform draws (boxes, noise_fields, *shape). They are made on the host, to be the same on any device."""
        draws = np.empty((len(seeds), self.noise_fields, *shape), np.float32)
        for seed, room in zip(seeds, draws, strict=True):
            np.random.default_rng([int(seed), NOISE_STREAM]).random(dtype=np.float32, out=room)
        return draws

    def paint(self, density: np.ndarray, parameters: np.ndarray, seeds: Sequence[int] | None = None) -> np.ndarray:
        """Maps, for boxes of any side at the trained voxel size. Without their seeds, the maps have no noise."""
        arrays = [density, parameters] + ([] if seeds is None else [self.noise(seeds, density.shape[1:])])
        inputs = [torch.as_tensor(array, dtype=torch.float32, device=self.device) for array in arrays]
        return self.paint_on_device(*inputs).cpu().numpy()

    @torch.inference_mode()
    def paint_on_device(self, density: Tensor, parameters: Tensor, noise: Tensor | None = None) -> Tensor:
        """`paint`, for float32 tensors that are where the weights are."""
        if any(side % STRIDE for side in density.shape[1:]):
            shape = tuple(density.shape[1:])
            raise TracerfieldError(f"The emulator needs sides that are multiples of {STRIDE}, not {shape}.")

        def painted(pieces: Iterator[tuple[Tensor, ...]]) -> Tensor:
            return torch.cat([self.as_maps(self.draw(d, p, rest[0] if rest else None)) for d, p, *rest in pieces])

        return self.in_pieces(painted, [density, parameters] + ([] if noise is None else [noise]))

    def observe(self, fields: np.ndarray) -> np.ndarray:
        """`as_maps`, for arrays."""
        return self.as_maps(torch.as_tensor(fields, dtype=torch.float32, device=self.device)).cpu().numpy()
