"""Each box's parameters and seed. They depend on the study's seed, the set and the box's index alone."""

import warnings
from typing import get_args

import numpy as np

from tracerfield.parameters import ASTROPHYSICS, CAMELS_RANGES, NAMES, QUIJOTE_RANGES, Cosmology, Parameters
from tracerfield.settings.jobs import Design, SetName
from tracerfield.suites.camels_table import Box
from tracerfield.suites.quijote import QuijoteBox

# Each set owns a band of seeds. All lie above 2^30, far from those of CAMELS and Quijote.
FIRST_SEED = 2**30
SEEDS_PER_SET = 2**27


def draw_boxes(design: Design, start: int, stop: int) -> list[Box]:
    """Boxes `start` to `stop` of a set. No two boxes of a study share a seed."""
    band = get_args(SetName).index(design.name)
    offset = int(np.random.default_rng([design.seed, band]).integers(SEEDS_PER_SET))
    if design.name == "targets":
        points = _hypercube(design.seed, start, stop)
    else:
        points = [_uniform_point(design, band, index // design.per_point) for index in range(start, stop)]
    return [
        Box(
            f"{design.name}_{index}",
            point,
            FIRST_SEED + band * SEEDS_PER_SET + (offset + index) % SEEDS_PER_SET,
        )
        for index, point in enumerate(points, start)
    ]


def draw_quijote_boxes(seed: int, start: int, stop: int) -> list[QuijoteBox]:
    """The velocity study's boxes, from the whole of Quijote's hypercube. Their band of seeds is below the others."""
    offset, ranges = int(np.random.default_rng([seed, 0, 2]).integers(SEEDS_PER_SET)), QUIJOTE_RANGES.values()
    return [
        QuijoteBox(
            f"velocity_{index}",
            Cosmology(*np.random.default_rng([seed, 0, 3, index]).uniform(*zip(*ranges, strict=True)).tolist()),
            FIRST_SEED - SEEDS_PER_SET + (offset + index) % SEEDS_PER_SET,
        )
        for index in range(start, stop)
    ]


def _uniform_point(design: Design, band: int, point: int) -> Parameters:
    # Every parameter spends a draw, so changing one range moves no other parameter.
    draws = dict(zip(NAMES, np.random.default_rng([design.seed, band, 1, point]).random(len(NAMES)), strict=True))
    values = {
        name: low * (high / low) ** draws[name] if name in design.log_uniform else low + (high - low) * draws[name]
        for name, (low, high) in design.ranges.items()
    }
    return Parameters(**values)


def _hypercube(seed: int, start: int, stop: int) -> list[Parameters]:
    """A Latin hypercube that can grow: the first 2^m points of a scrambled Sobol sequence form one, for any m."""
    # Slow to import, and only this set needs it.
    from scipy.stats.qmc import Sobol

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about counts that are not 2^m
        unit = Sobol(len(NAMES), rng=seed).random(stop)[start:]
    low, high = np.array(list(CAMELS_RANGES.values())).T
    values = np.where(np.isin(NAMES, ASTROPHYSICS), low * (high / low) ** unit, low + (high - low) * unit)
    return [Parameters(*row) for row in values.tolist()]
