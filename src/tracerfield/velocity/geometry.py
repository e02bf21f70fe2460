"""Whether a catalogue can be a periodic box that is seen along axis 0."""

import numpy as np
import torch

from tracerfield.fields.modes import forward, modes_of

CELL_VOXELS = 4
# In radians per voxel: 0.2 h/Mpc, beyond which fingers of God may undo Kaiser's squashing.
SQUASHED_BELOW = 1.6


def empty_share(galaxies: np.ndarray) -> float:
    """Of the cells of 4^3 voxels in a map of 1 + delta, those without any galaxy. A mask or an edge raises it."""
    cells = len(galaxies) // CELL_VOXELS
    return float(np.mean(galaxies.reshape((cells, CELL_VOXELS) * 3).sum((1, 3, 5)) == 0))


def squashing(galaxies: np.ndarray) -> np.ndarray:
    """The large-scale quadrupole about each axis, in units of its scatter in a Gaussian, isotropic field."""
    # Without the peaks, whose fingers of God would decide it.
    field, found = torch.tensor(galaxies / (1 + galaxies)), []
    modes = modes_of(field)
    counts = modes.counts * (modes.shells(modes.length) < SQUASHED_BELOW)
    for axis in range(3):
        delta = forward(field.movedim(axis, 0))
        ratio = modes.multipole(delta, delta, 2) / modes.multipole(delta, delta).clamp(min=1e-30)
        found.append(float(ratio @ counts / (5 * counts.sum()).sqrt()))
    return np.array(found)


def misalignment(galaxies: np.ndarray) -> tuple[float, int]:
    """By how much another axis is more squashed than axis 0, and which."""
    own, *others = squashing(galaxies)
    return float(max(others) - own), 1 + int(np.argmax(others))
