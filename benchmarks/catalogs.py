"""Reading target catalogues and counting their galaxies' neighbours, beside pandas and scipy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.timing import OURS, Race, Setup, Times, best

RADII = 0.0125 * np.sqrt(2) ** np.arange(19)
GALAXIES_PER_BOX, BOX_SIDE = 800, 25


def list_catalog_cases(setup: Setup) -> Iterator[Race]:
    """Yield the cases. A size is the side of a box in Mpc/h, or the number of boxes in a table."""
    for side in setup.sizes(25, 50, 100):
        yield Race("Neighbour counts", side, "box", [partial(time_neighbour_counts, side)])
    for box_count in setup.sizes(80, 800, 8000):
        yield Race("Reading target catalogues", box_count, "table", [partial(time_reading, box_count, setup.scratch)])


def draw_clustered_positions(side: float) -> np.ndarray:
    """Return groups of four galaxies (galaxies, 3) at CAMELS' density, in Mpc/h."""
    rng = np.random.default_rng(0)
    group_count = round(GALAXIES_PER_BOX * (side / BOX_SIDE) ** 3 / 4)
    return (rng.uniform(0, side, (group_count, 1, 3)) + rng.normal(0, 0.2, (group_count, 4, 3))).reshape(-1, 3) % side


def count_neighbours_with_scipy(positions: np.ndarray, side: float) -> np.ndarray:
    """Return what `count_neighbours` does, from one query of all pairs."""
    first, second = KDTree(positions, boxsize=side).query_pairs(RADII[-1], output_type="ndarray").T
    separations = np.abs(positions[first] - positions[second])
    shells = np.searchsorted(RADII[:-1] ** 2, np.square(np.minimum(separations, side - separations)).sum(axis=1))
    counts = np.bincount(np.r_[first, second] * len(RADII) + np.tile(shells, 2), minlength=len(positions) * len(RADII))
    return counts.reshape(len(positions), -1).cumsum(axis=1)


def time_neighbour_counts(side: float) -> Times:
    """Return the seconds for one box."""
    from tracerfield.learning.neighbours import count_neighbours

    positions = draw_clustered_positions(side)
    return {
        OURS: best(lambda: count_neighbours(positions, side, RADII), 2),
        "scipy's KDTree": best(lambda: count_neighbours_with_scipy(positions, side), 2),
    }


def time_reading(box_count: int, directory: Path) -> Times:
    """Return the seconds from a Parquet table to each box's positions. pandas checks nothing."""
    from tracerfield.suites.target_catalogs import read_target_catalogs

    numbers = {f"LH_{index}": index for index in range(box_count)}
    table = pd.DataFrame(np.tile(draw_clustered_positions(BOX_SIDE), (box_count, 1)), columns=list("xyz"))
    table.assign(box=np.repeat(list(numbers), GALAXIES_PER_BOX)).to_parquet(path := directory / "galaxies.parquet")

    def read_with_pandas() -> dict[str, np.ndarray]:
        return {name: rows[list("xyz")].to_numpy() for name, rows in pd.read_parquet(path).groupby("box")}

    return {OURS: best(lambda: read_target_catalogs(path, numbers, BOX_SIDE), 2), "pandas": best(read_with_pandas, 2)}
