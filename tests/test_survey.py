"""Each effect against its analytic spectrum."""

from math import pi

import numpy as np
import pytest
import torch
from astropy import units
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.cosmology.background import comoving_distance, shift_per_velocity
from tracerfield.errors import TracerfieldError
from tracerfield.fields.symmetries import KEEPING_AXIS_0, SYMMETRIES
from tracerfield.learning.statistics import MapStatistics
from tracerfield.preflight import require_sources
from tracerfield.settings.study import Study
from tracerfield.survey.description import Effects, MapForm
from tracerfield.survey.instrument import Patch
from tracerfield.survey.observing import Survey
from tracerfield.survey.summaries import spectra

GRID, SIDE = 48, 24.0
VOXEL, FLOORS = SIDE / GRID, {"galaxies": 1e-4, "hi": 1e-4}
FORM = MapForm(SIDE, GRID, 0, cic=False, smoothing=0, floors=FLOORS)
K = np.array(np.meshgrid(*[2 * pi * np.fft.fftfreq(GRID, VOXEL)] * 3, indexing="ij"))
ALONG, ACROSS, LENGTH = np.abs(K[0]), np.hypot(K[1], K[2]), np.linalg.norm(K, axis=0)
X = VOXEL * np.indices((GRID,) * 3)
ASTROPY = FlatLambdaCDM(H0=100, Om0=0.3)


def observe(cube, tracer, shift=None, mask=None, form=FORM, seed=1, **effects):
    maps, *shift = (torch.tensor(each[None]).float() for each in (cube[None], shift) if each is not None)
    survey = Survey(form, Effects(masked=mask is not None, **effects), [tracer], mask)
    return survey.observe(maps, [seed], *shift)[0, 0].double().numpy()


def power(cube):
    return SIDE**3 * np.abs(np.fft.fftn(cube, norm="forward")) ** 2


def wave(cube, mode):
    """The amplitude of cos(k x) in a map's overdensity."""
    return 2 * np.fft.fftn(cube / cube.mean(), norm="forward")[mode].real


@pytest.fixture(scope="module")
def sky():
    return np.random.default_rng(0).lognormal(size=(GRID,) * 3)


def test_the_beam_damps_across_the_line_of_sight(sky):
    expected = np.exp(-((ACROSS * 0.7) ** 2)) * power(sky)
    assert np.allclose(power(observe(sky, "hi", beam=0.7)), expected, rtol=1e-3, atol=1e-7)


def test_the_noise_is_white_whatever_the_beam(sky):
    noise = power(observe(sky, "hi", beam=2, noise=0.3) - observe(sky, "hi", beam=2))
    for modes in (ACROSS < 2, ACROSS > 5):
        assert noise[modes].mean() == pytest.approx(0.3**2 * VOXEL**3, rel=0.04)


