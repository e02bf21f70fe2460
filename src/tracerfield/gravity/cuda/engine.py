"""FastPM on a GPU, in single precision. Deposits add in any order, so two runs agree only to rounding."""

import numpy as np
import torch
from torch import Tensor

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.errors import TracerfieldError
from tracerfield.gravity.cells import CELLS_PER_PARTICLE, k_squared_table, linear_potential_table
from tracerfield.gravity.cuda import kernels
from tracerfield.gravity.cuda.launch import DEVICE, launch
from tracerfield.gravity.noise import make_hermitian, seed_table
from tracerfield.gravity.schedule import Start, Step
from tracerfield.parameters import HUBBLE_VELOCITY, MAX_PARTICLES


class CudaEngine:
    """`particles`^3 particles in a periodic box of side `box` (Mpc/h). They stay in lattice order."""

    def __init__(self, particles: int, box: float) -> None:
        if particles > (limit := MAX_PARTICLES["cuda"]):
            raise TracerfieldError(f"The cuda engine takes at most {limit}^3 particles. Use cpu.")
        self._box, self._count, self._size = box, particles**3, CELLS_PER_PARTICLE * particles
        self._cell = box / self._size
        self._position, self._momentum = torch.empty((2, 3, self._count), device=DEVICE)
        # The transforms' normalisation is in here too, which spares a pass over the mesh.
        self._green = torch.tensor(1 / (k_squared_table(self._size) * self._size**3), dtype=torch.float32).to(DEVICE)

    def start(self, seed: int, spectrum: LinearSpectrum, factors: Start) -> None:
        """Draw the linear field and place the particles by 2LPT."""
        size = self._size
        table = torch.from_numpy(linear_potential_table(spectrum, size, self._box)).to(DEVICE)
        first = self._sum_of_modes(white_noise(seed, size), table)
        second = self._sum_of_modes(torch.fft.rfftn(self._second_order_source(first)), self._green)
        state = self._position, self._momentum, *map(float, factors)
        launch(kernels.displace_lattice, self._count, first, second, *state, size)

    def kick_and_drift(self, step: Step) -> None:
        """Compute the force, then update momenta and positions."""
        potential = self._sum_of_modes(torch.fft.rfftn(self._deposit(self._size, None, torch.float32)), self._green)
        # The mesh held counts, whose mean is not 1.
        factors = float(step.kick * CELLS_PER_PARTICLE**3), float(step.drift)
        state = self._position, self._momentum, *factors
        launch(kernels.kick_and_drift, self._count, potential, *state, self._size, block=128)

    def deposit(self, grid: int, momentum_axis: int | None = None) -> np.ndarray:
        """The CIC sum on a (grid,) * 3 mesh of the particles, or of one component of p in Mpc/h."""
        weight = None if momentum_axis is None else self._momentum[momentum_axis] * self._cell
        return self._deposit(grid, weight, torch.float64).float().cpu().numpy()

    def positions(self) -> np.ndarray:
        """Mpc/h, (particles^3, 3), in lattice order with the last axis fastest."""
        return (self._position.T * self._cell).contiguous().cpu().numpy()

    def velocities(self) -> np.ndarray:
        """a times the peculiar velocities, in km/s, (particles^3, 3), in lattice order."""
        return (self._momentum.T * (self._cell * HUBBLE_VELOCITY)).contiguous().cpu().numpy()

    def _deposit(self, grid: int, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
        mesh = torch.zeros((grid,) * 3, dtype=dtype, device=DEVICE)
        launch(kernels.deposit, self._count, self._position, weight, mesh, grid / self._size, grid)
        return mesh

    def _second_order_source(self, potential: Tensor) -> Tensor:
        source = torch.empty_like(potential)
        launch(kernels.second_order_source, source.numel(), potential, source, self._size, block=128)
        return source

    def _sum_of_modes(self, modes: Tensor, by_radius_squared: Tensor) -> Tensor:
        """The field whose modes are these, which are overwritten, times a table over |k / k_F|^2."""
        modes = modes.contiguous()
        launch(kernels.scale_modes, modes.numel(), torch.view_as_real(modes), by_radius_squared, self._size, block=512)
        return torch.fft.irfftn(modes, (self._size,) * 3, norm="forward").contiguous()


def white_noise(seed: int, size: int) -> Tensor:
    """`noise.white_noise`, on the GPU. Only the table of seeds, which is one serial stream, comes from the host."""
    seeds = torch.from_numpy(seed_table(seed, size)).to(DEVICE)
    modes = torch.empty((size, size, size // 2 + 1), dtype=torch.complex64, device=DEVICE)
    launch(kernels.draw_modes, size**2, seeds, torch.view_as_real(modes), size // 2 + 1, block=128)
    make_hermitian(modes)
    return modes
