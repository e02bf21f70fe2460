import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.errors import TracerfieldError
from tracerfield.fields.deposit import deposit
from tracerfield.fields.smoothing import smooth
from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.fields.symmetries import ROTATIONS, SYMMETRIES

rngs = st.integers(0, 10**6).map(np.random.default_rng)


@pytest.fixture(scope="module")
def density(reference):
    return reference("fastpm_n128_density")["density"]


def monopole(stored):
    return stored.reshape(len(stored), -1)[:, 0]


@pytest.mark.parametrize("column", ["k", "modes", "pk_a", "pk_b", "pk_ab"])
def test_spectra_match_pylians(reference, density, column):
    found = power_spectra(overdensity(density), overdensity(np.sqrt(density)), box=25.0, threads=2)
    assert getattr(found, column) == pytest.approx(monopole(reference("pylians_n64")[column]), rel=1e-4)


def test_raw_spectrum_matches_pylians(reference, density):
    found = power_spectra(overdensity(density), box=25.0, cic=False)
    assert found.pk_a == pytest.approx(monopole(reference("pylians_n64")["pk_a_raw"]), rel=1e-4)


def test_smoothing_matches_pylians(reference, density):
    expected = reference("pylians_n64")["smoothed_a_plane0"]
    # Pylians' single-precision FFT leaves noise of about 1e-6 in every voxel, which shows in the emptiest.
    assert smooth(density, 25.0, 0.2)[0] == pytest.approx(expected, rel=1e-4, abs=1e-5)


@given(rngs, st.integers(2, 17))
def test_spectrum_sums_to_the_variance(rng, size):
    size += 1 - size % 2  # an odd grid has no mode that is its own conjugate
    field = rng.normal(size=(size,) * 3)
    found = power_spectra(field, box=7.0, cic=False)
    assert 2 * found.modes.sum() == size**3 - 1
    assert 2 * (found.modes * found.pk_a).sum() / 7**3 == pytest.approx(field.var(), rel=1e-5)


@given(rngs, st.sampled_from(SYMMETRIES))
def test_spectrum_below_nyquist_ignores_symmetries(rng, symmetry):
    field = rng.normal(size=(12,) * 3)
    assert power_spectra(symmetry(torch.tensor(field)).numpy(), box=1).pk_a == pytest.approx(
        power_spectra(field, box=1).pk_a, rel=1e-4
    )


def test_poisson_points_have_shot_noise():
    counts = deposit(np.random.default_rng(0).uniform(0, 100, (50000, 3)), 100.0, 48)
    found = power_spectra(overdensity(counts), box=100.0)
    assert np.average(found.pk_a[:12], weights=found.modes[:12]) == pytest.approx(100**3 / 50000, rel=0.05)


@given(rngs, st.integers(1, 12), st.integers(0, 300), st.integers(1, 4))
def test_deposit_matches_a_plain_sum(rng, grid, count, threads):
    position, weight = rng.uniform(-10, 20, (count, 3)), rng.uniform(0, 5, count)
    position[:3] = np.array([[0, 10, -1e-18]])[: count or None]
    gap = (position[:, :, None] * grid / 10 - np.arange(grid)) % grid
    share = np.maximum(1 - gap, 0) + np.maximum(1 - (grid - gap), 0)
    expected = np.einsum("p,pi,pj,pk->ijk", weight, *share.swapaxes(0, 1))
    assert np.allclose(deposit(position, 10.0, grid, weight, threads), expected, atol=1e-5)


def test_deposit_refuses_a_nan():
    with pytest.raises(TracerfieldError, match="finite"):
        deposit(np.array([[0, np.nan, 0]]), 1.0, 4)


@given(rngs, st.floats(0, 3))
def test_smoothing_keeps_the_sum_and_the_sign(rng, radius):
    field = rng.poisson(0.05, (8,) * 3).astype(float)
    smoothed = smooth(field, 8.0, radius)
    assert smoothed.min() >= 0
    assert smoothed.sum() == pytest.approx(field.sum())


@pytest.mark.parametrize(("group", "order"), [(ROTATIONS, 24), (SYMMETRIES, 48)])
def test_symmetries_form_a_group(group, order):
    cube = torch.arange(27).reshape(3, 3, 3)
    images = {symmetry(cube).numpy().tobytes() for symmetry in group}
    assert len(images) == order
    assert {first(second(cube)).numpy().tobytes() for first in group for second in group} == images


def test_rotations_are_those_with_determinant_one():
    coordinates = np.indices((2, 2, 2))
    for symmetry in SYMMETRIES:
        turned = symmetry(torch.tensor(coordinates)).numpy()
        matrix = np.array([turned[:, 1, 0, 0], turned[:, 0, 1, 0], turned[:, 0, 0, 1]]) - turned[:, 0, 0, 0]
        assert symmetry.is_rotation == (np.linalg.det(matrix) > 0)


def test_a_half_precision_map_loses_nothing_more():
    cube = np.random.default_rng(0).lognormal(size=(8, 8, 8)).astype(np.float16)
    assert np.allclose(overdensity(cube), cube.astype(float) / cube.astype(float).mean() - 1, atol=1e-5)
