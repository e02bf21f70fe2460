"""How closely painted maps follow their targets."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracerfield.bootstrap import error_of
from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.parameters import NAMES, TRACERS, USED_SHARE_OF_NYQUIST, Parameters

# In units of the Nyquist wavenumber: five bands over the paper's scales, and two more to the corner of the grid.
BAND_EDGES = np.r_[np.linspace(0, USED_SHARE_OF_NYQUIST, 6), 1.0, 1.8]
HALVED = ("omega_m", "sigma_8", "a_sn1")
LEAST_BOXES_IN_A_HALF = 2
# log10 of a voxel's value. Values beyond fall in the end bins.
HISTOGRAM_RANGE = -4.125, 3.875
HISTOGRAM_EDGES = np.linspace(*HISTOGRAM_RANGE, 33)


class Statistics(NamedTuple):
    """Of the maps of some boxes. `spectra` names the tracers and, if there are two, their cross spectrum."""

    spectra: tuple[str, ...]
    k: np.ndarray  # h/Mpc, (bins,), to the corner of the grid
    k_over_nyquist: np.ndarray
    modes: np.ndarray  # (bins,)
    power: np.ndarray  # of the overdensities, (boxes, spectra, bins)
    mean: np.ndarray  # (boxes, tracers)
    histogram: np.ndarray  # the share of all voxels in each bin, (tracers, bins)
    nyquist_bins: int  # the bins up to the Nyquist wavenumber

    @classmethod
    def of(cls, boxes: Iterable[np.ndarray], side: float, cic: bool, tracers: Sequence[str] = TRACERS) -> Statistics:
        """Measure maps (tracers, n, n, n) of `side` Mpc/h."""
        power, mean, histogram = [], [], []
        for maps in boxes:
            spectra = power_spectra(*map(overdensity, maps), box=side, cic=cic)
            power.append([pk for pk in (spectra.pk_a, spectra.pk_b, spectra.pk_ab) if pk is not None])
            mean.append(maps.mean(axis=(1, 2, 3), dtype=float))
            logs = np.log10(maps).clip(*HISTOGRAM_RANGE)
            histogram.append(
                [np.histogram(log, len(HISTOGRAM_EDGES) - 1, HISTOGRAM_RANGE)[0] / log.size for log in logs]
            )
        return cls(
            (*tracers, "cross") if len(tracers) > 1 else tuple(tracers),
            spectra.k,
            spectra.k * side / (np.pi * maps.shape[1]),
            spectra.modes,
            np.array(power),
            np.array(mean),
            np.mean(histogram, axis=0),
            maps.shape[1] // 2,
        )


def correlation(power: np.ndarray) -> np.ndarray:
    """r between the tracers, (boxes, bins), from spectra (boxes, 3, bins)."""
    return power[:, 2] / np.sqrt(power[:, 0] * power[:, 1])


def power_error(painted: Statistics, target: Statistics) -> float:
    """The mean of |ln(painted P / target P)| over the boxes, the tracers and the scales that inference uses."""
    used = slice(round(USED_SHARE_OF_NYQUIST * target.nyquist_bins))
    with np.errstate(divide="ignore"):
        return float(np.abs(np.log(painted.power[:, :2, used] / target.power[:, :2, used])).mean())


def band_residuals(found: Statistics, target: Statistics, parameters: np.ndarray) -> Iterator[dict[str, Any]]:
    """The median over boxes of found / target - 1, or for r of found - target, with its bootstrap error.

    Spectra are averaged over the modes of each band. Each half of a range is cut at the CAMELS fiducial value.
    """
    edges = BAND_EDGES
    weights = (np.digitize(target.k_over_nyquist, edges) == np.arange(1, len(edges))[:, None]) * target.modes
    filled = np.flatnonzero(weights.any(axis=1))
    ours, theirs = (each.power @ weights[filled].T for each in (found, target))
    residuals = dict(zip(target.spectra, (ours / theirs - 1).swapaxes(0, 1), strict=True))
    if "cross" in residuals:
        residuals["r"] = correlation(ours) - correlation(theirs)
    for subset, rows in _subsets(parameters).items():
        for quantity, values in residuals.items():
            for band, column in zip(filled, values.T, strict=True):
                place = {"k_over_nyquist_low": edges[band], "k_over_nyquist_high": edges[band + 1]}
                yield {"subset": subset, "quantity": quantity, **place, **_median(column[rows])}
        for tracer, column in zip(target.spectra, (found.mean / target.mean - 1).T, strict=False):
            yield {"subset": subset, "quantity": f"{tracer}_mean", **_median(column[rows])}


def _subsets(parameters: np.ndarray) -> dict[str, np.ndarray]:
    subsets = {"all": np.ones(len(parameters), bool)}
    for name in HALVED:
        low = parameters[:, NAMES.index(name)] < getattr(Parameters(), name)
        if min(low.sum(), (~low).sum()) >= LEAST_BOXES_IN_A_HALF:
            subsets |= {f"low {name}": low, f"high {name}": ~low}
    return subsets


def _median(values: np.ndarray) -> dict[str, float]:
    error = {"error": error_of(np.median, values)} if len(values) > 1 else {}
    return {"median_residual": np.median(values), **error, "boxes": len(values)}
