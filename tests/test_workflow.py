"""The whole DAG, at the size of tiny.yaml."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from studies import ROOT, TABLE, TINY, checkout, planned, snakemake

from tracerfield import overview
from tracerfield.models.exported import export, load_model
from tracerfield.settings.costs import cost
from tracerfield.settings.study import Study
from tracerfield.stages.boxes import simulate
from tracerfield.stages.networks import FINAL, load_posteriors
from tracerfield.stages.observations import Observations
from tracerfield.storage.blocks import Block, BoxSet
from tracerfield.storage.tensors import read_tensors, write_tensors

# Until its maps vary as real ones do, which sets how well they compress.
LONGER = {"max_epochs": 20}
AFTER_POSTERIORS = {"tables": 1, "contours": 1, "report": 1, "all": 1}


@pytest.fixture
def fresh(tmp_path):
    return checkout(tmp_path)


@pytest.fixture(scope="module")
def paper(done):
    """Runs one scenario of the paper's recipe there too, and returns the jobs that this took."""
    change = "--config", "recipe=paper", "name=paper", "scenarios=3d-gxhi-free", f"emulator={LONGER}"
    jobs = planned(done, *change)
    snakemake(done, *change)
    return jobs


@pytest.fixture
def study(done, monkeypatch):
    monkeypatch.chdir(done)
    return Study(TINY)


def test_tables_hold_each_scenario_beside_the_paper(done):
    fom = pd.read_csv(done / "results/tiny/tables/fom.csv", index_col="scenario")
    assert list(fom.index) == TINY["scenarios"]
    assert ((fom.fom_low <= fom.fom) & (fom.fom <= fom.fom_high)).all()
    assert np.allclose(fom.fom / fom.fom_over_prior, 1 / (0.68 * 0.04), rtol=1e-4)
    assert fom.paper_fom.tolist() == pytest.approx([323, 1.2 * 323, 5.5 * 323])
    assert fom.boxes_per_observation.tolist() == [2, 1, 1]
    assert not fom.paper_comparable.any()
    bias = pd.read_csv(done / "results/tiny/tables/bias.csv", index_col="scenario")
    metrics = json.loads((done / "results/tiny/scenarios/3d-hi-fixed/metrics.json").read_text())
    assert bias.sigma_8_percent["3d-hi-fixed"] == pytest.approx(metrics["sigma_8_percent"], rel=1e-5)


def test_every_table_says_stand_in(done):
    tables = list((done / "results/tiny/tables").iterdir())
    assert [path.name for path in tables if "stand-in" in path.read_text()] == [path.name for path in tables] != []


def test_further_trainings_use_other_seeds_or_fewer_boxes(done):
    trainings = pd.read_csv(done / "results/tiny/tables/trainings.csv", index_col="scenario")[3:]
    assert trainings[["training_boxes", "seed"]].T.to_dict("list") == {"pk-gxhi-free": [24, 2], "2d-gxhi-free": [12, 1]}
    fom = pd.read_csv(done / "results/tiny/tables/fom.csv", index_col="scenario")
    assert fom.trainings.tolist() == [2, 1, 1]
    assert (fom.fom_lowest < fom.fom_highest).tolist() == [True, False, False]


def test_untested_posteriors_are_marked_in_every_table(done):
    """Six tests are too few."""
    for path in (done / "results/tiny/tables").iterdir():
        if "2d-gxhi-free" in path.read_text():
            if path.suffix == ".csv":
                assert set(pd.read_csv(path).validation) == {"untested"}
            else:
                assert ("untested" if path.stem == "summary" else "free (!) untested") in path.read_text()


