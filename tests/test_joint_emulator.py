import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tracerfield.emulator import joint, painter
from tracerfield.emulator.checks import Statistics, band_residuals
from tracerfield.emulator.joint import Joint
from tracerfield.emulator.mixture import Mixture
from tracerfield.fields.smoothing import smooth
from tracerfield.learning.batches import Stream
from tracerfield.learning.loop import fit
from tracerfield.parameters import ASTROPHYSICS, Parameters
from tracerfield.settings.sections import Training

PARAMETERS = np.array([Parameters()] * 2)
FLOORS = 1e-4, 1e-4


def untrained(smoothing=0.0, **options):
    """With random weights in place of the zeros that training starts from."""
    torch.manual_seed(0)
    emulator = Joint(4, 1e-2, FLOORS, smoothing, **options).eval()
    for weights in emulator.parameters():
        weights.data += 0.03 * torch.randn_like(weights)
    emulator.tracer_scaler.mean.fill_(-3)
    return emulator


@pytest.fixture(scope="module")
def density():
    return np.random.default_rng(0).lognormal(size=(2, 16, 16, 16)).astype("f4")


@given(st.integers(0, 1000))
def test_a_mixtures_draws_follow_its_probabilities(seed):
    rng = torch.Generator().manual_seed(seed)
    numbers = torch.randn(7, 1, generator=rng)
    edges = torch.tensor([0, 0.3, 1, 2, 5, 1e3])
    probability = Mixture(numbers.expand(7, 5), 0, 1).log_prob(edges[:-1], edges[1:]).exp().numpy()
    draws = Mixture(numbers.expand(7, 20_000), 0, 1).draw(*torch.rand(2, 20_000, generator=rng))
    assert probability.sum() == pytest.approx(np.mean(draws.numpy() < 1e3), abs=0.005)
    assert np.histogram(draws, edges)[0] / 20_000 == pytest.approx(probability, abs=0.015)


def test_one_component_is_scipys_weibull():
    numbers = torch.tensor([-50, 0, 0.5, 0.0])[:, None].expand(4, 3)
    low, high = torch.tensor([[0, 1, 4.0], [1, 2, 4.2]])
    expected = np.diff(stats.weibull_min(1.5, scale=np.e).cdf([low, high]), axis=0)[0]
    assert Mixture(numbers, 0, 2).log_prob(low, high).exp().numpy() == pytest.approx(expected, rel=1e-4)


def test_galaxies_are_whole_until_they_are_smoothed_and_floored(density):
    raw, maps = (untrained(radius).paint(density, PARAMETERS, [1, 2]) for radius in (0, 0.5))
    assert np.array_equal(raw[:, 0], raw[:, 0].round().clip(1e-4))
    assert raw[:, 0].max() >= 2
    assert np.allclose(maps[0, 0], smooth(raw[0, 0].round(), 16, 0.5).clip(1e-4), rtol=1e-5)


def test_no_draw_passes_twice_the_fullest_training_voxel(density):
    emulator = untrained()
    emulator.largest.copy_(torch.tensor([1, 0.25]))
    assert emulator.paint(density**8, PARAMETERS, [1, 2]).max(axis=(0, 2, 3, 4)).tolist() == [2, 0.5]


def test_the_noise_is_the_boxs_own(density):
    emulator = untrained()
    twice = np.stack([density[0]] * 2)
    (first, second), (again, _) = (emulator.paint(twice, PARAMETERS, seeds) for seeds in ([7, 8], [7, 9]))
    assert np.array_equal(first, again)
    assert np.mean(first[1] != second[1]) > 0.5


def test_the_likelihood_sees_just_what_the_draw_saw(density, monkeypatch):
    emulator, seen = untrained(), []
    monkeypatch.setattr(joint, "Mixture", lambda numbers, *rest: seen.append(numbers) or Mixture(numbers, *rest))
    inputs = torch.tensor(density), torch.tensor(PARAMETERS).float()
    with torch.no_grad():
        emulator.loss(*inputs, emulator.draw(*inputs, torch.tensor(emulator.noise([1, 2], (16,) * 3))))
    assert len(seen) == 32
    assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(seen[:16], seen[16:], strict=True))


