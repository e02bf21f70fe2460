import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.inference.regions import DensityGrid

BOUNDS = np.array([[0.2, 0.4], [0.7, 0.9], [-5, 5]])


def random_posterior(seed, parameters=2, members=3, components=2):
    torch.manual_seed(seed)
    posterior = MixturePosterior(torch.nn.Identity(), 4, BOUNDS[:parameters], members, components, 3, 8)
    for weights in posterior.parameters():
        weights.data += 0.15 * torch.randn_like(weights)
    return posterior, torch.randn(5, 4)


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 3))
def test_all_the_mass_is_inside_the_prior_and_the_draws_follow_it(seed, members, components):
    posterior, observed = random_posterior(seed, 2, members, components)
    one = posterior.given(observed)[1]
    grid = DensityGrid.tabulate(one.log_density, np.linspace(*BOUNDS[:2].T, 201).T)
    assert grid.log_norm == pytest.approx(0, abs=0.005)
    samples, acceptance = one.sample(20_000)
    shares = np.histogram2d(*samples.T, 4, BOUNDS[:2])[0] / len(samples)
    assert acceptance == 1
    assert np.allclose(shares, grid.mass.reshape(4, 50, 4, 50).sum(axis=(1, 3)), atol=0.015)


@pytest.mark.parametrize("parameters", [1, 2, 3])
def test_the_validation_loss_is_that_of_the_posterior_that_is_tested(device, parameters):
    posterior, observed = (each.to(device) for each in random_posterior(0, parameters))
    theta = np.random.default_rng(0).uniform(*BOUNDS[:parameters].T, (5, parameters))
    tested = [each.log_density(at[None])[0] for each, at in zip(posterior.given(observed), theta, strict=True)]
    ensemble = posterior.eval().loss(observed, observed.new_tensor(theta)).item()
    assert ensemble == pytest.approx(-np.mean(tested), abs=1e-4)
    assert posterior.train().loss(observed, observed.new_tensor(theta)).item() > ensemble


@pytest.mark.parametrize(("centre", "width"), [(0.3, 0.2), (-1, 0.05), (1.5, 0.1), (-60, 0.5), (0, 7)])
def test_one_component_is_scipys_truncated_normal_however_far_outside(centre, width):
    posterior = MixturePosterior(torch.nn.Identity(), 1, np.array([[-1, 1]]), 1, 1, 1, 1)
    posterior.last.weight.data.zero_()
    posterior.last.bias.data[:] = torch.tensor([0, centre, np.log(width)])
    (one,) = posterior.given(torch.zeros(1, 1))
    exact, points = stats.truncnorm((-1 - centre) / width, (1 - centre) / width, centre, width), np.linspace(-1, 1, 9)
    assert np.allclose(one.log_density(points[:, None]), exact.logpdf(points), rtol=1e-4, atol=1e-4)
    torch.manual_seed(0)
    assert stats.kstest(one.sample(2000)[0][:, 0], exact.cdf).pvalue > 0.01