def test_the_report_is_one_file_in_the_promised_order(done):
    folder = done / "results/tiny"
    page = (folder / "report.html").read_text("utf-8")
    anchors = [
        "findings",
        "terms",
        "results",
        "calibration",
        "emulator",
        "figures",
        "settings",
        "versions",
        "departures",
    ]
    assert re.findall(r'<h2 id="(\w+)"', page) == anchors
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<img") == len(list(folder.glob("figures/*.png"))) == len(list(folder.glob("figures/*.pdf")))
    assert f"{pd.read_csv(folder / 'tables/fom.csv').fom[0]:.1f} (" in page
    assert "table.txt" not in page


def test_copied_results_of_another_prior_are_not_taken_for_current(done, fresh):
    shutil.copytree(done / "results/tiny", fresh / "results/tiny")
    output = snakemake(fresh, "--dry-run", "--config", "prior={omega_m: [0.25, 0.35]}", fails=True)
    assert "trained with other settings" in output


def test_recalibration_has_boxes_of_its_own(study):
    facts = read_tensors(study.evaluate_posterior("2d-gxhi-free").model)[1]
    validation, calibration = set(facts["validation_points"]), set(facts["calibration_points"])
    assert calibration and validation and not calibration & validation


def test_both_checkpoints_are_tested_on_both_box_sizes(done):
    errors = pd.read_csv(done / "results/tiny/tables/emulator.csv")
    assert errors.groupby(["spectrum", "checkpoint", "box"]).size().tolist() == [8, 16] * 6


def test_each_scenario_is_audited_and_those_that_can_be_are_tested_on_targets(done):
    audit, transfer = (pd.read_csv(done / f"results/tiny/tables/{name}.csv") for name in ("audit", "transfer"))
    assert audit.scenario.tolist() == [name for name in TINY["scenarios"] for _ in range(2)]
    # The spectra average two boxes.
    assert transfer[["scenario", "set", "tests", "training"]].to_numpy().tolist() == [
        [scenario, "transfer", 2, training]
        for scenario in ("2d-gxhi-free", "3d-hi-fixed")
        for training in ("emulated", "targets", "final")
    ]


def test_the_audit_paints_the_same_matter_under_other_labels(study):
    own, swapped = (BoxSet(study.painted[name, "fixed"].folder, 12) for name in ("prior", "audit"))
    assert own.listed("seeds") == swapped.listed("seeds")
    assert (own.read("parameters", range(12)) != swapped.read("parameters", range(12))).all(0).tolist() == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]


def test_the_papers_recipe_reaches_its_tables_on_the_same_boxes_and_targets(done, paper):
    assert (paper["simulate"], paper["targets"], paper["train_emulator"]) == (0, 0, 2)
    bands = pd.read_csv(done / "results/paper/tables/emulator_bands.csv")
    assert set(bands.maps) == {"emulator", "second draw"}
    assert len(pd.read_csv(done / "results/paper/tables/transfer.csv")) == 1


def test_a_posterior_as_release_0_2_stored_it_opens_and_gives_the_same_density(done, paper, tmp_path):
    path = done / "results/paper/scenarios/3d-gxhi-free/posterior.safetensors"
    weights, facts = read_tensors(path)
    later = {"encoder", "flow", "members", "components", "compressed", "calibration_fraction"}
    facts["job"]["posterior"] = {key: value for key, value in facts["job"]["posterior"].items() if key not in later}
    write_tensors(tmp_path / "old", weights, job=facts["job"])
    cubes, theta = torch.rand(1, 2, 8, 8, 8) + 0.1, np.array([[0.3, 0.8]])
    old, new = (
        load_posteriors(each)[0][FINAL].cpu().given(cubes)[0].log_density(theta) for each in (tmp_path / "old", path)
    )
    assert old == new


def test_targets_take_the_tables_boxes_and_keep_shared_phases_together(study):
    boxes = BoxSet(study.boxes["targets"].folder, 6)
    assert boxes.listed("seeds") == list(range(6))
    assert boxes.read("parameters", [3]).tolist() == [[0.35, 0.85, 0.8, 1.2, 1.5, 0.7]]
    parts = read_tensors(study.emulator_files("best-pk")["joint"])[1]["boxes"]
    assert {"LH_0", "LH_1"} <= set(parts["training"])


def test_boxes_keep_a_half_precision_velocity(study):
    velocity = BoxSet(study.boxes["training"].folder, 24).read("velocity", [23])
    assert velocity.dtype == np.float16
    assert 20 < velocity.std(dtype=float) < 500


def test_cubes_are_kept_for_the_first_boxes_only(study):
    folder = study.painted["training", "free"].folder
    assert [path.parent.name for path in folder.glob("*/hi_3d")] == ["000000-000012.zarr"]
    painted = BoxSet(folder, 24)
    assert np.allclose(painted.read("hi_2d", [5]), painted.read("hi_3d", [5]).mean(axis=-1, dtype=float), rtol=2**-11)
    assert painted.read("hi_3d", [5]).dtype == np.float16