def test_a_distant_region_changes_nothing():
    density = np.random.default_rng(0).lognormal(size=(1, 192, 8, 8)).repeat(2, axis=0)
    density[1, 88:104] *= 1000
    first, second = untrained().paint(density, PARAMETERS, [1, 1])
    assert np.allclose(first[:, :8], second[:, :8], rtol=1e-5)
    assert not np.allclose(first[:, 80:88], second[:, 80:88], rtol=1e-2)


def test_a_tiled_box_is_painted_as_tiles(density):
    emulator = untrained(0.5)
    large = emulator.paint(np.tile(density, (1, 2, 2, 2)), PARAMETERS)
    assert np.allclose(large, np.tile(emulator.paint(density, PARAMETERS), (1, 1, 2, 2, 2)), rtol=1e-3)


def test_only_its_conditions_reach_the_map(density):
    emulator = untrained(conditions=ASTROPHYSICS)
    maps = [
        emulator.paint(density, PARAMETERS * factors) for factors in (1, [1.2, 1.2, 1, 1, 1, 1], [1, 1, 2, 1, 1, 1])
    ]
    assert np.array_equal(maps[0], maps[1])
    assert not np.allclose(maps[0], maps[2], rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_each_precision_passes_the_check_and_draws_much_the_same(density, device, precision, monkeypatch):
    monkeypatch.setattr(painter, "is_native", lambda *_: True)
    emulator = untrained()
    brush = painter.Painter(emulator, precision, device)
    brush.require_faithful(density.__getitem__, PARAMETERS)
    ((_, maps),) = brush.paint_all(density.__getitem__, PARAMETERS, [1, 2], 64)
    assert np.isclose(maps, emulator.paint(density, PARAMETERS, [1, 2]), rtol=0.02).mean() > 0.98


def test_it_learns_that_a_halo_lies_in_one_of_two_voxels():
    """Independent voxels would get the right count for only half of the haloes."""
    rng = np.random.default_rng(0)
    haloes = np.zeros((64, 8, 8, 8))
    haloes[:, ::4, ::4, ::4] = 1
    moved = haloes * (rng.random(haloes.shape) < 0.5)
    counts, density = haloes - moved + np.roll(moved, 1, 1), 0.1 + 30 * (haloes + np.roll(haloes, 1, 1))
    fields, parameters = np.stack([counts, counts * rng.lognormal(0, 0.3, counts.shape)], 1), PARAMETERS[[0] * 64]
    stream = Stream(range(64), lambda rows: (density[rows], parameters[rows], fields[rows]))
    schedule = Training(learning_rate=0.01, batch_size=4, patience=16, max_epochs=16, gradient_clip=5, anneal=True)
    fit(emulator := untrained(), stream, Stream(range(2), stream.read), schedule, 0)
    galaxies, hi = emulator.paint(density, parameters, range(64)).swapaxes(0, 1)
    first, second = galaxies[:, ::4, ::4, ::4].round(), galaxies[:, 1::4, ::4, ::4].round()
    assert np.mean(first + second == 1) > 0.9
    assert first.mean() == pytest.approx(0.5, abs=0.1)
    assert stats.iqr(np.log(hi[galaxies > 0.5]), scale="normal") == pytest.approx(0.3, abs=0.1)


def test_band_residuals_recover_a_known_error():
    rng = np.random.default_rng(0)
    target = 1 + 0.05 * (rng.normal(size=(8, 1, 32, 32, 32)) + rng.normal(size=(8, 2, 32, 32, 32)))
    parameters = np.array([Parameters(omega_m=value) for value in [0.2, 0.4] * 4])
    # At high Omega_m, galaxies have 1.1 times the contrast. HI has 1.2 times the mean.
    painted = (1 + (target - 1) * np.array([[1, 1], [1.1, 1]] * 4)[..., None, None, None]) * [[[[1]]], [[[1.2]]]]
    rows = list(band_residuals(*(Statistics.of(maps, 25, False) for maps in (painted, target)), parameters))
    expected = {"galaxies": 0.21, "hi": 0, "cross": 0.1, "r": 0, "galaxies_mean": 0, "hi_mean": 0.2}
    high = [row for row in rows if row["subset"] == "high omega_m"]
    assert [row["median_residual"] for row in high] == pytest.approx([expected[r["quantity"]] for r in high], abs=1e-3)
    assert (len(high), {row["subset"] for row in rows}) == (30, {"all", "low omega_m", "high omega_m"})
