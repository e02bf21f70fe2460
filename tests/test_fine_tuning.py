"""The parts of multi-fidelity training, against cases whose answers are known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tracerfield.fields.symmetries import SYMMETRIES
from tracerfield.inference.summary_emulator import emulate_summaries
from tracerfield.learning.count_statistics import CountStatistics, measure_environments
from tracerfield.learning.scaling import Whitener


def draw_counts(seed):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.poisson(0.05 * rng.lognormal(0, 2, (1, 16, 16, 16)))).float()


def test_environments_match_periodic_convolutions():
    counts = draw_counts(0)
    cube = counts[0].numpy()
    faces = ndimage.generate_binary_structure(3, 1)
    expected = [
        ndimage.convolve(cube, faces, mode="wrap") - cube,
        ndimage.convolve(cube, ~faces, mode="wrap"),
        ndimage.gaussian_filter(cube, 1.5, mode="wrap") * (2 * np.pi * 1.5**2) ** 1.5,
    ]
    assert np.allclose(measure_environments(counts)[0, 1:4], expected, rtol=1e-2, atol=1e-2)


@given(st.integers(0, 100), st.sampled_from(SYMMETRIES), st.integers(0, 15))
def test_count_statistics_are_invariant_under_symmetries_of_box(seed, symmetry, shift):
    maps = draw_counts(seed)[None].clamp(min=1e-4)
    statistics = CountStatistics(maps.shape[1:])
    statistics.fit(maps)
    expected = statistics(maps)[:, -85:]
    transformed = statistics(symmetry(maps).roll(shift, -1))
    assert transformed.shape == (1, statistics.count)
    assert torch.allclose(transformed[:, -85:], expected, atol=1e-4)


@pytest.mark.parametrize("galaxy_count", [0, 1])
def test_count_statistics_of_nearly_empty_cube_are_finite(galaxy_count):
    maps = torch.full((1, 1, 16, 16, 16), 1e-4)
    maps[0, 0, 3, 4, 5] += galaxy_count
    assert CountStatistics(maps.shape[1:])(maps).isfinite().all()


def test_recentring_removes_offset_but_not_sampling_noise():
    rng = np.random.default_rng(0)
    emulated = torch.tensor(rng.lognormal(0, 0.3, (4000, 30))).float()

    def measure_shift(offset):
        whitener = Whitener(30)
        whitener.fit(emulated)
        original_mean = whitener.mean.clone()
        whitener.recentre(torch.tensor(rng.lognormal(offset, 0.3, (20, 30))).float())
        return (whitener.mean - original_mean).numpy()

    sampling_error = 0.3 / np.sqrt(20)
    assert np.std([measure_shift(0) for _ in range(20)]) < sampling_error / 2
    assert measure_shift(0.2).mean() == pytest.approx(0.2, rel=0.2)


def test_emulated_summaries_have_mean_and_scatter_of_known_model():
    rng = np.random.default_rng(0)

    def simulate(count):
        parameters, maps = rng.uniform(-1, 1, (count, 6)), rng.normal(size=(count, 3))
        mean = np.c_[parameters[:, 0] ** 2 - parameters[:, 2], 0.5 * maps[:, 0] + parameters[:, 1]]
        return parameters, maps, mean, np.where(parameters[:, :1] > 0, 0.3, 0.1)

    parameters, maps, mean, scatter = simulate(600)
    summaries = mean + scatter * rng.normal(size=mean.shape)
    new_parameters, new_maps, new_mean, _ = simulate(5000)
    residuals = emulate_summaries(summaries, parameters, maps, new_parameters, new_maps, rng) - new_mean
    assert np.abs(residuals.mean(axis=0)).max() < 0.03
    assert residuals[new_parameters[:, 0] > 0.5].std() == pytest.approx(0.3, rel=0.2)
    assert residuals[new_parameters[:, 0] < -0.5].std() < 0.2
