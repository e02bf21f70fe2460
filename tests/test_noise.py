import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.gravity.noise import ranlux, seed_table, white_noise

seeds = st.integers(0, 2**31 - 1)
sizes = st.integers(2, 10).map(lambda half: 2 * half)


def test_generator_matches_gsl():
    draws = np.empty((1, 10000))
    ranlux(np.array([1]), draws)
    expected = [234896157671761, 173586188755874, 125082796317815, 120698853816937]
    assert (draws[0, [0, 1, 2, 12]] * 2**48).tolist() == expected
    assert int(draws[0, -1] * 2**32) == 1998227290


def test_seed_table_matches_ngenic():
    entries = seed_table(1, 8)[[0, -1, 0, -1, 1, 0, 1], [0, 0, -1, -1, 0, 1, 1]]
    assert entries.tolist() == [
        1792115459,
        1324357518,
        954306001,
        82715956,
        1266365597,
        428085886,
        2066458963,
    ]


def test_modes_match_ngenic():
    modes = white_noise(1, 12)[[0, 1, 0, 1, -1], [0, 0, 1, -1, 2], [1, 0, 0, 0, 3]]
    assert modes.real == pytest.approx([0.3448609, 0.4769024, -0.7461947, 0.5356460, -0.4626679], abs=2e-6)
    assert modes.imag == pytest.approx([-0.1409583, -0.5591894, 0.3388396, -1.0203165, 0.3812947], abs=2e-6)


def test_seeds_0_and_1_are_one_field():
    assert np.array_equal(white_noise(0, 8), white_noise(1, 8))


@given(seeds, sizes)
def test_modes_are_those_of_a_real_field(seed, size):
    modes = white_noise(seed, size)
    assert np.allclose(np.fft.rfftn(np.fft.irfftn(modes)), modes, atol=1e-5)


@given(seeds, sizes, sizes)
def test_a_larger_mesh_keeps_the_low_modes(seed, size, extra):
    signed = np.arange(1 - size // 2, size // 2)
    low = np.ix_(signed, signed, np.arange(size // 2))
    assert np.allclose(white_noise(seed, size)[low], white_noise(seed, size + extra)[low], atol=1e-6)