def test_spectra_are_averaged_over_a_point_and_scaled_on_training_points_only(study):
    job = study.train_posterior("pk-gxhi-free")
    observations = Observations(job.training, job)
    spectra, cosmology = observations.read(np.arange(12))
    assert np.allclose(spectra[3, 2, :4], observations.boxes.read("cross_pk", [6, 7]).mean(axis=0)[:4])
    assert spectra[3, 1, 4] == pytest.approx(observations.boxes.read("hi_3d", [6, 7]).mean(dtype=float), rel=1e-3)
    assert np.array_equal(
        cosmology, BoxSet(study.boxes["training"].folder, 24).read("parameters", range(1, 24, 2))[:, :2]
    )
    weights, facts = read_tensors(study.evaluate_posterior("pk-gxhi-free").model)
    training = np.delete(spectra, facts["validation_points"] + facts["calibration_points"], axis=0)
    compressed = np.arcsinh(training.reshape(len(training), -1) / weights["summarise.1.size"])
    assert np.allclose(weights["summarise.1.mean"], compressed.mean(axis=0), atol=1e-5)


def test_a_second_run_has_nothing_to_do(done):
    assert "Nothing to be done" in snakemake(done)


def test_comments_block_size_threads_and_the_tables_formatting_rerun_nothing(done):
    for path in (done / "config.yaml", done / "workflow/rules/boxes.smk"):
        path.write_text(f"# A comment.\n{path.read_text()}")
    (done / "copy.csv").write_text(TABLE.replace(" ", ","))
    assert not planned(done, "--config", "seeds_per_job=5", "threads_per_job=2", "camels_table=copy.csv")


def test_an_override_reruns_its_scenario_and_the_tables(done):
    jobs = planned(done, "--config", "overrides={2d-gxhi-free: {learning_rate: 3.0e-4}}")
    assert jobs == {"train_posterior": 1, "repeat_training": 1, "evaluate_posterior": 1, **AFTER_POSTERIORS}


def test_a_further_training_repeats_no_other(done):
    jobs = planned(done, "--config", "overrides={pk-gxhi-free: {trainings: 3}}")
    assert jobs == {"repeat_training": 1, **AFTER_POSTERIORS}


def test_more_boxes_simulate_only_the_new_ones(done):
    jobs = planned(done, "--config", "inference_boxes={training: 36}")
    assert jobs == {
        "simulate": 1,
        "paint": 1,
        "train_posterior": 2,
        "repeat_training": 2,
        "evaluate_posterior": 2,
        **AFTER_POSTERIORS,
    }


def test_a_second_study_shares_the_store(done):
    assert not {"spectra", "simulate", "targets", "train_emulator", "paint"} & set(
        planned(done, "--config", "name=other")
    )


def test_a_moved_folder_and_a_clusters_resources_rerun_nothing(done):
    moved = done.rename(done.with_name("moved"))
    try:
        assert not planned(moved)
        assert not planned(moved, "--profile", "slurm")
    finally:
        moved.rename(done)


def plan_rows(*arguments):
    return {line.split()[0]: line.split() for line in overview.plan(arguments).splitlines()[4:] if line}


def test_the_plan_counts_what_snakemake_would_run_and_learns_from_finished_jobs(study, done):
    change = "--config", "inference_boxes={training: 36}"
    rows = plan_rows(*change)
    left = Counter({rule: int(rows[rule][1]) - int(rows[rule][2]) for rule in rows.keys() & overview.RULES})
    assert +left == planned(done, *change) - Counter(all=1)
    assert rows["simulate"][-3:] == ["measured", "on", rows["simulate"][2]]


def test_the_plan_foresees_the_disk_and_files(done, paper, fresh, monkeypatch):
    """How well the joint emulator's maps compress depends on its training, which here has hardly begun."""
    monkeypatch.chdir(fresh)
    study = Study(TINY | {"recipe": "paper", "emulator": TINY["emulator"] | LONGER})
    for rule, job in (("simulate", study.boxes["training"]), ("paint", study.painted["training", "free"])):
        entries = list((done / job.folder / "000000-000012.zarr").rglob("*"))
        expected = cost(study, rule, job.folder.name, "000000-000012")
        assert expected.files == pytest.approx(len(entries) + 4, abs=1)
        assert expected.disk == pytest.approx(sum(path.stat().st_size for path in entries if path.is_file()), rel=0.1)
    assert plan_rows()["paint"][-1] == "estimated"


def test_status_gives_a_failed_jobs_cause_and_log(done, tmp_path, monkeypatch):
    copy = Path(shutil.copytree(done, tmp_path / "copy", symlinks=True))
    monkeypatch.chdir(copy)
    next(Study(TINY).painted["prior", "fixed"].folder.glob("*/hi_3d/c.*")).write_bytes(b"")
    snakemake(copy, "--forcerun", "results/tiny/scenarios/3d-hi-fixed/metrics.json", fails=True)
    shown = overview.status([])
    assert re.search(r"evaluate_posterior +2 +0 +1 +0", shown)
    assert re.search(r"is damaged.*\n +results/tiny/logs/scenarios/3d-hi-fixed/metrics.log", shown)


