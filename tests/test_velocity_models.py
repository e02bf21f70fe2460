"""The flows and the spline posterior on exactly known distributions, and the way from fields to single galaxies."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tracerfield.inference.spline import SplinePosterior
from tracerfield.learning.batches import Stream
from tracerfield.learning.loop import fit
from tracerfield.learning.resnet import ResNet
from tracerfield.velocity import scores
from tracerfield.velocity.catalog import Scatter, Surroundings, solve
from tracerfield.velocity.flow import GuidedFlow, Path, PlainFlow, VelocityFlow, white_noise
from tracerfield.velocity.linear import LinearTheory

THEORY, BOUNDS = LinearTheory(7.8, 0), np.array([[0.1, 0.5], [0.6, 1.0], [1.0, 3.0]])
PARAMETERS = torch.tensor([0.3, 0.8, 2.0])


def schedule(**changes):
    usual = {"gradient_clip": 1.0, "anneal": True, "weight_decay": 0, "settling_epochs": 0, "muon": 0, "patience": 99}
    return SimpleNamespace(**usual | changes)


def galaxies_of(count):
    return torch.tensor(np.random.default_rng(0).lognormal(-0.125, 0.5, (count, 8, 8, 8))).float()


@pytest.mark.parametrize("kind", [GuidedFlow, PlainFlow])
@torch.no_grad()
def test_the_paths_end_maps_to_velocities_and_back(kind):
    torch.manual_seed(0)
    flow, galaxies = kind(THEORY, "wiener", 4), galaxies_of(2)
    for weights in flow.parameters():
        weights += 0.05 * torch.randn_like(weights)
    path, noise = flow.path(galaxies, PARAMETERS.expand(2, 3)), white_noise([1, 2], galaxies)
    assert torch.allclose(path.to_target(path.to_velocity(noise))[0], noise, atol=1e-3)


def test_the_solver_carries_noise_to_a_known_gaussian():
    class Exact(VelocityFlow):
        """For a target of mean 2 and deviation 0.5."""

        def path(self, galaxies, parameters):
            def speed(y, angle):
                cos, sin = angle.cos(), angle.sin()
                return 2 * cos + (0.25 - 1) * sin * cos * (y - 2 * sin) / (cos**2 + 0.25 * sin**2)

            return Path(speed, lambda y: y, None)

    noise = white_noise([1], galaxies_of(1))
    (coarse,), (fine,) = (Exact(THEORY, "wiener").sample(None, None, [noise], steps) for steps in (5, 20))
    errors = [(each - (2 + 0.5 * noise)).abs().max() for each in (coarse, fine)]
    assert errors[1] < min(2e-3, errors[0] / 10)


def test_the_guided_flow_learns_a_known_posterior():
    """The truth is linear theory, a local term, and noise of 40 km/s or, in dense voxels, 120."""
    galaxies, parameters = galaxies_of(208), PARAMETERS.expand(208, 3)
    mean = THEORY(galaxies, parameters, "wiener") + 150 * galaxies.log()[:, None]
    dense = (galaxies > 1)[:, None].expand_as(mean)
    truth = mean + torch.where(dense, 120, 40) * white_noise(range(208), galaxies)

    def read(rows):
        return galaxies[rows].numpy(), parameters[rows].numpy(), truth[rows].numpy(), rows + 1000

    torch.manual_seed(0)
    flow = GuidedFlow(THEORY, "wiener", 8)
    settings = schedule(learning_rate=1e-2, batch_size=4, max_epochs=6, muon=2)
    flow.load_weights(fit(flow, Stream(range(200), read), Stream(range(200, 208), read), settings, 0).best())
    noise = white_noise(range(500, 508), galaxies)
    first, second = flow.sample(galaxies[200:], parameters[200:], [noise, -noise], 2)
    assert ((first + second) / 2 - mean[200:]).std() < 25
    scatter = (first - second) / 2
    assert scatter[dense[200:]].std() == pytest.approx(120, rel=0.15)
    assert scatter[~dense[200:]].std() == pytest.approx(40, rel=0.35)


def test_the_spline_flow_learns_a_known_posterior_inside_the_prior():
    rng, noise = np.random.default_rng(0), 0.05 * np.ptp(BOUNDS, axis=1)
    theta = rng.uniform(*BOUNDS.T, (3000, 3))
    observed = ((theta + noise * rng.normal(size=theta.shape) - BOUNDS.mean(1)) / (6 * noise)).astype(np.float32)
    torch.manual_seed(0)
    posterior = SplinePosterior(nn.Identity(), 3, BOUNDS, 2, [32, 32])

    def read(rows):
        return observed[rows], theta[rows]

    settings = schedule(learning_rate=1e-2, batch_size=100, max_epochs=30)
    posterior.load_weights(
        fit(posterior, Stream(range(2800), read), Stream(range(2800, 3000), read), settings, 0).best()
    )
    (central,) = posterior.given(torch.zeros(1, 3))
    samples, acceptance = central.sample(4000)
    assert acceptance == 1
    assert samples.std(axis=0) == pytest.approx(noise, rel=0.2)
    density = np.exp(central.log_density(rng.uniform(*BOUNDS.T, (60_000, 3))))
    assert density.mean() * np.ptp(BOUNDS, axis=1).prod() == pytest.approx(1, abs=0.15)


@torch.no_grad()
def test_the_resnet_is_periodic():
    torch.manual_seed(0)
    encoder, cubes = ResNet(3, 2, [8, 8], 5).eval(), torch.randn(2, 2, 8, 8, 8)
    assert torch.allclose(encoder(cubes.roll((4, 0, 4), (2, 3, 4))), encoder(cubes), atol=1e-5)


@given(st.integers(0, 2**31), st.floats(-2000, 2000))
def test_galaxies_find_their_real_places_in_a_smooth_flow(seed, bulk):
    side, rng = 250.0, np.random.default_rng(seed)

    def flow(x, y, z):
        x, y, z = (2 * np.pi * each / side for each in (x, y, z))
        return np.array([bulk + 1500 * np.sin(x) * np.cos(y), 400 * np.cos(x + z), 400 * np.sin(x)])

    field, real = flow(*np.indices((64,) * 3) * side / 64).astype(np.float32), rng.uniform(0, side, (200, 3))
    velocity, seen = flow(*real.T).T, real.copy()
    seen[:, 0] = (real[:, 0] + velocity[:, 0] / 100) % side
    found = solve([field, field], seen, side, threads=2)
    assert np.abs(found.mean - velocity).max() < 8
    assert found.variance.max() < 2
    assert not found.ambiguous.any()


def test_galaxies_near_a_collapsed_sheet_are_flagged():
    x = np.arange(64.0)
    field = np.zeros((3, 64, 64, 64), np.float32)
    field[0] = (-300 * (x - 32) * np.exp(-((x - 32) ** 2) / 18))[:, None, None]
    seen = np.array([[32, 5, 5], [33, 5, 5], [42, 5, 5], [0, 64, 64]], float)
    assert solve([field], seen, 64.0).ambiguous.tolist() == [True, True, False, False]


def test_the_mean_and_variance_are_over_the_draws():
    fields = [np.full((3, 8, 8, 8), value, np.float32) for value in (100, 300)]
    found = solve(fields, np.array([[1.0, 2, 3]]), 80.0)
    assert np.allclose(found.mean, 200) and np.allclose(found.variance, 100**2)


def test_the_scatter_recovers_what_the_grid_misses():
    rng = np.random.default_rng(0)
    around = Surroundings(rng.uniform(0, 4, 80_000), rng.normal(size=80_000), rng.uniform(0.2, 0.6, 80_000))
    variance, mean = rng.uniform(0, 60, (80_000, 3)) ** 2, np.outer(-1000 * around.speed**2 * around.slope, [1, 0, 0])
    total = np.sqrt(variance + (around.speed * (200 + 50 * around.density))[:, None] ** 2 * [1, 4, 4])
    scatter = Scatter.fit(mean + total * rng.normal(size=total.shape), variance, around)
    assert np.allclose(scatter.mean(np.zeros_like(mean), around), mean, rtol=0.03)
    assert np.allclose(scatter.spread(variance, around), total, rtol=0.08)


@pytest.mark.parametrize("pairs", [2, 8])
def test_the_voxels_interval_covers_68_percent_of_a_gaussian(pairs):
    noise = torch.randn(pairs + 1, 3, 24, 24, 24, generator=torch.Generator().manual_seed(0))
    assert scores.voxel_coverage(torch.stack([noise[1:], -noise[1:]], 1), noise[0]) == pytest.approx(0.683, abs=0.015)


def test_r_and_the_transfer_function_of_a_noisy_copy():
    truth, noise = torch.randn(2, 4, 48, 48, 48, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    found = scores.agreement(5 + 3 * truth + 4 * noise, truth)
    assert found["r"][:, 8:].mean(1) == pytest.approx(0.6, abs=0.015)
    assert found["transfer"][:, 8:].mean(1) == pytest.approx(5, rel=0.015)
    assert found["voxel_r"] == pytest.approx(0.6, abs=0.01)
