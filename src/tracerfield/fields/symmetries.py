"""The 48 symmetries of a cube, of which 24 are rotations."""

from collections.abc import Sequence
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Symmetry(NamedTuple):
    """A permutation of the three axes, followed by a reversal of some of them."""

    order: tuple[int, ...]
    flips: tuple[bool, ...]

    @property
    def is_rotation(self) -> bool:
        """Whether handedness is kept."""
        swaps = sum(a > b for a, b in combinations(self.order, 2))
        return (swaps + sum(self.flips)) % 2 == 0

    def __call__(self, field: Tensor) -> Tensor:
        """A scalar field (..., n, n, n), on any device, with its last three axes turned."""
        turned = field.movedim([axis - 3 for axis in self.order], (-3, -2, -1))
        return turned.flip([axis - 3 for axis in range(3) if self.flips[axis]])

    def of_vector(self, field: Tensor) -> Tensor:
        """A vector field (..., components, n, n, n). It may lack its last components, if they stay the last."""
        count = field.shape[-4]
        signs = field.new_tensor([-1 if flip else 1 for flip in self.flips[:count]])
        return self(field)[..., list(self.order[:count]), :, :, :] * signs[:, None, None, None]


SYMMETRIES = tuple(
    Symmetry(order, flips) for order in permutations(range(3)) for flips in product((False, True), repeat=3)
)
ROTATIONS = tuple(symmetry for symmetry in SYMMETRIES if symmetry.is_rotation)
KEEPING_AXIS_0 = tuple(symmetry for symmetry in SYMMETRIES if symmetry.order[0] == 0)
GROUPS = {1: SYMMETRIES[:1], 24: ROTATIONS, 48: SYMMETRIES}


def turned(boxes: Tensor, scalars: int, group: Sequence[Symmetry], shifts: bool, rng: np.random.Generator) -> Tensor:
    """Each of (batch, channels, n, n, n) in its own way. After the `scalars` come the first components of a vector."""
    results = []
    for box in boxes:
        symmetry = group[int(rng.integers(len(group)))]
        box = torch.cat([symmetry(box[:scalars]), symmetry.of_vector(box[scalars:])])
        results.append(box.roll(rng.integers(box.shape[-1], size=3).tolist(), (1, 2, 3)) if shifts else box)
    return torch.stack(results)
