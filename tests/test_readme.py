"""The README's commands at the size of tiny.yaml, and the survey that one of them runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from studies import ROOT, TINY, checkout, planned

from tracerfield import api
from tracerfield.models.exported import export
from tracerfield.settings.study import Study
from tracerfield.stages import painting, posteriors
from tracerfield.stages.networks import build, prepare
from tracerfield.stages.observations import Observations, observation_of
from tracerfield.storage.blocks import Block, BoxSet
from tracerfield.storage.tensors import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore:The model (is|failed)", "ignore:The data are unlike")
COMMANDS = [line.split("#")[0].strip() for line in re.findall(r"^    (\w.*)", (ROOT / "README.md").read_text(), re.M)]
# Named and sized as the README has them.
CONFIG = {key: value for key, value in TINY.items() if key not in ("name", "overrides")} | {
    "scenarios": ["3d-gxhi-free"],
    "gravity": {"particles_per_voxel": 1},
    "inference_boxes": TINY["inference_boxes"] | {"side": 25, "per_point": 1},
}
# Two of its scenarios cover both ways through the survey: stored summaries, and cubes with fresh noise.
SURVEY_EXAMPLE = yaml.safe_load((ROOT / "examples/single-dish.yaml").read_text()) | {
    "scenarios": ["pk-gxhi-free", "3d-gxhi-free"]
}
SURVEYED = CONFIG | SURVEY_EXAMPLE


@pytest.fixture(scope="module")
def followed(done, velocities_done, tmp_path_factory):
    """A folder in which every command but `make test` has run. It has the other tests' store, and their .venv."""
    folder = checkout(tmp_path_factory.mktemp("a clone"))
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    (folder / "examples/single-dish.yaml").write_text(yaml.safe_dump(SURVEY_EXAMPLE))
    for study in (done, velocities_done):
        shutil.copytree(study / "results/store", folder / "results/store", dirs_exist_ok=True)
    shutil.copytree(velocities_done / "results/tiny/velocity", folder / "results/demo/velocity")
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy2(ROOT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv/bin").symlink_to(programs := Path(sys.executable).parent)
    (folder / ".venv/installed").touch()
    environment = os.environ | {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()]), "CORES": "2"}
    for line in COMMANDS:
        if "--galaxies" in line:
            save_a_box(folder)
            line += " --allow-unvalidated"  # there are too few test boxes at this size
        # test_camels_galaxies.py runs that example.
        if line != "make test" and "camels-galaxies" not in line:
            ran = subprocess.run(["bash", "-c", line], cwd=folder, env=environment, capture_output=True, text=True)
            assert ran.returncode == 0, f"{line}\n{ran.stderr[-3000:]}"
            assert line != "make demo" or "| Validation" in ran.stdout
    return folder


def save_a_box(folder):
    (block,) = (path for path in folder.glob("results/store/painted/*/000000-000003.zarr"))
    for name in ("galaxies", "hi"):
        np.save(folder / name, Block(block).read(f"{name}_3d", 0))


@pytest.fixture
def study(followed, monkeypatch):
    monkeypatch.chdir(followed)
    return Study(SURVEYED)


def test_they_write_every_file_that_it_names(followed):
    named = re.findall(r"results/[\w/.-]+\w|(?<= -o )\S+", (ROOT / "README.md").read_text())
    assert len(named) > 5
    assert [name for name in named if not (followed / name).exists()] == []


def test_the_report_gives_the_fom_with_and_without_the_survey(followed):
    table, fom = (pd.read_csv(followed / f"results/demo-survey/tables/{name}.csv") for name in ("survey", "fom"))
    assert table.scenario.tolist() == SURVEYED["scenarios"]
    assert table.fom.tolist() == fom.fom.tolist() and fom.survey.all()
    plain = pd.read_csv(followed / "results/demo/tables/fom.csv")
    assert table.ideal_fom.iloc[-1] == plain.fom.item() != table.fom.iloc[-1]
    assert "a beam of sigma = 2.61 Mpc/h" in (followed / "results/demo-survey/report.html").read_text("utf-8")


def test_a_new_survey_simulates_nothing(followed):
    jobs = planned(followed, "--configfile", "examples/single-dish.yaml", "--config", "survey={smoothing: 2}")
    assert jobs["paint"] and not {"spectra", "simulate", "targets", "train_emulator"} & set(jobs)


@pytest.mark.parametrize("scenario", ["pk-gxhi-free", "2d-gxhi-free"])
def test_spectra_and_projections_are_those_of_the_surveyed_cubes(study, scenario):
    job, trained, first = study.evaluate_posterior(scenario), study.train_posterior(scenario), np.arange(1)
    cubes = Observations(job.cubes, trained).cubes(first)
    assert cubes[0, 1].min() < 0
    stored = Observations(job.prior, trained).read(first)[0][0]
    assert np.allclose(observation_of(cubes, trained, job.form), stored, rtol=1e-3, atol=1e-5)


def test_a_block_is_the_same_whether_its_cubes_were_kept_or_are_painted_again(study, tmp_path):
    job, name = study.surveyed["fiducial", "free"], "000000-000003.summaries.zarr"
    hidden = job.ideal.folder.rename(job.ideal.folder.with_name("hidden"))
    try:
        painting.paint(job, tmp_path / name, 1)
    finally:
        hidden.rename(job.ideal.folder)
    assert np.allclose(Block(tmp_path / name).read("cross_pk"), Block(job.folder / name).read("cross_pk"), rtol=1e-3)


def test_training_sees_fresh_noise_each_epoch_and_validation_does_not(study):
    job = study.train_posterior("3d-hi-free")
    observations = Observations(job.training, job)
    streams = prepare(build(job, observations.shape), job, observations, [0, 1, 2, 3], [4, 5])

    def epoch(stream, seed):
        inputs, truths = next(stream.batches(4, torch.device("cpu"), np.random.default_rng(seed)))
        return inputs[truths[:, 0].argsort()]

    assert [torch.equal(epoch(stream, 0), epoch(stream, 1)) for stream in streams] == [False, True]
    assert torch.equal(epoch(streams[0], 0), epoch(streams[0], 0))


def test_the_papers_encoder_takes_a_mask_and_negative_values_and_exports_with_them(study, tmp_path):
    mask = np.arange(16) < np.full((16, 1), 12)
    np.save(tmp_path / "mask.npy", mask)
    survey = {"redshift_space": True, "hi": {"noise": 0.5}, "galaxies": {"mask": tmp_path / "mask.npy"}}
    masked = Study(CONFIG | {"name": "masked", "survey": survey, "overrides": {"3d-gxhi-free": {"encoder": "paper"}}})
    job, trained = masked.evaluate_posterior("3d-gxhi-free"), masked.train_posterior("3d-gxhi-free")
    posteriors.train(trained, job.model, 1)
    posteriors.evaluate(job, job.model.with_name("metrics.json"), 1)
    assert np.array_equal(read_tensors(job.model)[0]["encoder.1.mask"][5], mask)
    export(masked, "3d-gxhi-free", tmp_path / "model")
    galaxies, hi = Observations(job.cubes, trained).cubes(np.arange(1))[0]
    unmasked = BoxSet(job.cubes.painted, 1).read("galaxies_3d", [0])[0].round()
    (tmp_path / "mask.npy").unlink()
    model = api.load_model(tmp_path / "model")
    assert model.infer(galaxies=galaxies, hi=hi, box=25, allow_unvalidated=True).check.familiar
    assert f"{unmasked[..., 12:].sum():.0f} galaxies lie under" in str(
        model.infer(galaxies=unmasked, hi=hi, box=25, allow_unvalidated=True)
    )
