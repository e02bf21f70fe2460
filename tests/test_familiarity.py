"""The check for unfamiliar data, on lognormal boxes. docs/measurements.md has its rates on a study's own."""

import numpy as np
import pytest
import torch

from benchmarks.unfamiliar import gaussian
from tracerfield.fields.smoothing import smooth
from tracerfield.inference.familiarity import Familiarity
from tracerfield.learning.statistics import MapStatistics

GRID = 24
K = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(GRID)] * 3), axis=0).clip(1 / GRID)


def box(rng):
    field = np.fft.ifftn(np.fft.fftn(rng.normal(size=K.shape)) / K).real
    density = np.exp(rng.uniform(1, 1.4) * field / field.std())
    density /= density.mean()
    return np.array([rng.poisson(rng.uniform(0.1, 0.2) * density), 0.1 * density * rng.lognormal(size=K.shape)])


def observation(maps):
    return torch.tensor(maps.clip(1e-4)).float()[None], torch.zeros(1)


def unfitted():
    return Familiarity(["galaxies", "HI"], MapStatistics((2, GRID, GRID, GRID)))


@pytest.fixture(scope="module")
def check():
    rng = np.random.default_rng(0)
    stored = unfitted().fit(observation(box(rng)) for _ in range(150))
    return unfitted().load(stored).check


def test_false_alarms_are_as_rare_as_it_says(check):
    rng = np.random.default_rng(1)
    verdicts = [check(*observation(box(rng))) for _ in range(300)]
    assert verdicts[0].false_alarm_rate == 1 / 151
    assert np.mean([not verdict.familiar for verdict in verdicts]) <= 0.05


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda maps, rng: maps * [[[[1]]], [[[1e-3]]]], "HI mean"),
        (lambda maps, rng: maps[::-1], "galaxies histogram"),
        (lambda maps, rng: np.array([maps[0], smooth(maps[1], GRID, 1)]), "HI P(k)"),
        (lambda maps, rng: np.array([maps[0], box(rng)[1]]), "galaxies-HI correlation"),
        (lambda maps, rng: np.array([maps[0], gaussian(maps[1], rng)]), "HI histogram"),
    ],
    ids=["unit", "swapped", "smoothed", "different boxes", "Gaussian"],
)
def test_each_fault_is_caught_and_named(check, fault, named):
    rng = np.random.default_rng(2)
    verdicts = [check(*observation(fault(box(rng), rng))) for _ in range(20)]
    assert np.mean([named in verdict.off and named in str(verdict) for verdict in verdicts]) >= 0.95


def test_a_latent_that_is_off_or_not_a_number_fails(check):
    maps, latent = observation(box(np.random.default_rng(3)))
    assert check(maps, latent + 1).off == check(maps, latent / 0).off == ["latent"]
