"""The Fourier modes of a periodic grid, and spectra in the bins of `fields.spectra`, with their multipoles."""

from functools import cache
from math import pi

import torch
from torch import Tensor

AXES = (-3, -2, -1)


def forward(field: Tensor) -> Tensor:
    """(..., n, n, n) to (..., n, n, n / 2 + 1). Unitary, so white noise keeps its variance."""
    return torch.fft.rfftn(field, dim=AXES, norm="ortho")


def backward(modes: Tensor) -> Tensor:
    """The inverse of `forward`."""
    return torch.fft.irfftn(modes, dim=AXES, norm="ortho")


class Modes:
    """Wavenumbers are in radians per voxel. Arrays have the shape of `forward`'s result."""

    def __init__(self, grid: int, dtype: torch.dtype, device: torch.device) -> None:
        whole = torch.fft.fftfreq(grid, 1 / grid, dtype=torch.float64).round()
        index = torch.stack(torch.meshgrid(whole, whole, whole[: grid // 2 + 1].abs(), indexing="ij"))
        radius = index.square().sum(0).sqrt()
        self.grid, self.bins = grid, grid // 2 - 1
        self.length = (2 * pi / grid * radius).to(device, dtype)
        self.mu = (index[0] / radius.clamp(min=1)).to(device, dtype)
        # A Nyquist wave has no sign, and so no derivative: with one, a mirror would not commute with it.
        self.vector = (2 * pi / grid * index * (2 * index.abs() < grid)).to(device, dtype)
        self._flow = 1j * self.vector * torch.where(self.length > 0, self.length**-2, 0)
        # Far fewer than the modes, so a function of |k| is cheaper to find for these and `spread`.
        lengths, which = radius.unique(return_inverse=True)
        self.lengths, self._which = (2 * pi / grid * lengths).to(device, dtype), which.to(device)
        # Outside two planes, a stored mode stands for its conjugate too.
        self.weight = torch.where(index[2] % (grid // 2) == 0, 1, 2).to(device, dtype)
        self._shell = radius.long().clamp(max=self.bins + 1).flatten().to(device)
        self._counts = self._sums(torch.ones_like(self.weight))

    def shells(self, values: Tensor) -> Tensor:
        """The mean over each bin below the Nyquist wavenumber, (..., bins)."""
        return self._sums(values) / self._counts

    def k(self, side: float) -> Tensor:
        """Each bin's mean wavenumber in h/Mpc, for a box of `side` Mpc/h."""
        return self.shells(self.length) * self.grid / side

    @property
    def counts(self) -> Tensor:
        """The independent modes in each bin."""
        return self._counts / 2

    def multipole(self, a: Tensor, b: Tensor, order: int = 0) -> Tensor:
        """That of the cross power of two sets of modes, in voxel volumes. An odd one is of the imaginary part."""
        product = a.imag * b.real - a.real * b.imag if order % 2 else a.real * b.real + a.imag * b.imag
        legendre = torch.special.legendre_polynomial_p(self.mu, order)
        return (2 * order + 1) * self.shells(product * legendre if order else product)

    def potential_flow(self, convergence: Tensor) -> Tensor:
        """The curl-free field (..., 3, n, n, n) whose divergence has minus these modes."""
        # On a CPU, three transforms take half the time of one over all three.
        return torch.stack([backward(component * convergence) for component in self._flow], dim=-4)

    def spread(self, values: Tensor) -> Tensor:
        """Values (..., lengths) at `lengths`, given to every mode."""
        return values.index_select(-1, self._which.flatten()).unflatten(-1, self._which.shape)

    def _sums(self, values: Tensor) -> Tensor:
        weighted = (values * self.weight).flatten(-3)
        return weighted.new_zeros(*weighted.shape[:-1], self.bins + 2).index_add_(-1, self._shell, weighted)[..., 1:-1]


def modes_of(field: Tensor) -> Modes:
    """Those of a real field (..., n, n, n), in its precision and on its device."""
    return _modes(field.shape[-1], field.dtype, field.device)


@cache
def _modes(grid: int, dtype: torch.dtype, device: torch.device) -> Modes:
    # They outlive the call that first needs them, and a later one may take gradients.
    with torch.inference_mode(False):
        return Modes(grid, dtype, device)
