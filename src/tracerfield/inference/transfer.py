"""Whether a posterior that learnt from emulated maps has learnt the structure, or the emulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.inference.metrics import FEW_SAMPLES, Distribution, Measured, calibration_summary, measure, scored
from tracerfield.inference.regions import DensityGrid
from tracerfield.inference.validation import summarise_errors
from tracerfield.parameters import COSMOLOGY

# Even grids over the whole prior: one that places a mean, and one that stands in for samples.
COARSE, FINE = 48, 384


def on_the_prior(posterior: Distribution, size: int = COARSE) -> DensityGrid:
    """The density on an even grid. It needs no samples, of which an unfamiliar map may give none inside the prior."""
    low, high = posterior.bounds.T
    return DensityGrid.tabulate(posterior.log_density, np.linspace(low, high, size + 1).T)


def measure_unfamiliar(posterior: Distribution, truth: np.ndarray) -> Measured:
    """`measure`, for a posterior that may be far off. That is a result here, and not an error."""
    try:
        return measure(posterior, truth, FEW_SAMPLES)
    except TracerfieldError:
        return scored(posterior, truth, np.empty((0, len(truth))), 0.0, on_the_prior(posterior, FINE))


def transfer_summary(tests: Sequence[Measured], bounds: np.ndarray) -> dict[str, Any]:
    """Log-probability, coverage, bias and rms errors; and the mean of |posterior mean / truth - 1|."""
    means, widths = np.array([test.grid.moments() for test in tests]).swapaxes(0, 1)
    truths = np.array([test.truth for test in tests])
    relative_errors = np.abs(means / truths - 1).mean(axis=0)
    return (
        calibration_summary(tests, bounds)
        | summarise_errors(means, widths, truths, bounds, COSMOLOGY)
        | {f"{name}_relative_error": error for name, error in zip(COSMOLOGY, relative_errors, strict=True)}
        | {"fom": np.median([1 / test.grid.area() for test in tests])}
    )


def compare_log_probs(tests: Sequence[Measured], baseline_tests: Sequence[Measured]) -> dict[str, float]:
    """Return the mean gain over the training on targets alone, in nats, and its paired standard error."""
    gains = np.array([test.log_prob - baseline.log_prob for test, baseline in zip(tests, baseline_tests, strict=True)])
    return {"gain_over_targets": gains.mean(), "gain_over_targets_error": gains.std(ddof=1) / np.sqrt(len(gains))}


def audit_summary(means: np.ndarray, matter: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """How far each posterior mean follows the dark matter's value and the label's, all three being (boxes, 2).

    The slopes come from one linear fit to all four values. Too few boxes for that give no rows.
    """
    design = np.column_stack([matter, labels, np.ones(len(means))])
    if (spare := len(design) - design.shape[1]) < 1:
        return []
    slopes = np.linalg.lstsq(design, means)[0]
    variance = ((means - design @ slopes) ** 2).sum(axis=0) / spare
    errors = np.sqrt(np.outer(np.linalg.inv(design.T @ design).diagonal(), variance))
    return [
        {
            "parameter": name,
            "slope_on_matter": slopes[i, i],
            "slope_on_matter_error": errors[i, i],
            "slope_on_label": slopes[len(COSMOLOGY) + i, i],
            "slope_on_label_error": errors[len(COSMOLOGY) + i, i],
            "tests": len(means),
        }
        for i, name in enumerate(COSMOLOGY)
    ]
