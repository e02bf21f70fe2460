"""The README's command for real catalogues, at the test size. The catalogues are made here, from their seeds."""

import json
import re
import shutil
from contextlib import chdir
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import yaml
from studies import ROOT, TINY, checkout, command, snakemake

from tracerfield import api
from tracerfield.design import draw_boxes
from tracerfield.fields.deposit import deposit_nearest
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.solver import evolve
from tracerfield.inference.transfer import on_the_prior
from tracerfield.settings.config import merged
from tracerfield.settings.jobs import Design
from tracerfield.settings.study import Study
from tracerfield.stages import boxes, targets
from tracerfield.stages.networks import EMULATED, FINAL, load_posteriors
from tracerfield.storage.blocks import Block
from tracerfield.storage.tensors import write_tensors

pytestmark = pytest.mark.filterwarnings("ignore:The model (is|failed)", "ignore:The data are unlike")
(ARGUMENTS,) = (
    line.split() for line in re.findall(r"snakemake (.*camels-galaxies.*)", (ROOT / "README.md").read_text())
)
PATHS = dict(word.split("=") for word in ARGUMENTS if "=" in word)
EXAMPLE = yaml.safe_load((ROOT / "examples/camels-galaxies.yaml").read_text())
TEST_SIZE = {key: TINY[key] for key in ("precision", "spectra", "keep_cubes")} | {
    "scenarios": ["3d-g-free"],
    "gravity": {"particles_per_voxel": 1},
    "target_boxes": {"count": 16, "grid": 16},
    "inference_boxes": {"training": 12, "fiducial_points": 3, "prior_points": 6},
    "emulator": {"width": 4, "max_epochs": 2},
    "inference": {"3d": {"max_epochs": 3, "trainings": 1, "halvings": 0}},
}
TEST_BOXES = ["LH_14", "LH_15"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory, family):
    directory = checkout(tmp_path_factory.mktemp("catalogues"))
    (directory / "config.yaml").write_text("size: demo")
    (directory / "examples/camels-galaxies.yaml").write_text(yaml.safe_dump(merged(EXAMPLE, TEST_SIZE)))
    rows, catalogs = ["#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed"], []
    for index, box in enumerate(draw_boxes(Design(name="targets", seed=1), 0, 256)):
        rows.append(" ".join(map(str, [f"LH_{index}", *box.parameters, index])))
        if index < 16:
            engine = CpuEngine(16, 25)
            evolve(engine, index, family(*box.parameters[:2]), box.parameters.omega_m)
            positions = np.random.default_rng(index).choice(engine.positions() % 25, 500 + 20 * index, replace=False)
            catalogs.append(pd.DataFrame(positions, columns=list("xyz")).assign(box=f"LH_{index}"))
    (directory / PATHS["camels_table"]).write_text("\n".join(rows))
    pd.concat(catalogs).to_parquet(directory / PATHS["target_catalogs"])
    snakemake(directory, *ARGUMENTS)
    exported = command(directory, "export", "3d-g-free", "-o", "model", *ARGUMENTS)
    assert "Validation: untested" in exported.stdout, exported.stderr
    return directory


@pytest.fixture(scope="module")
def transfer(directory):
    return pd.read_csv(directory / "results/camels-galaxies/tables/transfer.csv", index_col=["training", "summaries"])


def read_positions(directory, box):
    table = pd.read_parquet(directory / PATHS["target_catalogs"])
    return table.loc[table.box == box, list("xyz")].to_numpy()


def test_transfer_table_compares_trainings_on_test_boxes(transfer):
    expected = [(training, "maps") for training in ("emulated", "targets", "final")]
    assert transfer.index.tolist() == [*expected, ("targets", "catalog"), ("final", "catalog")]
    assert transfer.tests.tolist() == [2] * 5 and transfer.target_training_boxes.tolist() == [0] + [12] * 4
    assert set(transfer.validation) == {"untested"} and set(transfer.targets) == {"catalogs"}
    final, baseline = transfer.loc["final", "maps"], transfer.loc["targets", "maps"]
    assert final.gain_over_targets == pytest.approx(final.log_prob - baseline.log_prob, abs=1e-4)


@pytest.mark.parametrize("summaries", ["maps", "catalog"])
def test_exported_model_reproduces_transfer_table(directory, transfer, summaries):
    model = api.load_model(directory / "model")
    truths = pd.read_csv(directory / PATHS["camels_table"], sep=" ", index_col=0).Omega_m
    errors = []
    for box in TEST_BOXES:
        positions = read_positions(directory, box)
        data = {"catalog": positions} if summaries == "catalog" else {"galaxies": deposit_nearest(positions, 25, 16)}
        result = model.infer(**data, box=25, samples=40_000, allow_unvalidated=True)
        assert result.model["summaries"] == summaries
        errors.append(result.intervals["omega_m"]["mean"] - truths[box])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(transfer.omega_m_rmse["final", summaries], abs=2e-3)


def test_catalog_goes_to_map_posterior_if_only_that_passed(directory, tmp_path):
    path = shutil.copytree(directory / "model", tmp_path / "model") / "model.json"
    description = json.loads(path.read_text())
    description["tested"]["validation"] = "passed"
    path.write_text(json.dumps(description))
    result = api.load_model(path.parent).infer(
        catalog=read_positions(directory, "LH_3"), box=25, allow_unvalidated=True
    )
    assert (result.model["summaries"], result.validation.status) == ("maps", "passed")


def test_fine_tuning_changes_pretrained_posterior(directory):
    posteriors = load_posteriors(directory / "model/posterior.safetensors")[0]
    counts = deposit_nearest(read_positions(directory, "LH_3"), 25, 16).clip(1e-4)
    observation = posteriors[FINAL].summarise[1].mean.new_tensor(counts)[None, None]
    before, after = (on_the_prior(posteriors[training].given(observation)[0]).mass for training in (EMULATED, FINAL))
    assert not np.allclose(before, after, rtol=1e-3)


def test_report_and_summary_command_open_with_validation(directory):
    page = (directory / "results/camels-galaxies/report.html").read_text("utf-8")
    assert page.index("0 of 1 scenarios passed validation") < page.index('id="results"')
    assert PATHS["target_catalogs"] not in page
    assert "3d-g-free, from a catalogue" in command(directory, "summary", *ARGUMENTS).stdout


def test_real_catalogs_share_their_phases_with_our_boxes(published, family, tmp_path):
    sources = {
        "target_catalogs": published / "camels_tng_lh_galaxies/galaxies_z0.parquet",
        "camels_table": published / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt",
    }
    with chdir(tmp_path):
        study = Study(merged(EXAMPLE, TEST_SIZE) | sources)
        write_tensors(study.boxes["targets"].spectra, asdict(family))
        box_path, target_path = study.pair_files("targets")
        boxes.simulate(study.simulate(box_path.parent.name, box_path.stem), box_path, 1)
        targets.make(study.targets["targets"], target_path, 1)
        counts = Block(target_path).read("galaxy_counts").sum(axis=(1, 2, 3))
    expected = pd.read_parquet(sources["target_catalogs"]).box.value_counts()
    assert counts.tolist() == [expected[f"LH_{index}"] for index in range(16)]
