"""Data and programs of release 0.3.0 keep working. `compatibility/format_1` was written by that release."""

import json
import shutil

import numpy as np
import pytest
import yaml
from compatibility.outputs import FIXTURES, NAMED_CONFIGS, compute_model_outputs, list_store_names, read_zarr_arrays
from studies import TABLE, TINY, snakemake

from tracerfield.cosmology.boltzmann import SpectrumFamily
from tracerfield.errors import TracerfieldError
from tracerfield.preflight import is_posterior_current
from tracerfield.settings.study import Study
from tracerfield.storage.blocks import Block
from tracerfield.storage.files import digest
from tracerfield.storage.tensors import read_tensors

EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
# These gained a draw with fixed astrophysics. The changelog says so.
RENAMED_STORES = {"targets transfer", "targets transfer-validation"}
# Snakemake reruns every job of an existing study if this text changes.
STAGE_COMMAND = (
    "python3 -m tracerfield.stages {params.stage} {params.job:q} {output.main:q} --threads {threads} 2>&1 | tee {log:q}"
)


@pytest.mark.parametrize("name", NAMED_CONFIGS)
def test_store_names_match_release(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = list_store_names(NAMED_CONFIGS[name])
    assert {key for key, path in EXPECTED["store_names"][name].items() if names[key] != path} == RENAMED_STORES


@pytest.mark.parametrize("name", EXPECTED["array_digests"])
def test_released_store_opens_with_every_array(name):
    path = FIXTURES / "stores" / name
    arrays = read_zarr_arrays(path)
    assert {key: digest(values.tobytes()) for key, values in arrays.items()} == EXPECTED["array_digests"][name]
    if name != "simulate.zarr":
        assert all(np.array_equal(Block(path).read(key), values) for key, values in arrays.items())


def test_released_linear_spectra_have_requested_sigma_8():
    family = SpectrumFamily(**read_tensors(FIXTURES / "stores/spectra.safetensors")[0])
    assert family(0.3, 0.8).sigma(8.0) == pytest.approx(0.8, rel=0.01)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted((FIXTURES / "models").iterdir()), ids=lambda path: path.name)
def test_released_model_reproduces_its_outputs(path):
    expected = np.load(FIXTURES / "outputs.npz")
    outputs = compute_model_outputs(path, np.load(FIXTURES / "inputs.npz"), allow_unvalidated=True)
    assert {f"{path.name}/{name}" for name in outputs} == {key for key in expected if key.startswith(f"{path.name}/")}
    for name, values in outputs.items():
        reference = expected[f"{path.name}/{name}"]
        # Another processor rounds differently, which can move a galaxy to another root of its redshift-space map.
        assert np.isclose(values, reference, rtol=2e-3, atol=2e-3 * reference.std()).mean() >= 0.99, name


def test_released_model_is_untested_and_gives_no_result_by_default():
    with pytest.raises(TracerfieldError, match="is untested: it was saved before validation was recorded"):
        compute_model_outputs(FIXTURES / "models/summaries.safetensors", np.load(FIXTURES / "inputs.npz"))


def test_posterior_in_released_study_can_still_be_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = TINY["inference_boxes"] | {"side": 25, "per_point": 1}
    study = Study(TINY | {"camels_table": None, "gravity": {"particles_per_voxel": 1}, "inference_boxes": boxes})
    path = study.evaluate_posterior("3d-gxhi-free").model
    path.parent.mkdir(parents=True)
    shutil.copy(FIXTURES / "models/default-3d-gxhi-free/posterior.safetensors", path)
    assert is_posterior_current(study, "3d-gxhi-free", allow_untuned_release=True)
    assert not is_posterior_current(study, "3d-gxhi-free")


def test_released_snakefile_plans_study_with_unchanged_commands(tmp_path):
    shutil.copy(FIXTURES / "Snakefile", tmp_path)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(TINY))
    (tmp_path / "table.txt").write_text(TABLE)
    with (tmp_path / "Snakefile").open("a") as snakefile:
        snakefile.write("print(RUN_STAGE)\n")
    output = snakemake(tmp_path, "--dry-run", "--printshellcmds")
    assert STAGE_COMMAND in output
    for stage in ("boxes.solve_spectra", "boxes.simulate", "targets.make", "emulators.train", "painting.paint"):
        assert f"tracerfield.stages {stage} " in output
    assert "results/tiny/report.html" in output
