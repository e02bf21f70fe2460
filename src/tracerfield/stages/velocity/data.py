"""The stored boxes, as the galaxies and velocities of one recipe."""

from collections.abc import Sequence

import numpy as np

from tracerfield.gravity.solver import maps
from tracerfield.learning.batches import Batch
from tracerfield.parameters import INFERRED, effective_seed
from tracerfield.settings.velocity import jobs
from tracerfield.settings.velocity.sections import PARTS, Distances
from tracerfield.splits import split
from tracerfield.storage.blocks import BoxSet
from tracerfield.velocity.galaxies import Points, surveyed_velocity

# Keeps the errors of the distances apart from the other draws that a box's seed starts.
SURVEY_STREAM = 2
WEIGHTED = ("weighted_galaxies", "weighted_velocity")


class Boxes:
    """`parts` has the rows of each part of the split, and `parameters` each box's Omega_m, sigma_8 and b."""

    def __init__(self, data: jobs.Data) -> None:
        self.data, self.stored = data, BoxSet(data.boxes, data.count)
        self._seeds, self._weighted = self.stored.seeds, data.galaxies == "weights"
        self.parts = dict(zip(PARTS, split(map(effective_seed, self._seeds), data.split), strict=True))
        self.parameters = self.stored.read("parameters", range(data.count))[:, : len(INFERRED)]

    def catalogs(self, rows: Sequence[int] | np.ndarray) -> list[Points]:
        """In real space and in random order. Weights are stood in for by a sample of them."""
        name = "weighted_catalog" if self._weighted else "catalog"
        return [Points.of(catalog, self.data.side) for catalog in self.stored.read(name, rows)]

    def measured_bias(self, rows: Sequence[int]) -> np.ndarray:
        """That of these boxes' galaxies."""
        return self.stored.read("measured_bias", rows)[:, int(self._weighted)]

    def galaxies(self, rows: np.ndarray) -> np.ndarray:
        """1 + delta in redshift space, (rows, n, n, n)."""
        return self.observed(rows, None)[0][:, 0]

    def observed(self, rows: np.ndarray, distances: Distances | None) -> Batch:
        """The galaxies and, with `distances`, v_x as a second channel; and the parameters."""
        return np.array([self._channels(row, distances) for row in rows], np.float32), self.parameters[rows]

    def _channels(self, row: int, distances: Distances | None) -> list[np.ndarray]:
        if distances is None or distances.kind == "exact":
            return self._maps(row, distances is not None)
        count, (catalog,) = round(distances.share * self.data.galaxy_count), self.catalogs([row])
        some = catalog._replace(position=catalog.position[:count], velocity=catalog.velocity[:count])
        rng = np.random.default_rng([self._seeds[row], SURVEY_STREAM])
        return [*self._maps(row, False), surveyed_velocity(some, self.data.grid, distances.depth, distances.error, rng)]

    def _maps(self, row: int, velocity: bool) -> list[np.ndarray]:
        if self._weighted:
            return [self.stored.read(name, [row])[0] for name in WEIGHTED[: 1 + velocity]]
        seen = maps(self.catalogs([row])[0].in_redshift_space(), self.data.grid, [0] * velocity)
        return [seen.density, *seen.velocity]
