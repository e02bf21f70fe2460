import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tracerfield.cosmology.mass_function import haloes_per_bin
from tracerfield.errors import TracerfieldError
from tracerfield.fields.spectra import large_scale_correlation
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.solver import evolve, maps
from tracerfield.parameters import CRITICAL_DENSITY, NAMES, Parameters
from tracerfield.settings.sections import TracerMaps
from tracerfield.stages.targets import as_row, require_same_phases
from tracerfield.tracers import stand_in
from tracerfield.tracers.haloes import friends_of_friends
from tracerfield.tracers.maps import grid_galaxies, grid_hydrogen
from tracerfield.tracers.subhaloes import find_haloes, populate

BOX = 25.0
FIDUCIAL = Parameters()
MAPS = TracerMaps(smoothing=0.2, galaxy_floor=1e-4, min_stellar_mass=2e8)


@pytest.fixture(scope="module")
def engine(family):
    """The phases of CAMELS CV_0."""
    engine = CpuEngine(96, BOX, 2)
    evolve(engine, 1, family(0.3, 0.8), 0.3)
    return engine


@pytest.fixture(scope="module")
def subhaloes(engine, family):
    return populate(find_haloes(engine.positions(), BOX, 0.3), family(0.3, 0.8), np.random.default_rng(0))


def tracer_maps(subhaloes, seed):
    rng = np.random.default_rng(seed)
    stars = stand_in.stellar_masses(subhaloes, FIDUCIAL, rng)
    galaxies = grid_galaxies((subhaloes.position[stars > 0], stars[stars > 0]), BOX, 32, 2e8)
    hi = grid_hydrogen([(subhaloes.position, stand_in.hi_masses(subhaloes, FIDUCIAL, rng))], BOX, 32, 0.3)
    row = as_row(galaxies, hi, BOX, MAPS)
    return {"galaxies": row["galaxies_3d"], "hi": row["hi_3d"]}


@given(st.integers(0, 10**6), st.integers(1, 600), st.floats(0.02, 0.3))
def test_groups_match_a_tree_search(seed, count, length):
    position = np.random.default_rng(seed).random((count, 3))
    pairs = KDTree(position, boxsize=1).query_pairs(length, output_type="ndarray")
    labels = connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(count, count)))[1]
    expected = {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}
    groups = friends_of_friends(position, 1.0, length, 3, threads=1 + count % 3)
    found = np.split(groups.members, np.cumsum(groups.size))[:-1]
    assert set(map(frozenset, found)) == {group for group in expected if len(group) >= 3}
    friends = np.bincount(pairs.ravel(), minlength=count)
    assert friends[groups.centre].tolist() == [friends[group].max() for group in found]


def test_haloes_match_those_of_the_real_box(subhaloes, published):
    real = np.loadtxt(published / "camels_nbody_halos/CV_0_rockstar_top.txt")
    heavy = (subhaloes.host == np.arange(len(subhaloes.host))) & (subhaloes.mass > 3e11)
    distance, nearest = KDTree(subhaloes.position[heavy] % BOX, boxsize=BOX).query(real[:, :3])
    assert np.median(distance) < 0.3
    assert np.median(subhaloes.mass[heavy][nearest] / real[:, 3]) == pytest.approx(1, abs=0.2)


def test_mean_temperature_is_127_omega_hi():
    rng = np.random.default_rng(0)
    mass = rng.uniform(0, 1e9, 500)
    omega_hi = mass.sum() / BOX**3 / CRITICAL_DENSITY
    temperature = grid_hydrogen([(rng.uniform(0, BOX, (500, 3)), mass)], BOX, 24, 0.2)
    assert np.mean(temperature, axis=(1, 2, 3)) == pytest.approx(127 * omega_hi, rel=2e-3)


def test_galaxy_map_counts_galaxies_above_its_floor():
    galaxies = grid_galaxies((np.random.default_rng(0).uniform(0, BOX, (50, 3)), np.ones(50)), BOX, 16, 0)
    counts = as_row(galaxies, galaxies, BOX, MAPS)["galaxies_3d"]
    assert counts.min() == np.float32(1e-4)
    assert 50 <= counts.sum() <= 50 + 1e-4 * counts.size


def test_abundances_are_near_the_published_ones(subhaloes):
    rng = np.random.default_rng(0)
    stars = stand_in.stellar_masses(subhaloes, FIDUCIAL, rng)
    assert np.sum(stars > 2e8) == pytest.approx(655, rel=0.3)
    omega_hi = stand_in.hi_masses(subhaloes, FIDUCIAL, rng).sum() / BOX**3 / CRITICAL_DENSITY
    assert omega_hi == pytest.approx(8e-4, rel=0.25)


@pytest.mark.parametrize("redshift", [0.5, 1, 2, 3, 4, 5])
def test_omega_hi_stays_near_that_of_illustris(family, redshift):
    """TNG100 has about 6e-4 to 9e-4 from z = 0 to 5, and observations 4e-4 to 1.2e-3."""
    edges = np.geomspace(1e9, 1e15, 200)
    haloes = haloes_per_bin(family(0.3, 0.8).at_redshift(redshift, 0.3), 0.3, edges)
    assert (
        4e-4
        < haloes @ stand_in.mean_hi_mass(np.sqrt(edges[1:] * edges[:-1]), FIDUCIAL, redshift) / CRITICAL_DENSITY
        < 1.2e-3
    )


def test_satellites_share_the_hi_of_their_halo(subhaloes):
    draws = [stand_in.hi_masses(subhaloes, FIDUCIAL, np.random.default_rng(seed)).sum() for seed in range(30)]
    hosts = subhaloes.mass[np.unique(subhaloes.host)]
    assert np.mean(draws) == pytest.approx(stand_in.mean_hi_mass(hosts, FIDUCIAL).sum(), rel=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_stars_depend_on_each_parameter(name):
    mass, changed = np.geomspace(1e10, 1e14, 9), FIDUCIAL._replace(**{name: 1.2 * getattr(FIDUCIAL, name)})
    ratio = stand_in.mean_stellar_mass(mass, changed) / stand_in.mean_stellar_mass(mass, FIDUCIAL)
    assert np.abs(ratio - 1).max() > 0.02


@pytest.mark.parametrize("name", [name for name in NAMES if name != "sigma_8"])
def test_hi_depends_on_each_parameter_that_does_not_act_through_the_haloes(name):
    mass, changed = np.geomspace(1e10, 1e14, 9), FIDUCIAL._replace(**{name: 1.2 * getattr(FIDUCIAL, name)})
    assert np.abs(stand_in.mean_hi_mass(mass, changed) / stand_in.mean_hi_mass(mass, FIDUCIAL) - 1).max() > 0.02


@pytest.mark.parametrize("tracer", ["galaxies", "hi"])
def test_two_draws_differ_but_trace_the_same_matter(engine, subhaloes, tracer):
    first, second = (tracer_maps(subhaloes, seed)[tracer] for seed in (1, 2))
    assert np.std(first - second) > 0.2 * first.std()
    assert large_scale_correlation(maps(engine, 32).density, first) > 0.6


@pytest.mark.parametrize("spoil", [np.transpose, np.flip, lambda cube: np.roll(cube, 11, 0)])
def test_unmatched_phases_are_refused(engine, subhaloes, spoil):
    with pytest.raises(TracerfieldError, match=r"LH_3.*phases"):
        require_same_phases("LH_3", spoil(maps(engine, 32).density), tracer_maps(subhaloes, 1))
