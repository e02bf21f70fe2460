import numpy as np
import pytest
import torch
from scipy import stats

from tracerfield.inference import metrics
from tracerfield.inference.calibration import diagnose, needed_widening, sampled_tests
from tracerfield.inference.posterior import Conditioned
from tracerfield.inference.validation import compute_coverage_band
from tracerfield.report.calibration import calibration_table

BOUNDS = np.array([[0.2, 0.4], [0.7, 0.9]])
NOISE = 0.004


class Normal:
    def __init__(self, centre, width, rng):
        self.centre, self.width, self.rng = centre, width, rng

    def log_prob(self, theta):
        return -(((theta - self.centre) / self.width) ** 2).sum(axis=1) / 2 - np.log(2 * np.pi * self.width**2)

    def draw(self, count):
        return self.centre + self.width * self.rng.normal(size=(count, 2))


def posteriors(width=1.0, bias=0.0, count=500, seed=0):
    """Of a measurement with Gaussian noise. They are exact for a width of 1 and no bias."""
    rng = np.random.default_rng(seed)
    truths = rng.uniform(*BOUNDS.T, (count, 2))
    centres = truths + NOISE * (rng.normal(size=truths.shape) + np.array([bias, 0]))
    centres = centres.clip(*(BOUNDS + NOISE * width * np.array([-2, 2])).T)
    return [(Conditioned(Normal(c, NOISE * width, rng), BOUNDS), t) for c, t in zip(centres, truths, strict=True)]


@pytest.mark.parametrize(("width", "factor"), [(1, 1), (1.5, 1), (0.8, 1.25), (0.6, 1.67)])
def test_recalibration_undoes_a_known_overconfidence_and_narrows_nothing(width, factor):
    assert needed_widening(posteriors(width)) == pytest.approx(factor, rel=0.07)


def test_without_slack_few_tests_give_the_right_widening_on_average():
    sets = [posteriors(0.8, count=40, seed=seed) for seed in range(30)]
    assert np.mean([needed_widening(tests, slack=0) for tests in sets]) == pytest.approx(1.25, abs=0.04)
    assert np.mean(list(map(needed_widening, sets))) < 1.2


def test_a_widened_gaussian_is_the_wider_gaussian():
    centre = np.array([0.3, 0.8])
    wide = Conditioned(Normal(centre, NOISE, np.random.default_rng(0)), BOUNDS).widened(2)
    assert wide.sample(5000)[0].std(axis=0) == pytest.approx([2 * NOISE] * 2, rel=0.03)
    assert wide.log_density(centre[None])[0] == pytest.approx(-np.log(2 * np.pi * (2 * NOISE) ** 2), abs=0.01)


def test_credibility_from_samples_is_chi_squared():
    posterior = Conditioned(Normal(np.array([0.3, 0.8]), NOISE, np.random.default_rng(0)), BOUNDS)
    found = sampled_tests([(posterior, np.array([0.3 + 1.5 * NOISE, 0.8]))] * 5)["credibility"].mean()
    assert found == pytest.approx(stats.chi2(2).cdf(1.5**2), abs=0.02)


@pytest.mark.parametrize(
    ("faults", "verdict"),
    [
        ({}, "calibrated"),
        ({"width": 0.75}, "overconfident"),
        ({"width": 1.4}, "too wide"),
        ({"bias": 0.4, "width": 1.04}, "uneven ranks"),
        ({"count": 20}, "too few tests"),
    ],
)
def test_the_table_names_a_known_fault(faults, verdict):
    tests = [metrics.measure(*test, metrics.FEW_SAMPLES) for test in posteriors(**faults)]
    state = torch.get_rng_state()
    found = diagnose(np.array([test.samples for test in tests]), np.array([test.truth for test in tests]))
    assert torch.equal(state, torch.get_rng_state())
    row = {"scenario": "a", "targets": "stand-in", "widening": 1, "recalibration_tests": 0}
    table = calibration_table([(row | metrics.calibration_summary(tests, BOUNDS), found)])
    assert table.data[["verdict", "calibrated"]].to_numpy().tolist() == [[verdict, verdict == "calibrated"]]
    status = "untested" if verdict in ("calibrated", "too few tests") else "failed"
    assert f"a (!) {status}" in table.markdown and f"a (!) {status}" in table.latex


def test_the_band_holds_for_a_whole_table_at_once():
    found = np.random.default_rng(0).binomial(500, 0.68, (4000, 28)) / 500
    low, high = compute_coverage_band(0.68, 500, 28)
    assert 0.95 <= ((low <= found) & (found <= high)).all(axis=1).mean() < 0.975
