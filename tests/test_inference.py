import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import expon, multivariate_normal

from tracerfield.errors import TracerfieldError
from tracerfield.inference import metrics
from tracerfield.inference.maf import MafPosterior
from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.inference.regions import density_grid, ellipse_fom, mean_grid, prior_fom
from tracerfield.learning.batches import Stream
from tracerfield.learning.loop import fit
from tracerfield.settings.sections import Training

BOUNDS = np.array([[0.2, 0.4], [0.7, 0.9]])
NOISE = np.array([[1, -0.7], [-0.7, 1]]) * 0.015**2


class Gaussian:
    """The exact posterior of theta + noise under the uniform prior."""

    bounds = BOUNDS

    def __init__(self, centre, covariance=NOISE):
        self.normal = multivariate_normal(centre, covariance, seed=0)
        self.log_density = lambda theta: np.atleast_1d(self.normal.logpdf(theta))

    def sample(self, count):
        draws = self.normal.rvs(200 * count if self.normal.pdf(self.normal.mean.clip(*BOUNDS.T)) < 50 else 30 * count)
        inside = draws[((draws > BOUNDS[:, 0]) & (draws < BOUNDS[:, 1])).all(axis=1)]
        return inside[:count], len(inside) / len(draws)


def gaussian_area(covariance):
    return -2 * np.pi * np.log(0.32) * np.sqrt(np.linalg.det(covariance))


def observe(rng, count):
    theta = rng.uniform(*BOUNDS.T, (count, 2))
    return theta + rng.multivariate_normal([0, 0], NOISE, count), theta


@given(st.floats(-4.5, -1.8), st.floats(-4.5, -1.8), st.floats(-0.998, 0.998))
def test_area_of_a_gaussian(log_first, log_second, correlation):
    widths = 10.0 ** np.array([log_first, log_second])
    covariance = np.outer(widths, widths) * [[1, correlation], [correlation, 1]]
    measured = metrics.measure(Gaussian([0.3, 0.8], covariance), np.array([0.3, 0.8]))
    assert measured.grid.area() == pytest.approx(gaussian_area(covariance), rel=0.01)
    assert 1 / ellipse_fom(measured.samples) == pytest.approx(gaussian_area(covariance), rel=0.1)


def test_area_of_the_prior():
    samples = np.random.default_rng(0).uniform(*BOUNDS.T, (1000, 2))
    grid = density_grid(lambda theta: np.zeros(len(theta)), samples, BOUNDS)
    assert 1 / grid.area() == pytest.approx(prior_fom(BOUNDS), rel=1e-9)
    assert prior_fom(BOUNDS) == pytest.approx(36.8, abs=0.05)


def test_a_gaussian_cut_by_the_prior_is_renormalised():
    covariance, corner = np.eye(2) * 0.01**2, BOUNDS[:, 0]
    posterior = Gaussian(corner, covariance)
    measured = metrics.measure(posterior, corner)
    assert measured.grid.area() == pytest.approx(gaussian_area(covariance) / 4, rel=0.01)
    assert measured.log_prob == pytest.approx(posterior.normal.logpdf(corner) + np.log(4), abs=0.01)


@pytest.mark.parametrize("scale", [1e-2, 1e-5])
def test_area_of_a_posterior_piled_against_the_edge(scale):
    falling, rng = expon(0.2, scale), np.random.default_rng(0)
    samples = np.column_stack([falling.rvs(250, rng), rng.uniform(0.7, 0.9, 250)])
    grid = density_grid(lambda theta: falling.logpdf(theta[:, 0]), samples, BOUNDS)
    assert grid.area() == pytest.approx(-scale * np.log(0.32) * 0.2, rel=0.01)


def test_area_of_a_curved_posterior_is_not_that_of_its_ellipse():
    """A shear of a Gaussian keeps its areas."""
    covariance = np.diag([0.015, 0.003]) ** 2
    normal = multivariate_normal([0.3, 0.74], covariance, seed=0)

    def bend(theta):
        return np.outer(30 * (theta[:, 0] - 0.3) ** 2, [0, 1])

    straight = normal.rvs(1000)
    samples = straight + bend(straight)
    grid = density_grid(lambda theta: normal.logpdf(theta - bend(theta)), samples, BOUNDS)
    assert grid.area() == pytest.approx(gaussian_area(covariance), rel=0.01)
    assert 1 / ellipse_fom(samples) > 2 * grid.area()


