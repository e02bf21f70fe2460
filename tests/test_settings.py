import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tracerfield.errors import TracerfieldError
from tracerfield.report import published
from tracerfield.settings.config import RECIPES, SIZES, load
from tracerfield.settings.config_file import read_config
from tracerfield.settings.described import departures
from tracerfield.settings.study import Study

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_size_and_recipe_gives_the_papers_scenarios(size, recipe):
    study = Study({"size": size, "recipe": recipe, "targets": "stand-in"})
    assert study.scenarios == list(published.RESULTS)
    assert study.folder.name == size + ("" if recipe == "default" else f"-{recipe}")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sise": "demo"}, "'sise'.*Did you mean 'size'"),
        ({"size": "Demo"}, "size: .*Did you mean 'demo'"),
        ({"size": ["demo"]}, "size: "),
        ({"recipe": "best"}, "recipe: .*default, baseline, paper"),
        ({"camels": "somewhere"}, "camels: "),
        ({"camels": ".", "targets": "stand-in"}, "Keep one source"),
        ({"camels": "https://me:secret@127.0.0.1/"}, "netrc"),
        ({"target_cubes": {"hi": "a.npy"}}, "Give both"),
        ({"emulator": {"conditions": "omega_m sigma8"}}, "Did you mean 'sigma_8'"),
        ({"engine": "gpu"}, "engine: .*'cpu'"),
        ({"engine": "cuda", "stand_in": {"refinement": 21}}, "cuda engine.s limit is 640"),
        ({"cubes": "float16", "emulator": {"floors": {"hi": 1e-6}}}, "cubes: float16 cannot hold"),
        ({"name": "../elsewhere"}, "name: "),
        ({"name": "store"}, "name: "),
        ({"scenarios": ["3d-gxhi-fre"]}, "Did you mean '3d-gxhi-free'"),
        ({"scenarios": []}, "scenarios: "),
        ({"overrides": {"3d-gxh-free": {}}}, "overrides.*Did you mean '3d-gxhi-free'"),
        ({"overrides": {"3d-g-free": {"learning_rat": 1}}}, "overrides.3d-g-free: .*'learning_rate'"),
        ({"overrides": {"2d-g-free": {"learning_rate": -1}}}, "overrides.2d-g-free.learning_rate: .*greater"),
        ({"overrides": {"3d-g-free": {"k_bins": 3}}}, "overrides.3d-g-free: 'k_bins'"),
        ({"inference": {"3D": {"patience": 3}}}, "inference.3D: .*'3d'"),
        ({"inference": {"pk": {"k_bins": 17}}}, "k_bins to 16"),
        ({"inference": {"pk": {"k_bins": 0}}}, "k_bins: .*above 0, or all"),
        ({"inference": {"3d": {"calibration_fraction": 0.95}}}, "leave nothing to train on"),
        ({"emulator": {"widht": 8}}, "emulator: .*'width'"),
        ({"emulator": 8}, "emulator: "),
        ({"emulator": {"learning_rate": float("nan")}}, "emulator.learning_rate"),
        ({"seeds_per_job": 0}, "seeds_per_job"),
        ({"redshift": -1}, "redshift: "),
        ({"redshift": 3, "gravity": {"a_start": 0.3}}, "a_start: the boxes end at a = 0.25"),
        ({"seed": True}, "seed"),
        ({"prior": {"omega_m": [0.05, 0.4]}}, r"omega_m.*within \[0.1, 0.5\]"),
        ({"prior": {"sigma_8": [0.9, 0.7]}}, "prior.sigma_8: .*low below high"),
        ({"prior": {"omega_m": [0.1, 0.3]}}, "fiducial.omega_m"),
        ({"inference_boxes": {"side": 30}}, "inference_boxes.side.*6.25"),
        ({"inference_boxes": {"per_point": 7}}, "multiple of per_point"),
        ({"inference_boxes": {"training": 10**12}}, "inference_boxes.training"),
        ({"target_boxes": {"count": 2}}, "target_boxes.count"),
        ({"keep_cubes": 0}, "keep_cubes"),
        ({"stand_in": {"refinement": 8}}, "spectra.k_max.*112"),
        ({"camels_table": "missing.txt"}, "missing.txt"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(config, message):
    with pytest.raises(TracerfieldError, match=message):
        Study(config)


def test_settings_as_the_command_line_types_them():
    typed = {"scenarios": "pk-g-free, 3d-g-free", "emulator": {"learning_rate": "3e-4", "symmetries": "48"}}
    settings = load(typed | {"name": 2, "overrides": None})
    assert settings.scenarios == ("pk-g-free", "3d-g-free")
    assert (settings.emulator.learning_rate, settings.emulator.symmetries, settings.name) == (3e-4, 48, "2")


def stores(config):
    study = Study(config)
    jobs = {
        "boxes": study.boxes["training"],
        "targets": study.targets["targets"],
        "emulator": next(iter(study.emulators.values())),
        "painted": study.painted["training", "free"],
    }
    return {name: job.folder for name, job in jobs.items()}


@pytest.mark.parametrize(
    ("config", "changed"),
    [
        (
            {"name": "other", "seeds_per_job": 7, "threads_per_job": 3, "keep_cubes": 99},
            "",
        ),
        ({"inference_boxes": {"training": 1600}, "scenarios": ["pk-g-free"]}, ""),
        ({"recipe": "paper"}, "emulator painted"),
        ({"recipe": "baseline"}, ""),
        ({"prior": {"a_sn1": [0.8, 1.2]}}, "painted"),
        ({"prior": {"sigma_8": [0.75, 0.85]}}, "boxes painted"),
        ({"target_boxes": {"count": 50}}, "emulator painted"),
        ({"emulator": {"width": 12}}, "emulator painted"),
        ({"precision": "float16"}, "painted"),
        ({"cubes": "float32"}, "painted"),
        ({"engine": "cuda"}, "boxes targets emulator painted"),
        ({"maps": {"smoothing": 0.5}}, "targets emulator painted"),
        ({"gravity": {"steps": 5}}, "boxes targets emulator painted"),
        ({"seed": 2}, "boxes targets emulator painted"),
    ],
)
def test_a_setting_moves_only_the_stores_that_it_determines(config, changed):
    before, after = stores({}), stores(config)
    assert [name for name in before if before[name] != after[name]] == changed.split()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scenario", ["pk-gxhi-free", "3d-g-fixed"])
def test_the_baseline_sees_and_is_tested_on_what_the_default_is(size, scenario):
    studies = [Study({"size": size, "recipe": recipe, "targets": "stand-in"}) for recipe in ("default", "baseline")]
    ours, theirs = (study.train_posterior(scenario) for study in studies)
    assert (ours.training, ours.posterior.shares) == (theirs.training, theirs.posterior.shares)
    assert len({repr(study.evaluate_posterior(scenario).model_dump(exclude={"model"})) for study in studies}) == 1
    assert (theirs.posterior.encoder, theirs.posterior.flow, theirs.posterior.bounded) == ("paper", "maf", False)


def test_the_papers_own_study_departs_in_no_setting():
    assert departures(load({"size": "full", "recipe": "paper", "camels": "/somewhere"})) == ()
    assert {"Setting": "inference.3d.flow", "This study": "mixture", "The paper's recipe": "maf"} in departures(
        load({})
    )


def test_the_shipped_config_is_the_demo():
    assert load(yaml.safe_load((ROOT / "config.yaml").read_text())) == load({})


def test_the_settings_reference_is_that_of_the_code():
    made = subprocess.check_output([sys.executable, ROOT / "docs/reference.py"], text=True)
    assert made == (ROOT / "docs/settings-reference.md").read_text(), "run `make docs`"


CONFIG = "# Modèle, 25°\nsize: workstation\nemulator:\n  learning_rate: 1e-4\nsurvey:\n  # smoothing: 2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_as_people_save_it(tmp_path, encoding, newline):
    (path := tmp_path / "config.yaml").write_text(CONFIG, encoding, newline=newline)
    assert load(read_config(path)) == load({"size": "workstation", "emulator": {"learning_rate": 0.0001}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONFIG + "emulator: {width: 8}", "(?s)'emulator' is set twice.*line 7"),
        (CONFIG.replace("  learning", "\tlearning"), "line 4"),
        ("size=full", "key: value"),
        ("", "is empty"),
    ],
)
def test_a_config_that_could_be_misread_is_refused(tmp_path, text, cause):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(TracerfieldError, match=cause):
        read_config(path)


