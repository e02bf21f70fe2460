from functools import partial

import numpy as np
import pytest
from c_fastpm import density_error, particle_errors
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import hyp2f1

from tracerfield.cosmology.growth import growth
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.cpu.mesh import Mesh
from tracerfield.gravity.noise import white_noise
from tracerfield.gravity.schedule import Start
from tracerfield.gravity.solver import evolve, maps


def run(particles, box, seed, spectrum, omega_m=0.315, threads=2, **options):
    engine = CpuEngine(particles, box, threads)
    evolve(engine, seed, spectrum, omega_m, **options)
    return engine


def displacements(engine, particles, box):
    lattice = np.indices((particles,) * 3).reshape(3, -1).T * box / particles
    return (engine.positions() - lattice + box / 2) % box - box / 2


def test_particles_match_the_c_code(reference):
    position, velocity = particle_errors(partial(CpuEngine, threads=2), reference("fastpm_n32_particles"))
    assert position < 1e-3
    assert velocity < 0.5


def test_density_matches_the_c_code(reference):
    assert density_error(partial(CpuEngine, threads=2), reference("fastpm_n128_density")) < 1e-3


@pytest.mark.parametrize("particles", [4, 6, 14, 34])
def test_first_displacements_follow_linear_theory_in_every_mode(linear, particles):
    box, size = 200.0, 2 * particles
    engine = CpuEngine(particles, box)
    engine.start(5, linear, Start(d1=1, d2=0, g1=0, g2=0))
    k = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(size, box / size)] * 3, indexing="ij")
    k = np.array(k)[..., : particles + 1]
    length = np.linalg.norm(k, axis=0)
    length[0, 0, 0] = 1
    potential = white_noise(5, size) * np.sqrt(linear(length) / box**3) / length**2
    cell = box / size
    stencil = 1j * (8 * np.sin(k * cell) - np.sin(2 * k * cell)) / (6 * cell)
    expected = np.fft.irfftn(stencil * potential, (size,) * 3, (1, 2, 3), norm="forward")[:, ::2, ::2, ::2]
    assert np.allclose(displacements(engine, particles, box), expected.reshape(3, -1).T, atol=2e-4)


@given(st.integers(4, 20), st.integers(1, 3))
def test_potential_is_the_source_over_k_squared(half, threads):
    size = 2 * half
    source = np.random.default_rng(size).normal(size=(size,) * 3)
    mesh = Mesh(size, threads)
    mesh.cells[:] = source
    mesh.solve_poisson()
    k_squared = sum(k**2 for k in np.meshgrid(*[2 * np.pi * np.fft.fftfreq(size)] * 3))
    k_squared[0, 0, 0] = np.inf
    assert np.allclose(mesh.cells, np.fft.ifftn(np.fft.fftn(source) / k_squared).real, atol=1e-4)


def test_threads_do_not_change_a_single_bit(linear):
    one, three = (maps(run(46, 25.0, 3, linear, threads=threads), 20, [0]) for threads in (1, 3))
    assert np.array_equal(one.density, three.density)
    assert np.array_equal(one.velocity, three.velocity)


def test_an_engine_forgets_its_last_box(linear):
    used = run(12, 50.0, 1, linear)
    evolve(used, 2, linear, 0.315)
    assert np.array_equal(used.positions(), run(12, 50.0, 2, linear).positions())


def test_the_last_force_changes_only_velocities(linear):
    short = run(12, 50.0, 1, linear, velocities=False)
    assert np.array_equal(short.positions(), run(12, 50.0, 1, linear).positions())


@given(st.integers(0, 1000), st.integers(2, 9))
def test_momentum_is_conserved(linear, seed, half):
    velocity = run(2 * half, 30.0, seed, linear).velocities()
    assert np.abs(velocity.mean(axis=0, dtype=float)).max() < 0.05 * velocity.std() + 1e-3


@pytest.mark.parametrize("grid", [16, 32])
def test_velocity_map_obeys_continuity_on_large_scales(linear, grid):
    box = 2000.0
    density, velocity = maps(run(64, box, 4, linear), grid, range(3))
    rate = 100 * growth(0.315, np.array([1.0])).g1[0]
    for axis in range(3):
        mode = tuple(np.eye(3, dtype=int)[axis])
        expected = 1j * rate * np.fft.fftn(density)[mode] / (2 * np.pi / box)
        assert np.fft.fftn(velocity[axis])[mode] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("redshift", [0.5, 3])
def test_an_earlier_box_has_linear_theorys_density_and_velocity(linear, redshift):
    """With the closed form of the growth factor, and f = Omega_m(z)^0.55."""
    box, a, omega_m = 2000.0, 1 / (1 + redshift), 0.315
    today, earlier = (maps(run(32, box, 4, linear, redshift=z), 16, [0], z) for z in (0, redshift))
    grown, now = (x * hyp2f1(1 / 3, 1, 11 / 6, x**3 * (1 - 1 / omega_m)) for x in (a, 1))
    mode = np.fft.fftn(earlier.density)[1, 0, 0]
    assert mode == pytest.approx(grown / now * np.fft.fftn(today.density)[1, 0, 0], rel=0.03)
    squared_rate = omega_m / a**3 + 1 - omega_m
    expected = 1j * 100 * a * squared_rate**0.5 * (omega_m / a**3 / squared_rate) ** 0.55 * mode / (2 * np.pi / box)
    assert np.fft.fftn(earlier.velocity[0])[1, 0, 0] == pytest.approx(expected, rel=0.05)
