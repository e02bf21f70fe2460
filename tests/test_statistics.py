import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tracerfield.fields.spectra import overdensity
from tracerfield.fields.symmetries import SYMMETRIES
from tracerfield.learning.scaling import Whitener
from tracerfield.learning.statistics import KNOTS, MapStatistics


def lognormal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).lognormal(size=shape), dtype=torch.float32)


def fitted(maps):
    statistics = MapStatistics(maps.shape[1:]).to(maps.device)
    statistics.fit(maps)
    return statistics


@given(st.sampled_from(SYMMETRIES), st.tuples(*[st.integers(0, 15)] * 3))
def test_no_symmetry_or_shift_changes_them(device, symmetry, shift):
    maps = lognormal(2, 2, 16, 16, 16).to(device)
    statistics = fitted(maps)
    # Rounding can tip a voxel into the next fine bin.
    assert torch.allclose(statistics(symmetry(maps).roll(shift, (2, 3, 4))), statistics(maps), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 24, 24), (1, 8, 8, 8), (2, 12, 12, 12)])
def test_each_map_gets_its_own_finite_row_even_if_it_is_flat(shape):
    maps = lognormal(3, *shape)
    maps[1] = 1e-4
    statistics, before = fitted(maps), maps.clone()
    rows = statistics(maps)
    assert rows.shape == (3, statistics.count)
    assert rows.isfinite().all()
    assert torch.equal(maps, before)
    assert torch.allclose(statistics(maps[2:]), rows[2:], rtol=1e-3, atol=1e-6)


def test_white_noise_has_its_analytic_spectrum_and_histogram():
    maps = lognormal(1, 1, 64, 64, 64)
    statistics = fitted(maps)
    assert statistics.spectra(maps)[0, 0, -4:] * 64**3 == pytest.approx([np.e - 1] * 4, rel=0.05)
    knots = np.linspace(*statistics.ranges[:, 0, 0].tolist(), KNOTS[0])
    spacing = knots[1] - knots[0]
    expected = 64**3 * spacing * stats.norm(0, np.sqrt(1 + spacing**2 / 6)).pdf(knots)
    assert np.allclose(-statistics(maps)[0, 1 : 1 + KNOTS[0]], np.sqrt(expected + 1), atol=2)


def test_a_band_averages_its_whole_shell_and_pairs_give_their_correlation():
    maps = lognormal(1, 2, 16, 16, 16)
    maps[:, 1] += maps[:, 0]
    statistics = fitted(maps)
    modes = np.abs(np.fft.fftn(overdensity(maps[0, 0].numpy()), norm="forward")) ** 2
    k = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(16, 1 / 16)] * 3), axis=0)
    found = statistics.spectra(maps)[0].numpy()
    assert found[0, 0] == pytest.approx(modes[(k > 0) & (k < 2.1)].mean(), rel=1e-4)
    assert found[2, -3:] == pytest.approx([0.5**0.5] * 3, abs=0.05)


def test_whitening_damps_what_is_shared_and_ignores_what_is_constant():
    rng = np.random.default_rng(0)
    logs = 3 * rng.normal(size=(4000, 1)) + rng.normal(size=(4000, 30))
    rows = torch.tensor(np.column_stack([np.exp(logs), np.full(4000, 7)])).float()
    whitener = Whitener(31)
    whitener.fit(rows)
    # The correlations have one eigenvalue of 27.1 and the rest of 0.1; each becomes v / (v + 1).
    assert whitener(rows).var(0).numpy() == pytest.approx([0, *[0.1 / 1.1] * 29, 27.1 / 28.1], abs=0.02)
    assert torch.equal(whitener(rows), whitener(torch.cat([rows[:, :30], 5 * rows[:, 30:]], 1)))