def test_mean_of_two_separate_posteriors_gives_each_half():
    grids = [
        metrics.measure(Gaussian(centre, NOISE * scale), np.zeros(2)).grid
        for centre, scale in (([0.25, 0.8], 0.1), ([0.35, 0.8], 0.4))
    ]
    mean = mean_grid(grids)
    assert mean.mass[mean.centres[0] < 0.29].sum() == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize(("scale", "coverage"), [(1, 0.68), (0.25, 1 - 0.32**0.25)])
def test_coverage_of_exact_and_overconfident_posteriors(scale, coverage):
    rng = np.random.default_rng(0)
    observed = rng.multivariate_normal([0.3, 0.8], NOISE / 4, 300)
    tests = [metrics.measure(Gaussian(x, NOISE / 4 * scale), np.array([0.3, 0.8])) for x in observed]
    assert metrics.calibration_summary(tests, BOUNDS)["coverage_68"] == pytest.approx(coverage, abs=0.06)


def test_bias_has_its_sign_size_and_error():
    rng, truth = np.random.default_rng(0), np.array([0.3, 0.8])
    observed = rng.multivariate_normal(truth * [1.02, 0.99], NOISE / 4, 100)
    bias = metrics.bias_summary([metrics.measure(Gaussian(x, NOISE / 4), truth) for x in observed], rng)
    assert bias["omega_m_percent_error"] == pytest.approx(100 * 0.0075 / 0.3 / np.sqrt(100), rel=0.3)
    assert bias["omega_m_percent"] == pytest.approx(2, abs=3 * bias["omega_m_percent_error"])
    assert bias["sigma_8_percent"] == pytest.approx(-1, abs=3 * bias["sigma_8_percent_error"])


@pytest.fixture(scope="module", params=["unbounded", "bounded", "mixture"])
def trained(request):
    x, theta = observe(np.random.default_rng(0), 12000)
    torch.manual_seed(1)
    if request.param == "mixture":
        posterior = MixturePosterior(Standardise(), 2, BOUNDS, 2, 2, 4, 32)
    else:
        posterior = MafPosterior(Standardise(), 2, BOUNDS, 5, 32, request.param == "bounded")
    streams = [Stream(rows, lambda rows: (x[rows], theta[rows])) for rows in (range(10000), range(10000, 12000))]
    schedule = Training(learning_rate=5e-3, batch_size=256, patience=70, max_epochs=70, gradient_clip=5, anneal=True)
    posterior.load_weights(fit(posterior, *streams, schedule, 0).best("loss"))
    return posterior


class Standardise(torch.nn.Module):
    def forward(self, x):
        return (x - torch.tensor([0.3, 0.8])) / 0.06


def test_inference_recovers_a_known_posterior(trained):
    x, theta = observe(np.random.default_rng(1), 300)
    torch.manual_seed(0)
    ours = list(map(metrics.measure, trained.given(torch.tensor(x, dtype=torch.float32)), theta, strict=True))
    exact = list(map(metrics.measure, map(Gaussian, x), theta, strict=True))
    pairs = list(zip(ours, exact, strict=True))
    assert np.median([a.grid.area() / b.grid.area() for a, b in pairs]) == pytest.approx(1, abs=0.1)
    assert np.median([np.abs(a.samples.mean(0) - b.samples.mean(0)) / b.samples.std(0) for a, b in pairs]) < 0.15
    assert np.mean([b.log_prob - a.log_prob for a, b in pairs]) < 0.06
    assert metrics.calibration_summary(ours, BOUNDS)["coverage_68"] == pytest.approx(0.68, abs=0.07)


def test_sampling_gives_up_when_the_flow_misses_the_prior(trained):
    (conditioned,) = trained.given(torch.tensor([[0.3, 0.8]]))
    conditioned.bounds = BOUNDS + 5
    with pytest.raises(TracerfieldError, match="inside the prior"):
        conditioned.sample(10)


@given(st.integers(2, 3), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_one_observations_flow_is_sbis(device, parameters, hidden, transforms, bounded):
    torch.manual_seed(hidden)
    bounds = np.array([[0.2, 0.4], [0.7, 0.9], [1, 2]])[:parameters]
    posterior = MafPosterior(torch.nn.Identity(), 4, bounds, transforms, hidden, bounded).to(device)
    for weights in posterior.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    latent = torch.randn(2, 4, device=device)
    theta = np.random.default_rng(0).uniform(*bounds.T, (50, parameters))
    expected = posterior.flow.log_prob(latent.new_tensor(theta)[:, None], latent[1:])[:, 0].detach().cpu()
    assert np.allclose(posterior.given(latent)[1].log_density(theta), expected, rtol=1e-4, atol=1e-4)