def test_one_seed_a_job_gives_the_same_cubes(study, done, tmp_path):
    job = study.boxes["training"]
    simulate(job, tmp_path / "000005-000006.zarr", threads=2)
    assert np.array_equal(
        Block(tmp_path / "000005-000006.zarr").read("density"), BoxSet(job.folder, 6).read("density", [5])
    )
    assert planned(checkout(tmp_path), "--config", "seeds_per_job=1")["simulate"] == 6 + 1 + 2 + 6 + 24 + 6 + 12


def test_forcerun_repeats_one_training_exactly(done):
    scenario = done / "results/tiny/scenarios/pk-gxhi-free"
    before, written = (scenario / "metrics.json").read_text(), (scenario / "metrics.json").stat().st_mtime
    arguments = "--forcerun", "results/tiny/scenarios/pk-gxhi-free/posterior.safetensors"
    assert planned(done, *arguments) == {"train_posterior": 1, "evaluate_posterior": 1, **AFTER_POSTERIORS}
    snakemake(done, *arguments)
    assert (scenario / "metrics.json").stat().st_mtime > written
    assert (scenario / "metrics.json").read_text() == before


def test_one_metrics_file_trains_no_other_scenario(fresh):
    jobs = planned(fresh, "results/tiny/scenarios/2d-g-free/metrics.json")
    assert (jobs["train_posterior"], jobs["evaluate_posterior"], jobs["tables"]) == (1, 1, 0)


def test_a_dry_run_writes_no_results(fresh):
    assert planned(fresh)["train_posterior"] == 3
    assert not (fresh / "results").exists()


def test_no_checkpoint_is_an_output_which_snakemake_would_delete(fresh):
    outputs = snakemake(fresh, "all", "velocity", "--summary")
    assert "posterior.safetensors" in outputs and "resume" not in outputs


def test_dag_is_a_graph_of_the_jobs(fresh):
    graph = snakemake(fresh, "--dag")
    assert "digraph" in graph
    assert graph.count('label = "train_posterior') == 3


def test_a_misspelt_key_stops_before_any_job(fresh):
    output = snakemake(fresh, "--config", "seeds_per_jb=3", fails=True)
    assert "Did you mean 'seeds_per_job'" in output
    assert "Traceback" not in output
    assert not (fresh / "results").exists()


def test_the_slurm_profile_plans_the_papers_study(fresh):
    shutil.copy(ROOT / "config.yaml", fresh)
    jobs = planned(fresh, "--profile", "slurm", "--config", "size=full", "recipe=paper", "targets=stand-in")
    assert (jobs["train_posterior"], jobs["paint"]) == (14, 2 * (400 + 10 + 10 + 10))


def test_an_exported_emulator_is_the_studys(study, tmp_path, monkeypatch):
    export(study, "emulator", tmp_path / "model")
    boxes, painted = BoxSet(study.boxes["prior"].folder, 1), BoxSet(study.painted["prior", "free"].folder, 1)
    inputs, hi = (boxes.read("density", [0]), painted.read("parameters", [0]), boxes.seeds), painted.read("hi_3d", [0])
    monkeypatch.chdir(tmp_path)
    assert load_model("model").paint(*inputs)[:, 1].mean() == pytest.approx(hi.mean(dtype=float), rel=0.01)


def test_stored_spectra_say_what_they_are(study):
    facts = BoxSet(study.painted["prior", "free"].folder, 1).facts
    assert len(facts["k"]) == len(facts["modes"]) and min(facts["modes"]) > 0
    assert facts["spectra"].endswith("k_F = 0.167552 h/Mpc; no window divided out; shot noise kept")


def test_stored_boxes_say_what_made_them(study):
    boxes = Block(study.boxes["prior"].folder / "000000-000012.zarr")
    assert "no window divided out" in boxes.facts["kernel"]
    assert json.loads((boxes.path / "velocity/zarr.json").read_text())["attributes"] == {"units": "km/s"}


def test_the_metrics_give_the_share_of_draws_inside_the_prior(done, paper):
    metrics = json.loads((done / "results/paper/scenarios/3d-gxhi-free/metrics.json").read_text())
    assert 0 < metrics["lowest_acceptance"] <= metrics["acceptance"] < 1


def test_scenarios_share_their_splits(study):
    first, second = (read_tensors(study.evaluate_posterior(name).model)[1] for name in TINY["scenarios"][:2])
    assert first["validation_points"] == second["validation_points"]