def test_another_redshift_has_its_own_boxes_and_folder():
    today, earlier = Study({}), Study({"redshift": 0.5})
    assert earlier.spectra == today.spectra
    assert all(earlier.boxes[name].folder != job.folder for name, job in today.boxes.items())
    assert earlier.folder.name == "demo-z0.5"


def test_settings_import_nothing_heavy():
    code = "import sys, tracerfield.settings.study; print({'numpy', 'torch', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("config", "bfloat16", "expected"),
    [
        ({}, False, ("float32", "float16")),
        ({}, True, ("bfloat16", "float16")),
        ({"engine": "cuda"}, True, ("float16", "float16")),
        ({"precision": "float32", "cubes": "float32"}, True, ("float32", "float32")),
        ({"emulator": {"floors": {"hi": 1e-6}}}, False, ("float32", "float32")),
    ],
)
def test_precision_is_settled_once_for_a_study(tmp_path, monkeypatch, config, bfloat16, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tracerfield.settings.stores.has_bfloat16", lambda: bfloat16)
    first = Study(config).painted
    assert {(job.precision, job.cubes) for job in first.values()} == {expected}
    (first["prior", "free"].folder / "0-5.zarr").mkdir(parents=True)
    monkeypatch.setattr("tracerfield.settings.stores.has_bfloat16", lambda: not bfloat16)
    assert Study(config).painted == first


def test_the_boxes_of_the_first_release_keep_their_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Study({}).boxes["training"].folder.name == "c66393974496"


def test_the_full_size_asks_where_its_targets_come_from():
    with pytest.raises(TracerfieldError, match="targets: stand-in"):
        Study({"size": "full"}).require_targets()
