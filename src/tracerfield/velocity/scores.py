"""How near a reconstruction is to the truth. Velocity fields are (3, n, n, n), and all sums are in float64."""

import numpy as np
import torch
from scipy.special import ndtr, stdtrit
from torch import Tensor

from tracerfield.fields.modes import forward, modes_of
from tracerfield.parameters import GROWTH_INDEX

COMPONENTS = ("vx", "vy", "vz", "speed")
METHODS = ("prior", "posterior", "true")
LINEAR = {"linear-smoothed": "smoothed", "linear": "wiener"}
# (method, estimate), in the order of the table.
ROWS = (*((name, "mean") for name in LINEAR), *((name, kind) for kind in ("sample", "mean") for name in METHODS))


def with_speed(velocity: Tensor) -> Tensor:
    """(..., 4, n, n, n): the three components, and |v|."""
    precise = velocity.double()
    return torch.cat([precise, precise.square().sum(-4, keepdim=True).sqrt()], -4)


def agreement(found: Tensor, truth: Tensor) -> dict[str, np.ndarray]:
    """For two results of `with_speed`: r and sqrt(P / P_true), each (4, bins); and the voxels' r, (4,)."""
    modes, (a, b) = modes_of(truth), (forward(field - field.mean((1, 2, 3), keepdim=True)) for field in (found, truth))
    power, true_power = modes.multipole(a, a), modes.multipole(b, b)
    voxels = [torch.corrcoef(torch.stack(pair).flatten(1))[0, 1] for pair in zip(found, truth, strict=True)]
    scores = {
        "r": modes.multipole(a, b) / (power * true_power).sqrt(),
        "transfer": (power / true_power).sqrt(),
        "voxel_r": torch.stack(voxels),
    }
    return {name: values.cpu().numpy() for name, values in scores.items()}


def voxel_coverage(pairs: Tensor, truth: Tensor) -> np.ndarray:
    """The share of each component's voxels inside the 68% interval of the draws (pairs, 2, components, n, n, n).

    The interval is Student's, since its width comes from a few pairs.
    """
    variance, mean = torch.var_mean(pairs, (0, 1), correction=0)
    inside = (truth - mean).square() <= stdtrit(len(pairs), ndtr(1)) ** 2 * variance
    return inside.double().mean((1, 2, 3)).cpu().numpy()


def quadrupole(density: np.ndarray) -> np.ndarray:
    """P_2 of a map, (bins,) in voxel volumes."""
    field = torch.tensor(density).double()
    return modes_of(field).multipole(forward(field), forward(field), 2).numpy()


def kaiser_quadrupole(matter: np.ndarray, omega_m: float, bias: float) -> np.ndarray:
    """What redshift space adds to the P_2 of linearly biased galaxies, on these very modes of the matter."""
    field = torch.tensor(matter).double()
    modes, delta = modes_of(field), forward(field)
    return modes.multipole(((bias + omega_m**GROWTH_INDEX * modes.mu**2) ** 2 - bias**2) * delta, delta, 2).numpy()