@pytest.mark.parametrize(("cut", "wedge"), [(0.01, 0), (0.6, 0), (0.6, 0.43), (0, 0.43)])
def test_the_foreground_cut_removes_its_modes_and_keeps_the_rest(sky, cut, wedge):
    kept = (np.maximum(cut, wedge * ACROSS) <= ALONG) & (ALONG > 0)
    found = power(observe(sky, "hi", foreground_cut=cut, wedge=wedge))
    assert np.allclose(found, kept * power(sky), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("tracer", ["galaxies", "hi"])
def test_the_smoothing_is_a_gaussian(sky, tracer):
    expected = np.exp(-(LENGTH**2)) * power(sky)
    assert np.allclose(power(observe(sky, tracer, smoothing=1.0)), expected, rtol=1e-2, atol=1e-7)


def test_selection_raises_the_shot_noise():
    counts = np.random.default_rng(0).poisson(0.5, (GRID,) * 3)
    seen = observe(counts, "galaxies", selection=0.3)
    assert power(seen / seen.mean() - 1).mean() == pytest.approx(VOXEL**3 / (0.3 * 0.5), rel=0.03)


def test_the_papers_smooth_maps_are_sampled():
    seen = observe(np.full((GRID,) * 3, 0.5), "galaxies", form=MapForm(SIDE, GRID, 0, True, 0, FLOORS), selection=0.3)
    assert power(seen / seen.mean() - 1).mean() == pytest.approx(VOXEL**3 / (0.3 * 0.5), rel=0.03)


def test_a_mask_gives_its_own_spectrum_and_shot_noise():
    mask = ((X[1] < SIDE / 2) * (1 + (X[2] < SIDE / 3)) / 2).astype("f4")
    seen = observe(np.random.default_rng(0).poisson(4, mask.shape), "galaxies", mask=torch.tensor(mask))
    assert seen[mask == 0].max() == pytest.approx(FLOORS["galaxies"])
    assert power(seen)[0, 1, 0] == pytest.approx(power(4 * mask)[0, 1, 0], rel=0.02)
    assert power(seen)[1:].mean() == pytest.approx(4 * mask.mean() * VOXEL**3, rel=0.03)


@pytest.mark.parametrize("mode", [(2, 0, 0), (4, 3, 0), (0, 4, 0)])
def test_redshift_errors_damp_the_clustering_but_not_the_shot_noise(mode):
    k = 2 * pi / SIDE * np.array(mode)
    counts = np.random.default_rng(0).poisson(8 * (1 + 0.8 * np.cos(np.tensordot(k, X, 1))))
    seen = observe(counts, "galaxies", redshift_scatter=1.2)
    # A galaxy lies anywhere in its voxel, and is gridded again.
    damping = np.exp(-((k[0] * 1.2) ** 2) / 2) * np.sinc(mode[0] / GRID) ** 2
    assert wave(seen, mode) == pytest.approx(0.8 * damping, abs=0.005)
    assert power(seen / seen.mean() - 1)[ALONG > 3].mean() == pytest.approx(VOXEL**3 / 8, rel=0.03)


@pytest.mark.parametrize("tracer", ["galaxies", "hi"])
@pytest.mark.parametrize("mode", [(1, 0, 0), (1, 1, 1), (0, 2, 0)])
def test_redshift_space_gives_kaisers_factor(tracer, mode):
    k, bias, rate, delta = 2 * pi / SIDE * np.array(mode), 1.5, 0.8, 0.1
    phase = np.tensordot(k, X, 1)
    # The continuity equation, for delta cos(k x).
    shift = -rate * delta * k[0] / (k @ k) * np.sin(phase)
    real = np.random.default_rng(0).poisson(30 * (1 + bias * delta * np.cos(phase)))
    seen = observe(real, tracer, shift, redshift_space=True)
    assert wave(seen, mode) / delta == pytest.approx(bias + rate * k[0] ** 2 / (k @ k), abs=0.03)


@given(st.integers(-60, 60), st.sampled_from([0.1, 0.2, 0.3]), st.sampled_from(["galaxies", "hi"]))
def test_a_bulk_flow_moves_the_stored_maps_whole(voxels, smoothing, tracer):
    """The sources are found again under the smoothing, the floor and float16."""
    rng, form = np.random.default_rng(0), MapForm(8, 16, 0, False, smoothing, FLOORS)
    sources = torch.tensor(rng.poisson(0.05, (1, 16, 16, 16)) * rng.integers(1, 30, (1, 16, 16, 16))).float()
    stored = Survey(form, Effects(), [tracer]).as_maps(sources, tracer)[0]
    seen = observe(stored.half().numpy(), tracer, np.full((16,) * 3, voxels / 2), form=form, redshift_space=True)
    assert np.allclose(seen, stored.roll(voxels, 0), rtol=2e-3, atol=1e-5 if tracer == "galaxies" else 0.02)


def test_a_boxs_noise_depends_on_its_seed_alone(sky, device):
    maps, effects = (
        torch.tensor(sky.round(), device=device).float().expand(3, 2, *sky.shape),
        Effects(noise=1, selection=0.5),
    )
    both = Survey(FORM, effects, ["galaxies", "hi"]).observe(maps, [5, 6, 5])
    assert torch.equal(both[0], both[2])
    assert (both[0] != both[1]).flatten(1).any(1).all()
    assert torch.equal(Survey(FORM, effects, ["hi"]).observe(maps[:1, 1:], [6]), both[1:2, 1:])


@pytest.mark.parametrize(("effects", "count"), [(Effects(beam=1), 16), (Effects(noise=1, selection=0.5), 48)])
def test_the_sky_is_turned_only_by_the_surveys_symmetries(effects, count):
    assert len(Survey(FORM, effects, ["hi"]).symmetries) == count


def test_the_beam_and_the_statistics_keep_those_and_no_other(sky):
    survey, maps = Survey(FORM, Effects(beam=1, foreground_cut=0.3), ["hi"]), torch.tensor(sky).float()[None, None]
    seen, statistics = survey.observe(maps, [1]), MapStatistics(maps.shape[1:], [True], line_of_sight=True)
    statistics.fit(seen)
    for symmetry in SYMMETRIES[::5]:
        kept = symmetry in KEEPING_AXIS_0
        assert torch.allclose(survey.observe(symmetry(maps), [1]), symmetry(seen), atol=1e-4) == kept
        assert torch.allclose(statistics(symmetry(seen)), statistics(seen), rtol=1e-2, atol=1e-9) == kept


def test_what_was_removed_leaves_no_rounding_to_learn_from(sky):
    effects = {"foreground_cut": 0.6, "noise": 1.0}
    seen = np.array([observe(sky, "hi", seed=seed, **effects) for seed in range(2)], "f4")
    found = spectra({"galaxies": sky, "hi": seen[0]}, SIDE, False, Effects(**effects))
    assert (found["means"][1], *found["hi_pk"][:2], *found["cross_pk"][:2]) == (0,) * 5
    assert found["hi_pk"][-1] > 0
    statistics, maps = MapStatistics((1, *sky.shape), [True], line_of_sight=True), torch.tensor(seen[:, None])
    statistics.fit(maps)
    assert not statistics.means(maps).any()
    # The bands with k = 0 and 1 along the line of sight.
    assert (statistics.spectra(maps).diff(dim=0) == 0).sum() == 2 * 5


def test_spectra_stop_where_the_smoothing_sets_in(sky):
    found = spectra({"galaxies": sky}, SIDE, False, Effects(smoothing=1.0))["galaxies_pk"]
    assert np.count_nonzero(found) == int(2 / (2 * pi / SIDE))


@given(st.floats(0.01, 5))
def test_distances_are_astropys(redshift):
    assert comoving_distance(0.3, redshift) == pytest.approx(ASTROPY.comoving_distance(redshift).value, rel=1e-5)
    assert shift_per_velocity(0.3, redshift) == pytest.approx((1 + redshift) / ASTROPY.H(redshift).value)


def test_published_beam_and_redshift_error():
    """Villaescusa-Navarro, Alonso & Viel (2017); and 300 km/s over H0."""
    assert Patch(0.1, 0.3).beam(15) == pytest.approx(2.4, abs=0.06)
    assert Patch(0, 0.3).depth(0.001) == pytest.approx(2.998, abs=1e-3)


def test_the_radiometer_equation_in_astropys_units():
    redshift, voxel, step = 0.4, 2 * units.Mpc, 1e-5
    depth = np.diff(ASTROPY.comoving_distance([redshift, redshift + step]))[0]
    bandwidth = 1420.406 * units.MHz * step / (1 + redshift) ** 2 * voxel / depth
    pixel = (voxel / ASTROPY.comoving_distance(redshift) * units.rad) ** 2
    time = 1000 * units.h * pixel / (500 * units.deg**2)
    expected = (25 * units.K / np.sqrt(2 * bandwidth * time)).to_value(units.mK)
    assert Patch(redshift, 0.3).noise(2, 25, 1000, 500) == pytest.approx(expected, rel=1e-4)


def test_a_survey_reuses_every_simulation_and_has_its_own_folder():
    plain, surveyed = Study({}), Study({"survey": {"hi": {"noise": 1}}})
    assert (surveyed.boxes, surveyed.emulators, surveyed.painted) == (plain.boxes, plain.emulators, plain.painted)
    assert surveyed.train_posterior("3d-hi-free").training == plain.train_posterior("3d-hi-free").training
    assert surveyed.train_posterior("pk-hi-free").training != plain.train_posterior("pk-hi-free").training
    assert surveyed.repeat_training("pk-hi-free", "ideal").training == plain.train_posterior("pk-hi-free")
    assert surveyed.folder.name == "demo-survey"


@pytest.mark.parametrize(
    ("survey", "caution"),
    [
        ({"galaxies": {"redshift_error": 0.05}}, "redshift error is 353 Mpc/h wide"),
        ({"redshift": 0.1, "hi": {"dish": 3}}, "The beam is"),
        ({"redshift": 1, "hi": {"noise": 1}}, "Set `redshift` too"),
    ],
)
def test_an_effect_too_large_for_the_box_is_warned_of(survey, caution):
    (found,) = Study({"survey": survey}).cautions
    assert caution in found


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"survey": {"hi": {"dish": 15}}}, "survey.redshift: .*need a distance"),
        ({"survey": {"hi": {"dish": 15, "beam": 2}}}, "only one of the two"),
        ({"survey": {"hi": {"bean": 2}}}, "Did you mean 'beam'"),
        ({"survey": {"beam": 2}}, "'beam' is not a known setting"),
        ({"survey": {"hi": {"foreground_cut": 9}}}, "removes every mode"),
        ({"survey": {"galaxies": {"selection": 50}}}, "survey.galaxies.selection"),
        ({"survey": {"galaxies": {"mask": "none.npy"}}}, "no file none.npy"),
        ({"survey": {"redshift": 0.1}}, "no effect"),
        ({"survey": {"redshift_space": True}, "gravity": {"store_velocity": False}}, "no velocities"),
        ({"survey": {"redshift_space": True}, "maps": {"smoothing": 1}}, "single galaxies"),
    ],
)
def test_a_bad_survey_is_named(config, message):
    with pytest.raises(TracerfieldError, match=message):
        Study(config)


@pytest.mark.parametrize(
    ("mask", "message"), [(np.ones((8, 8)), r"shape \(32, 32\)"), (np.full((32, 32), 9), "0 .* 1")]
)
def test_a_bad_mask_is_refused_before_any_job(tmp_path, mask, message):
    np.save(tmp_path / "mask.npy", mask)
    with pytest.raises(TracerfieldError, match=message):
        require_sources(Study({"survey": {"galaxies": {"mask": tmp_path / "mask.npy"}}}))
