"""The validation status of a posterior: whether it holds on held-out target boxes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import bdtr

from tracerfield.parameters import LABELS, MIN_TEST_BOXES

Status = Literal["passed", "failed", "untested"]
Scores = Mapping[str, Any]

LEVELS = (68, 95)
FALSE_ALARMS = 0.05
# With fewer tests, the checks of calibration could hardly fail.
MIN_CALIBRATION_TESTS = 50
TOO_FEW_TESTS = "too few tests"
MAX_BIAS_IN_WIDTHS = 0.5
# Test boxes span the prior if their truths cover this fraction of each parameter's range.
MIN_SPAN = 0.6


class Validation(NamedTuple):
    """A status, and its cause as a clause."""

    status: Status
    reason: str

    def as_columns(self) -> dict[str, str]:
        """Return the two fields under the names that tables and JSON files use."""
        return {"validation": self.status, "validation_reason": self.reason}


def compute_coverage_band(level: float | np.ndarray, test_count: int, check_count: int = 1) -> np.ndarray:
    """Return the (low, high) coverage that a calibrated posterior gives in all checks, 95 times in 100 or more."""
    # The binomial quantiles, without the second that scipy.stats takes to import.
    cumulative = bdtr(np.arange(test_count + 1), test_count, np.asarray(level)[..., None])
    tail = FALSE_ALARMS / check_count / 2
    return np.array([(cumulative < probability).sum(-1) for probability in (tail, 1 - tail)]) / test_count


def summarise_errors(
    means: np.ndarray, widths: np.ndarray, truths: np.ndarray, bounds: np.ndarray, parameters: Sequence[str]
) -> dict[str, Any]:
    """Return each parameter's bias and rms error, from posterior means, deviations and truths (tests, parameters).

    The bias is the mean of (posterior mean - truth) over the mean width. `bounds` (parameters, 2) is the prior.
    """
    scores: dict[str, Any] = {"spans_prior": bool((np.ptp(truths, axis=0) >= MIN_SPAN * np.ptp(bounds, axis=1)).all())}
    for name, errors, width in zip(parameters, (means - truths).T, widths.mean(axis=0), strict=True):
        scores[f"{name}_in_widths"] = float(errors.mean() / width)
        scores[f"{name}_in_widths_error"] = float(errors.std(ddof=1) / width / np.sqrt(len(errors)))
        scores[f"{name}_width"] = float(width)
        scores[f"{name}_rmse"] = float(np.sqrt(np.mean(errors**2)))
    return scores


def validate(
    calibration_verdict: str, test_sets: Sequence[Scores], parameters: Sequence[str], scenario_count: int = 1
) -> Validation:
    """Return the status of a posterior, from its verdict on its own simulations and its scores on sets of targets.

    Each set has the scores of `coverage_summary` and `summarise_errors`. The coverage bands hold for a table of
    `scenario_count` posteriors at once.
    """
    large_sets = [scores for scores in test_sets if scores["tests"] >= MIN_TEST_BOXES]
    is_tested = any(scores.get("spans_prior") for scores in large_sets)
    failed_criteria = []
    if calibration_verdict not in ("calibrated", TOO_FEW_TESTS):
        failed_criteria.append(f"it is not calibrated on its own simulations ({calibration_verdict})")
    for scores in large_sets if is_tested else ():
        failed_criteria += _find_failed_criteria(scores, parameters, len(LEVELS) * len(large_sets) * scenario_count)
    if failed_criteria:
        return Validation("failed", "; ".join(failed_criteria))
    if not is_tested:
        count = max((scores["tests"] for scores in test_sets), default=0)
        if count >= MIN_TEST_BOXES:
            return Validation("untested", f"its {count} held-out target boxes do not span the prior")
        return Validation("untested", f"it has {count} held-out target boxes, and a test needs {MIN_TEST_BOXES}")
    if calibration_verdict == TOO_FEW_TESTS:
        return Validation("untested", f"its calibration needs {MIN_CALIBRATION_TESTS} test simulations, and has fewer")
    return Validation("passed", f"it holds on {sum(scores['tests'] for scores in large_sets)} held-out target boxes")


def _find_failed_criteria(scores: Scores, parameters: Sequence[str], check_count: int) -> Iterator[str]:
    """Yield each criterion that one set fails. Boxes at one point can only show overconfidence."""
    spans_prior = scores.get("spans_prior")
    for level in LEVELS:
        coverage = scores[f"coverage_{level}"]
        low, high = compute_coverage_band(level / 100, scores["tests"], check_count)
        if coverage < low or (spans_prior and coverage > high):
            yield f"its {level}% region covers {coverage:.0%} of {scores['tests']} targets, not {low:.0%} to {high:.0%}"
    if not spans_prior:
        return
    for name in parameters:
        bias, error = scores[f"{name}_in_widths"], scores[f"{name}_in_widths_error"]
        if not abs(bias) - error < MAX_BIAS_IN_WIDTHS:
            yield f"{LABELS.get(name, name)} is biased by {bias:+.2f} +- {error:.2f} widths on the targets"
    if not (gain := scores["log_prob"] - scores["prior_log_prob"]) >= 0:
        yield f"its log-probability on the targets is {-gain:.2f} nats below the prior's"
