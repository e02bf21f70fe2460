"""`tracerfield infer`, on the models of the tiny study."""

import json
import shutil
from contextlib import chdir

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from astropy import units
from astropy.io import fits
from getdist import loadMCSamples
from studies import TINY, command

from tracerfield import api
from tracerfield.errors import TracerfieldError
from tracerfield.fields.smoothing import smooth
from tracerfield.learning.network import seeded
from tracerfield.models.exported import export
from tracerfield.settings.study import Study
from tracerfield.stages.networks import FINAL, load_posteriors
from tracerfield.stages.observations import Observations
from tracerfield.storage.tensors import read_tensors, write_tensors

# Six test boxes can neither show a calibration nor know much.
pytestmark = pytest.mark.filterwarnings("ignore:The model (is|failed)", "ignore:The data are unlike")
SIDE, GRID = 37.5, 24


@pytest.fixture(scope="module")
def exported(done, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    with chdir(done):
        for name in TINY["scenarios"]:
            export(Study(TINY), name, folder / name)
    return folder


@pytest.fixture(scope="module")
def model(exported):
    return api.load_model(exported / "2d-gxhi-free")


@pytest.fixture(scope="module")
def cubes(done):
    """Galaxies and HI of the first box from the prior."""
    with chdir(done):
        study = Study(TINY)
        boxes = Observations(study.evaluate_posterior("2d-gxhi-free").cubes, study.train_posterior("2d-gxhi-free"))
        return boxes.cubes(np.arange(1))[0].astype("f4")


@pytest.fixture(scope="module")
def expected(model, cubes):
    return model.infer(galaxies=cubes[0], hi=cubes[1], box=SIDE, allow_unvalidated=True)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("scenario", TINY["scenarios"])
def test_a_boxs_cubes_give_the_posterior_that_the_study_found(done, exported, scenario, monkeypatch):
    monkeypatch.chdir(done)
    job, trained = Study(TINY).evaluate_posterior(scenario), Study(TINY).train_posterior(scenario)
    model, first = api.load_model(exported / scenario), np.arange(1)
    maps = Observations(job.cubes, trained).cubes(first).swapaxes(0, 1)
    found = model.infer(**dict(zip(model.tracers, maps, strict=True)), box=SIDE, samples=100, allow_unvalidated=True)
    posterior = load_posteriors(job.model)[0][FINAL]
    stored = posterior.summarise[1].mean.new_tensor(Observations(job.prior, trained).read(first)[0])
    with seeded(1):  # a widened posterior is stretched about the mean of some draws
        log_density = posterior.given(stored)[0].log_density(found.samples) - np.log(found.acceptance)
    assert np.allclose(found.log_density, log_density, atol=0.05)
    assert found.check.familiar


def save_npy(cube):
    np.save("hi.NPY", np.asfortranarray(cube).astype(">f8"))
    return shutil.move("hi.NPY.npy", "hi.NPY")


def save_zarr(cube):
    group = zarr.create_group("maps.zarr", attributes={"box": [SIDE] * 3})
    group.create_array("galaxies", data=0 * cube)
    group.create_array("HI", data=cube / 1000, attributes={"units": "K"})
    return "maps.zarr"


def save_hdf5(cube):
    with h5py.File("maps.h5", "w") as file:
        file["density"], file["z0/Tb"], file["frequencies"] = 0 * cube, 1000 * cube, np.arange(GRID)
        file["z0/Tb"].attrs["Unit"] = np.bytes_("uK")
    return "maps.h5:z0/Tb"


def save_fits(cube, **header):
    """With a Stokes axis, in an extension."""
    fits.HDUList(
        [fits.PrimaryHDU(), fits.ImageHDU(cube[None] / 1000, fits.Header({"BUNIT": "K (Tb)"} | header))]
    ).writeto("hi.fits")
    return "hi.fits"


@pytest.mark.parametrize("save", [save_npy, save_zarr, save_hdf5, save_fits, lambda cube: cube / 1000 * units.K])
def test_every_format_and_unit_gives_the_same(model, cubes, expected, here, save):
    found = model.infer(galaxies=cubes[0], hi=save(cubes[1]), box=SIDE, allow_unvalidated=True)
    assert np.allclose(found.samples.mean(0), expected.samples.mean(0), atol=1e-3)
    assert found.check.distances == pytest.approx(expected.check.distances, abs=0.02)


def test_a_catalogue_gives_what_its_counts_do(model, cubes, expected, here):
    counts = cubes[0].round().astype(int)
    voxels = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
    positions = (voxels + np.random.default_rng(0).uniform(-0.49, 0.49, voxels.shape)) * SIDE / GRID % SIDE
    pd.DataFrame(positions[:, [1, 2, 0]], columns=list("XYZ")).to_csv("galaxies.csv", sep=";", decimal=",")
    found = model.infer(
        catalog="galaxies.csv", hi=cubes[1].transpose(1, 2, 0), box=SIDE, line_of_sight="z", allow_unvalidated=True
    )
    assert np.allclose(found.samples.mean(0), expected.samples.mean(0), atol=1e-3)


def test_cubes_are_smoothed_as_the_models_were_unless_they_are_already(exported, cubes):
    """With a radius of half a voxel, as at full size."""
    model = api.load_model(exported / "2d-gxhi-free")
    object.__setattr__(model.form, "smoothing", radius := SIDE / GRID / 2)
    raw = {"galaxies": cubes[0].round(), "hi": cubes[1] * (cubes[1] > 2e-4)}
    sharp = model.infer(**raw, box=SIDE, allow_unvalidated=True)
    smoothed = model.infer(
        **{name: smooth(cube, SIDE, radius) for name, cube in raw.items()}, box=SIDE, allow_unvalidated=True
    )
    assert sharp.check.distances == pytest.approx(smoothed.check.distances, rel=0.02)
    assert [sum("was smoothed" in note for note in found.notes) for found in (sharp, smoothed)] == [2, 0]


def with_nan(cube):
    cube = cube.copy()
    cube[1, 2, 3] = np.nan
    return cube


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda g, hi: {"hi": hi[::2, ::2, ::2]}, r"\(12, 12, 12\), with voxels of 3.125 .* expects the shape \(24,"),
        (lambda g, hi: {"hi": hi[0]}, r"HI cube has the shape \(24, 24\). The model expects"),
        (lambda g, hi: {"box": 50}, r"voxels of 2.083 Mpc/h.* expects .* voxels of 1.562 Mpc/h in a box of 37.5"),
        (lambda g, hi: {"hi": with_nan(hi)}, r"HI cube has nan at voxel \(1, 2, 3\)"),
        (lambda g, hi: {"hi": np.ma.masked_invalid(with_nan(hi))}, "nan at voxel"),
        (lambda g, hi: {"hi": hi / 1000}, r"rms of .* mK, and the model's simulations have .* another unit"),
        (lambda g, hi: {"hi_unit": "K"}, "another unit"),
        (lambda g, hi: {"hi_unit": "Jy/beam"}, "expects a temperature in K, mK or uK"),
        (lambda g, hi: {"hi": hi * units.mK, "hi_unit": "K"}, "records its unit as mK"),
        (lambda g, hi: {"galaxies": g / g.mean() - 1}, "expects galaxies per voxel, never negative"),
        (lambda g, hi: {"galaxies": g / units.Mpc**3}, "in '1 / Mpc3'. The model expects galaxies per voxel"),
        (lambda g, hi: {"galaxies": save_fits(hi)}, "galaxies cube is in 'K"),
        (lambda g, hi: {"hi": save_fits(hi, REDSHIFT=2.0)}, "records z = 2, but the model's boxes are at z = 0"),
        (lambda g, hi: {"galaxies": g + 0j}, "real numbers"),
        (lambda g, hi: {"galaxies": None}, "expects galaxies and HI, but was given HI"),
        (lambda g, hi: {"catalog": np.ones((5, 3))}, "not as both"),
        (lambda g, hi: {"galaxies": None, "catalog": np.full((5, 3), 900)}, "row 1, column x: 900 is outside"),
        (lambda g, hi: {"galaxies": "galaxies.csv"}, "must end in one of .npy.* --catalog"),
        (lambda g, hi: {"hi": save_hdf5(hi).partition(":")[0]}, "maps: density, z0/Tb. Choose one as maps.h5:"),
        (lambda g, hi: {"samples": 3}, "samples must be"),
    ],
)
def test_bad_input_says_what_was_expected(model, cubes, here, change, cause):
    with pytest.raises(TracerfieldError, match=cause):
        model.infer(**{"galaxies": cubes[0], "hi": cubes[1], "box": SIDE} | change(*cubes), allow_unvalidated=True)


