"""The validation status, on Gaussian posteriors whose faults are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tracerfield.inference.metrics import coverage_summary
from tracerfield.inference.validation import compute_coverage_band, summarise_errors, validate

BOUNDS = np.array([[0.1, 0.5], [0.6, 1.0]])
PARAMETERS = ("omega_m", "sigma_8")


def score_gaussian_posteriors(count=200, noise=0.02, width=0.02, bias=0.0, span=1.0, seed=0):
    rng = np.random.default_rng(seed)
    truths = BOUNDS.mean(axis=1) + span * rng.uniform(-0.2, 0.2, (count, 2))
    means = truths + rng.normal([bias * width, 0], noise, (count, 2))
    squared_distances = (((means - truths) / width) ** 2).sum(axis=1)
    log_prob = stats.norm(means, width).logpdf(truths).sum(axis=1)
    scores = coverage_summary(log_prob, stats.chi2(2).cdf(squared_distances), BOUNDS)
    return scores | summarise_errors(means, np.full_like(means, width), truths, BOUNDS, PARAMETERS)


@pytest.mark.parametrize(
    ("faults", "status", "reason"),
    [
        ({}, "passed", "holds on 200"),
        ({"width": 0.013}, "failed", "68% region covers"),
        ({"width": 0.03}, "failed", "68% region covers"),
        ({"bias": 0.7, "noise": 0.018}, "failed", "Omega_m is biased by +0.6"),
        ({"noise": 0.2, "width": 0.2}, "failed", "below the prior's"),
        ({"count": 19, "bias": 3}, "untested", "it has 19 held-out target boxes"),
        ({"span": 0}, "untested", "do not span the prior"),
    ],
)
def test_status_names_known_fault(faults, status, reason):
    validation = validate("calibrated", [score_gaussian_posteriors(**faults)], PARAMETERS)
    assert validation.status == status and reason in validation.reason


@pytest.mark.parametrize(("verdict", "status"), [("too few tests", "untested"), ("overconfident", "failed")])
def test_good_targets_do_not_make_up_for_calibration(verdict, status):
    assert validate(verdict, [score_gaussian_posteriors()], PARAMETERS).status == status


def test_no_test_set_is_untested():
    assert validate("calibrated", [], PARAMETERS).status == "untested"


@pytest.mark.parametrize(("width", "status"), [(0.008, "failed"), (0.05, "passed")])
def test_boxes_at_one_point_can_only_show_overconfidence(width, status):
    test_sets = [score_gaussian_posteriors(), score_gaussian_posteriors(27, width=width, span=0)]
    assert validate("calibrated", test_sets, PARAMETERS).status == status


def test_smallest_test_set_tells_bias_of_one_width_from_none():
    def compute_pass_rate(bias):
        test_sets = [score_gaussian_posteriors(20, bias=bias, seed=seed) for seed in range(200)]
        return np.mean([validate("calibrated", [scores], PARAMETERS).status == "passed" for scores in test_sets])

    assert compute_pass_rate(0) > 0.95 and compute_pass_rate(1) < 0.15


@given(st.sampled_from([0.68, 0.95]), st.integers(2, 3000), st.integers(1, 60))
def test_coverage_band_matches_scipy(level, test_count, check_count):
    expected = np.array(stats.binom.interval(1 - 0.05 / check_count, test_count, level)) / test_count
    assert np.array_equal(compute_coverage_band(level, test_count, check_count), expected)
