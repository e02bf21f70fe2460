"""FoM, bias and coverage over a test set of posteriors."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracerfield.bootstrap import error_of, resampled
from tracerfield.inference.regions import DensityGrid, box_area, density_grid, ellipse_fom, prior_fom
from tracerfield.parameters import COSMOLOGY

SAMPLES = 1000
# Enough to place the grid, which is all that coverage needs them for.
FEW_SAMPLES = 250


class Distribution(Protocol):
    """One observation's posterior."""

    bounds: np.ndarray

    def log_density(self, theta: np.ndarray) -> np.ndarray: ...
    def sample(self, count: int) -> tuple[np.ndarray, float]: ...


class Measured(NamedTuple):
    """What is kept of one test observation."""

    truth: np.ndarray  # (2,)
    samples: np.ndarray  # (count, 2), inside the prior
    acceptance: float  # the share of the flow's draws that fell inside the prior
    grid: DensityGrid
    log_prob: float  # ln of the renormalised density at the truth
    credibility: float  # the level of the highest-density region that just holds the truth


def measure(posterior: Distribution, truth: np.ndarray, count: int = SAMPLES) -> Measured:
    """Sample and tabulate one posterior."""
    samples, acceptance = posterior.sample(count)
    return scored(posterior, truth, samples, acceptance, density_grid(posterior.log_density, samples, posterior.bounds))


def scored(
    posterior: Distribution, truth: np.ndarray, samples: np.ndarray, acceptance: float, grid: DensityGrid
) -> Measured:
    """A tabulated posterior, held against the truth."""
    at_truth = posterior.log_density(truth[None])[0]
    return Measured(truth, samples, acceptance, grid, at_truth - grid.log_norm, grid.mass_above(at_truth))


def fom_summary(tests: Sequence[Measured], bounds: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """The median FoM (the paper's Table 3), with the central 68% of its bootstrap over observations."""
    foms = np.array([1 / test.grid.area() for test in tests])
    low, high = np.quantile(resampled(np.median, foms, rng), [0.16, 0.84])
    return {
        "fom": np.median(foms),
        "fom_low": low,
        "fom_high": high,
        "fom_over_prior": np.median(foms) / prior_fom(bounds),
        "prior_fom": prior_fom(bounds),
        "ellipse_fom": np.median([ellipse_fom(test.samples) for test in tests]),
    }


def bias_summary(tests: Sequence[Measured], rng: np.random.Generator) -> dict[str, float]:
    """100 (median - truth) / truth of the pooled samples (Table 4), for tests that share one truth.

    The error is a bootstrap over observations. The width is the median posterior standard deviation.
    """
    samples = np.stack([test.samples for test in tests])
    summary = {}
    for name, truth, values in zip(COSMOLOGY, tests[0].truth, np.moveaxis(samples, -1, 0), strict=True):
        offset = np.median(values) - truth
        error = error_of(np.median, values, rng)
        width = np.median(values.std(axis=1))
        summary[f"{name}_percent"] = 100 * offset / truth
        summary[f"{name}_percent_error"] = 100 * error / truth
        summary[f"{name}_in_widths"] = offset / width
        summary[f"{name}_width"] = width
    return summary


def calibration_summary(tests: Sequence[Measured], bounds: np.ndarray) -> dict[str, Any]:
    """Log-probability and coverage, for tests whose truths were drawn from the prior."""
    log_prob = np.array([test.log_prob for test in tests])
    return coverage_summary(log_prob, np.array([test.credibility for test in tests]), bounds)


def coverage_summary(log_prob: np.ndarray, credibility: np.ndarray, bounds: np.ndarray) -> dict[str, Any]:
    """The same, from each test's two numbers."""
    return {
        "log_prob": log_prob.mean(),
        "log_prob_error": log_prob.std(ddof=1) / np.sqrt(len(log_prob)),
        "prior_log_prob": -np.log(box_area(bounds)),
        "coverage_68": np.mean(credibility <= 0.68),
        "coverage_95": np.mean(credibility <= 0.95),
        "tests": len(log_prob),
    }