def test_unfamiliar_data_warn_unasked_and_the_files_say_so(model, cubes, here):
    with pytest.warns(UserWarning, match=r"What is off: .*HI P\(k\)"):
        found = model.infer(galaxies=cubes[0], hi=smooth(cubes[1], GRID, 1), box=SIDE, allow_unvalidated=True)
    found.save("result")
    check = json.loads((here / "result/result.json").read_text())["check"]
    assert "HI P(k)" in check["off"] and not check["familiar"] and check["false_alarm_rate"] == 1 / 13


def copy_with_status(source, destination, status):
    path = shutil.copytree(source, destination) / "model.json"
    path.write_text(path.read_text().replace('"validation": "untested"', f'"validation": "{status}"'))
    return api.load_model(destination)


@pytest.mark.parametrize(("status", "message"), [("failed", "failed validation"), ("untested", "is untested")])
def test_model_that_has_not_passed_gives_no_result(exported, cubes, here, status, message):
    model = copy_with_status(exported / "2d-gxhi-free", here / "model", status)
    with pytest.raises(TracerfieldError, match=f"(?s)The model {message}: .*--allow-unvalidated"):
        model.infer(galaxies=cubes[0], hi=cubes[1], box=SIDE)


def test_passed_model_gives_unmarked_files_and_refuses_out_of_distribution_data(exported, cubes, here):
    model = copy_with_status(exported / "2d-gxhi-free", here / "model", "passed")
    model.infer(galaxies=cubes[0], hi=cubes[1], box=SIDE).save("result")
    assert list(pd.read_csv("result/samples.csv")) == ["omega_m", "sigma_8"]
    assert "unvalidated" not in (here / "result/chain.txt").read_text()
    with pytest.raises(TracerfieldError, match=r"out of distribution.*HI P\(k\)"):
        model.infer(galaxies=cubes[0], hi=smooth(cubes[1], GRID, 1), box=SIDE)


