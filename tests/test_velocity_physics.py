"""Galaxies, redshift space and linear theory, against closed forms and a simulated box."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.fields.deposit import deposit, interpolate
from tracerfield.fields.modes import forward, modes_of
from tracerfield.fields.spectra import power_spectra
from tracerfield.fields.symmetries import KEEPING_AXIS_0, SYMMETRIES
from tracerfield.gravity.engines import make_engine
from tracerfield.gravity.solver import evolve, maps
from tracerfield.velocity import geometry, scores
from tracerfield.velocity.galaxies import Matter, Points, sampled, surveyed_velocity
from tracerfield.velocity.linear import LinearTheory
from tracerfield.velocity.summaries import Statistics

SIDE, GRID, OMEGA_M = 1000.0, 32, 0.315
PARAMETERS = torch.tensor([[OMEGA_M, 0.811, 2.0]], dtype=torch.float64)
seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def box(linear):
    """Its voxels of 31 Mpc/h are nearly linear."""
    engine = make_engine("cpu", 2 * GRID, SIDE)
    evolve(engine, 5, linear, OMEGA_M, steps=5)
    particles = Points(engine.positions() % SIDE, engine.velocities(), SIDE)
    found = maps(particles, GRID, range(3))
    assert np.allclose(found.velocity, maps(engine, GRID, range(3)).velocity, atol=0.05)
    return Matter(particles, found.density), found


def lognormal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).lognormal(0, 0.7, shape))


@given(seeds)
def test_reading_out_is_the_transpose_of_depositing(seed):
    rng = np.random.default_rng(seed)
    field, position, weight = rng.normal(size=(6, 6, 6)), rng.uniform(0, 10, (50, 3)), rng.normal(size=50)
    position[0] = 10, 0, 10
    expected = (deposit(position, 10, 6, weight) * field).sum()
    assert weight @ interpolate(field, position, 10, threads=2) == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_the_monopole_is_the_power_spectrum(seed):
    field = lognormal(seed, 12, 12, 12)
    modes, expected = modes_of(field), power_spectra(field.numpy(), box=24.0, cic=False)
    assert np.allclose(modes.counts, expected.modes[:5])
    assert np.allclose(modes.k(24.0), expected.k[:5])
    assert np.allclose(2.0**3 * modes.multipole(forward(field), forward(field)), expected.pk_a[:5], rtol=1e-4)


def test_the_multipoles_of_kaisers_formula():
    modes, rate = modes_of(torch.zeros(96, 96, 96, dtype=torch.float64)), 0.5
    field = (1 + rate * modes.mu**2).to(torch.complex128)
    found = [modes.multipole(field, field, order)[20:].mean().item() for order in (0, 2, 4)]
    expected = 1 + 2 * rate / 3 + rate**2 / 5, 4 * rate / 3 + 4 * rate**2 / 7, 8 * rate**2 / 35
    assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("bias", [1.0, 2.0, 3.0])
@pytest.mark.parametrize("model", [Matter.linearly_biased, Matter.positively_biased])
def test_biased_galaxies_show_kaisers_quadrupole(box, model, bias):
    matter, (density, _) = box
    galaxies = model(matter, bias)
    seen, real = (scores.quadrupole(maps(each, GRID).density) for each in (galaxies.in_redshift_space(), galaxies))
    # With voxels this large, the bias changes with k. So it is measured in the same bins.
    spectra = power_spectra(density - 1, maps(galaxies, GRID).density - 1, box=SIDE)
    expected = scores.kaiser_quadrupole(density, OMEGA_M, spectra.pk_ab[:5].sum() / spectra.pk_a[:5].sum())
    # Scaling a redshift-space field instead would give b^2 times the matter's: 2.6 times as much at b = 3.
    assert (seen - real)[:5].sum() == pytest.approx(expected[:5].sum(), rel=0.1)


@pytest.mark.parametrize("bias", [1.0, 1.7, 3.0])
def test_sampled_galaxies_have_the_bias_asked_for(box, bias):
    matter, (density, _) = box
    catalog = sampled(matter.positively_biased(bias), 400_000, np.random.default_rng(0))
    found = power_spectra(density - 1, maps(Points.of(catalog, SIDE), GRID).density - 1, box=SIDE, cic=False)
    assert (found.modes * found.pk_ab)[:15].sum() / (found.modes * found.pk_a)[:15].sum() == pytest.approx(
        bias, rel=0.02
    )


def test_a_bias_out_of_reach_gives_the_nearest(box):
    matter = box[0]
    assert 3 < matter.bias(matter.positively_biased(50.0)) < 50


def test_linear_velocities_converge_on_the_true_ones(box):
    matter, (_, velocity) = box
    galaxies = torch.tensor(maps(matter.linearly_biased(2.0).in_redshift_space(), GRID).density).double()
    linear = LinearTheory(SIDE / GRID, 0)(galaxies[None], PARAMETERS, "wiener")[0]
    found = scores.agreement(scores.with_speed(linear), scores.with_speed(torch.tensor(velocity)))
    assert found["r"][:3, :3].min() > 0.99
    shortfall = np.abs(found["transfer"][:3] - 1).max(axis=0)
    assert shortfall[0] < 0.05 and shortfall[0] < shortfall[2] < shortfall[6]


@pytest.mark.parametrize("axis", range(3))
def test_a_plane_wave_falls_towards_its_crest(axis):
    k, x = 2 * np.pi / SIDE, torch.arange(GRID, dtype=torch.float64) * SIDE / GRID
    wave = torch.ones(GRID, GRID, GRID, dtype=torch.float64).movedim(axis, -1)
    galaxies, shape = ((wave * turn(k * x)).movedim(-1, axis) for turn in (torch.cos, torch.sin))
    found = LinearTheory(SIDE / GRID, 0)(1 + 0.1 * galaxies[None], PARAMETERS, "smoothed")[0]
    expected = torch.zeros_like(found)
    expected[axis] = -100 * OMEGA_M**0.55 * 0.1 / 2 / k * np.exp(-((15 * k) ** 2) / 2) * shape
    assert torch.allclose(found, expected, atol=1e-8)


@given(seeds, st.sampled_from(["smoothed", "wiener"]))
def test_linear_velocities_commute_with_the_16_symmetries(seed, kind):
    galaxies, theory = lognormal(seed, 1, 8, 8, 8), LinearTheory(7.8, 1000)
    assert len(KEEPING_AXIS_0) == 16
    for symmetry in KEEPING_AXIS_0:
        turned = theory(symmetry(galaxies), PARAMETERS, kind)
        assert torch.allclose(turned, symmetry.of_vector(theory(galaxies, PARAMETERS, kind)), atol=1e-9)


def test_the_wiener_filter_commutes_with_no_other_symmetry():
    galaxies, theory = lognormal(0, 1, 8, 8, 8), LinearTheory(7.8, 1000)
    for symmetry in set(SYMMETRIES) - set(KEEPING_AXIS_0):
        turned = theory(symmetry(galaxies), PARAMETERS, "wiener")
        assert not torch.allclose(turned, symmetry.of_vector(theory(galaxies, PARAMETERS, "wiener")), atol=0.1)


def test_the_statistics_keep_those_symmetries():
    observed, statistics = lognormal(0, 1, 2, 16, 16, 16).float(), Statistics(16, multipoles=True, field=True)
    observed[:, 1] = 300 * observed[:, 1].log()
    statistics.fit(observed)
    for symmetry in KEEPING_AXIS_0:
        turned = torch.cat([symmetry(observed[:, :1]), symmetry.of_vector(observed[:, 1:])], 1).roll(
            (1, 2, 3), (2, 3, 4)
        )
        assert torch.allclose(statistics(turned), statistics(observed), atol=2e-2)


@pytest.mark.parametrize("axis", range(3))
def test_the_distorted_axis_is_found(box, axis):
    seen = maps(box[0].particles.in_redshift_space(), GRID).density
    excess, other = geometry.misalignment(np.moveaxis(seen, 0, axis))
    assert (excess > 5 and other == axis) if axis else excess < -5


@pytest.mark.parametrize(("distance", "deviation"), [(0, 300), (100, np.hypot(300, 2000)), (200, None)])
def test_a_surveys_errors_grow_with_distance_to_its_depth(distance, deviation):
    """One galaxy at rest, near a point of the grid."""
    position = np.float32([[475, 475 + distance, 475]])
    galaxy, rng = Points(position, np.zeros((1, 3), np.float32), 1000.0), np.random.default_rng(0)
    found = np.array([surveyed_velocity(galaxy, 20, 150, 0.2, rng).sum() for _ in range(600)])
    # It is shared among eight voxels, each of which weighs it against a prior of 300 km/s.
    expected = 8 * deviation / (1 + 8 * (deviation / 300) ** 2) if deviation else 0
    assert found.std() == pytest.approx(expected, rel=0.1)
