import numpy as np
import pytest
from scipy import stats

from tracerfield.errors import TracerfieldError
from tracerfield.inference.transfer import audit_summary, measure_unfamiliar, transfer_summary

BOUNDS = np.array([[0.2, 0.4], [0.7, 0.9]])
WIDTH = 0.005


class Gaussian:
    bounds = BOUNDS

    def __init__(self, centre, rng):
        self.normal, self.rng = stats.multivariate_normal(centre, WIDTH**2), rng

    def log_density(self, theta):
        return np.atleast_1d(self.normal.logpdf(theta))

    def sample(self, count):
        if self.normal.mean[0] > 0.4:
            raise TracerfieldError("No draw fell inside the prior.")
        return self.normal.rvs(count, self.rng), 1.0


@pytest.mark.parametrize("shift", [0, 1])
def test_the_transfer_test_finds_a_known_bias(shift):
    rng = np.random.default_rng(0)
    truths = rng.uniform([0.25, 0.75], [0.35, 0.85], (200, 2))
    centres = truths + WIDTH * (rng.normal(size=truths.shape) + np.array([shift, 0]))
    found = transfer_summary(
        [measure_unfamiliar(Gaussian(c, rng), t) for c, t in zip(centres, truths, strict=True)], BOUNDS
    )
    assert [found["omega_m_in_widths"], found["sigma_8_in_widths"]] == pytest.approx([shift, 0], abs=0.2)
    assert found["omega_m_width"] == pytest.approx(WIDTH, rel=0.02)
    assert found["coverage_68"] == pytest.approx(stats.ncx2(2, shift**2).cdf(-2 * np.log(0.32)), abs=0.08)
    assert found["log_prob"] == pytest.approx(-np.log(2 * np.pi * WIDTH**2) - 1 - shift**2 / 2, abs=0.25)


def test_a_posterior_outside_the_prior_is_scored_and_not_an_error():
    test = measure_unfamiliar(Gaussian([0.5, 0.8], None), np.array([0.3, 0.8]))
    assert test.credibility > 0.999
    assert -np.inf < test.log_prob < -100


def test_the_audit_separates_the_matter_from_the_label():
    rng = np.random.default_rng(0)
    matter, labels = rng.uniform(*BOUNDS.T, (2, 400, 2))
    rows = audit_summary([0.2, 0.9] * matter + [0.7, 0] * labels + rng.normal(0, 0.01, (400, 2)), matter, labels)
    assert np.allclose(
        [[row["slope_on_matter"], row["slope_on_label"]] for row in rows], [[0.2, 0.7], [0.9, 0]], atol=0.03
    )
    assert rows[0]["slope_on_label_error"] == pytest.approx(0.01 / (0.2 / 12**0.5) / 20, rel=0.15)