def test_every_file_of_unvalidated_result_is_marked(expected, here):
    expected.save("result")
    for name in ("samples.csv", "result.json", "chain.txt", "chain.paramnames", "chain.ranges"):
        assert "unvalidated" in (here / "result" / name).read_text()
    assert json.loads((here / "result/result.json").read_text())["validation"] == "untested"
    assert "Unvalidated" in expected._title()


def test_the_command_writes_what_python_gives_and_getdist_reads_it(exported, cubes, expected, here):
    for name, cube in zip(("g", "tb"), cubes, strict=True):
        np.save(name, cube)
    arguments = "--galaxies", "g.npy", "--hi", "tb.npy", "--box", str(SIDE), "--hi-unit", "mK"
    refused = command(here, "infer", exported / "2d-gxhi-free", *arguments)
    assert (refused.returncode, refused.stdout, list(here.glob("g-tb*"))) == (3, "", [])
    assert "The model is untested: it has 2 held-out target boxes" in refused.stderr
    ran = command(here, "infer", exported / "2d-gxhi-free", *arguments, "--allow-unvalidated")
    assert "stand-in" in ran.stdout and "false-alarm rate" in ran.stdout, ran.stderr
    assert "The model is untested" in ran.stderr
    folder = here / "g-tb-2d-gxhi-free"
    assert np.allclose(pd.read_csv(folder / "samples.csv")[["omega_m", "sigma_8"]], expected.samples, atol=1e-5)
    chain = loadMCSamples(str(folder / "chain"), no_cache=True)
    assert chain.mean("sigma8") == pytest.approx(expected.intervals["sigma_8"]["mean"], abs=1e-5)
    assert (chain.ranges.getLower("omegam"), chain.ranges.getUpper("omegam")) == (0.2, 0.4)
    other_box = here / "other"
    other_box.mkdir()
    arguments = [shutil.copy(word, other_box) if word.endswith(".npy") else word for word in arguments]
    assert "add --overwrite" in command(here, "infer", exported / "2d-gxhi-free", *arguments).stderr


def test_export_refuses_posterior_of_other_settings(done, tmp_path):
    with chdir(done), pytest.raises(TracerfieldError, match="trained with other settings"):
        export(Study(TINY | {"prior": {"omega_m": [0.25, 0.35]}}), "3d-hi-fixed", tmp_path / "model")


def test_only_an_earlier_result_is_replaced(expected, here):
    expected.save("result")
    expected.save("result")
    (here / "result/notes.txt").write_text("mine")
    with pytest.raises(TracerfieldError, match="not just an earlier result"):
        expected.save("result")
    assert (here / "result/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["samples.csv", "."])
def test_the_result_needs_a_folder_of_its_own(expected, here, name):
    with pytest.raises(TracerfieldError, match="a folder of its own"):
        expected.save(name)


def test_a_check_of_another_training_is_refused(done, tmp_path, monkeypatch):
    folder = shutil.copytree(done / "results/tiny/scenarios", tmp_path / "results/tiny/scenarios")
    shutil.copy(done / "table.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    weights, facts = read_tensors(path := folder / "3d-hi-fixed/posterior.safetensors")
    write_tensors(path, weights, **facts | {"widening": 1.5})
    with pytest.raises(TracerfieldError, match="belongs to another training"):
        export(Study(TINY), "3d-hi-fixed", tmp_path / "model")
