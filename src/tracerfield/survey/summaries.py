"""The projections and spectra of one box's maps."""

from collections.abc import Mapping

import numpy as np

from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.survey.description import Effects

# Of a signed map's rms. Less is what rounding leaves of a mode that was removed.
ROUNDING = 1e-5


def projections(maps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each tracer's mean along the last axis, which keeps the line of sight in the plane."""
    return {f"{tracer}_2d": cube.mean(axis=-1) for tracer, cube in maps.items()}


def spectra(
    maps: Mapping[str, np.ndarray], side: float, cic: bool, effects: Effects, threads: int = 1
) -> dict[str, np.ndarray]:
    """Each tracer's spectrum and that of the pair, out to the corner of the grid; and the maps' `means`.

    A map is divided by its mean unless it is signed. A bin that the survey has removed is exactly 0.
    """
    fields = [cube if effects.is_signed(tracer) else overdensity(cube) for tracer, cube in maps.items()]
    found = power_spectra(*fields, box=side, cic=cic, threads=threads)
    power = np.array([each for each in (found.pk_a, found.pk_b, found.pk_ab) if each is not None])
    power[:, np.arange(1, len(found.k) + 1) > effects.last_mode(side)] = 0
    means = np.array([cube.mean(dtype=float) for cube in maps.values()])
    for index, (tracer, cube) in enumerate(maps.items()):
        if effects.is_signed(tracer):
            least = ROUNDING * float(cube.std())
            means[index] *= abs(means[index]) > least
            removed = power[index] < least**2 * side**3 / cube.size
            power[index, removed] = power[-1, removed] = 0
    return {"means": means} | {f"{name}_pk": values for name, values in zip([*maps, "cross"], power, strict=False)}
