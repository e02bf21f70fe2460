"""`snakemake velocity` at the size of tiny.yaml, and its exported model on catalogues."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from studies import TINY, checkout, command, planned, snakemake

from tracerfield import api, overview
from tracerfield.errors import TracerfieldError
from tracerfield.models.exported import export
from tracerfield.settings.requests import resources
from tracerfield.settings.study import Study
from tracerfield.stages.velocity import flows, posteriors, testing
from tracerfield.stages.velocity.data import Boxes
from tracerfield.storage.tensors import read_tensors

# Eight held-out boxes know little.
pytestmark = pytest.mark.filterwarnings("ignore:The data are unlike", "ignore:The model (is|failed)")
SIDE = TINY["velocity"]["boxes"]["side"]


@pytest.fixture(scope="module")
def done(velocities_done):
    return velocities_done


@pytest.fixture(scope="module")
def elsewhere(done, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    assert command(done, "export", "velocity", "-o", folder / "model").returncode == 0
    return folder


@pytest.fixture(scope="module")
def model(elsewhere):
    return api.load_model(elsewhere / "model")


@pytest.fixture(scope="module")
def seen(done):
    """A box that the check was fitted to, which cannot be unfamiliar."""
    with chdir(done):
        boxes = Boxes(Study(TINY).velocity.train_flow().data)
        return boxes.catalogs(boxes.parts["validation"])[0].in_redshift_space().position.astype(float)


@pytest.fixture(scope="module")
def found(model, seen):
    return model.velocities(seen, samples=4, allow_unvalidated=True)


def test_the_table_has_the_talks_rows(done):
    table = pd.read_csv(done / "results/tiny/tables/velocity.csv").set_index(["method", "estimate", "component"])
    assert len(table) == 32 and table.r.between(0.1, 1).all()
    assert table.talk_r["posterior", "sample", "vx"] == 0.545
    assert set(table.simulations) == {"particle-mesh"}


def test_the_page_holds_its_figures_and_no_path(done):
    page = (done / "results/tiny/velocity.html").read_text("utf-8")
    assert page.count("data:image/png") == 5 and "the talk's are N-body runs" in page
    assert str(done) not in page


def test_no_box_is_in_two_parts(done):
    rows = read_tensors(done / "results/tiny/velocity/flow.safetensors")[1]["rows"]
    assert sorted(row for part in rows.values() for row in part) == list(range(24))


@pytest.mark.parametrize(
    ("change", "jobs"),
    [
        ("threads_per_job=2", {}),
        ("velocity={distances: {error: 0.1}}", {"velocity_posterior": 2, "velocity_report": 1, "velocity": 1}),
        (
            "velocity={boxes: {count: 30}}",
            {f"velocity{name}": 1 for name in ("_boxes", "_flow", "_tests", "_report", "")} | {"velocity_posterior": 4},
        ),
    ],
)
def test_a_change_reruns_only_what_it_touches(done, change, jobs):
    assert planned(done, "velocity", "--config", change) == jobs


def test_the_full_size_needs_targets_only_for_the_papers_study(tmp_path):
    checkout(tmp_path).joinpath("config.yaml").write_text("size: full")
    assert planned(tmp_path, "velocity")["velocity_boxes"] == 100
    assert "needs `camels: DIR` or `targets: stand-in`" in snakemake(tmp_path, "-n", fails=True)


def test_another_redshift_is_refused(done):
    assert "velocity study is at z = 0" in snakemake(done, "-n", "velocity", "--config", "redshift=1", fails=True)


def test_the_plan_knows_the_rules(done, monkeypatch):
    monkeypatch.chdir(done)
    assert overview.plan(["velocity"]).count("measured on") == 6


@pytest.mark.parametrize("rule", ["spectra", "boxes", "posterior", "flow", "tests", "report"])
def test_a_cluster_is_asked_for_what_a_job_needs(tmp_path, monkeypatch, rule):
    monkeypatch.chdir(tmp_path)
    asked = resources(Study({"size": "full", "cluster": {"gpu_request": "gres"}}), f"velocity_{rule}")
    assert ("gres" in asked) == (rule not in ("spectra", "report"))
    assert 1000 <= asked["mem_mb"]({"scenario": "3d-g", "block": "0-20"}, 8, 1) <= 64_000


def test_the_talks_recipe_runs_on_the_same_boxes_but_takes_no_catalogue(done, seen, tmp_path, monkeypatch):
    monkeypatch.chdir(done)
    monkeypatch.setattr(testing, "REFERENCE_STEPS", 2)
    study = Study(
        TINY
        | {
            "recipe": "paper",
            "name": "talk",
            "velocity": TINY["velocity"] | {"sampling": {"steps": 2, "samples": 4, "boxes": 2}},
        }
    )
    velocity, joint = study.velocity, study.velocity.test_flow()
    for scenario in ("pk-gv", "3d-gv", "3d-g"):
        posteriors.train(velocity.train_posterior(scenario), velocity.folder / scenario / joint.posterior.name, 2)
    flows.train(velocity.train_flow(), joint.flow, 2)
    testing.test(joint, velocity.folder / "tests.safetensors", 2)
    assert read_tensors(velocity.folder / "tests.safetensors")[1]["evaluations"] == 4
    export(study, "velocity", tmp_path / "talk")
    with pytest.raises(TracerfieldError, match="noiseless weights"):
        api.load_model(tmp_path / "talk").velocities(seen, allow_unvalidated=True)


def test_an_export_holds_no_pickle_and_says_what_it_is(elsewhere):
    assert {path.suffix for path in (elsewhere / "model").iterdir()} == {".json", ".safetensors"}
    assert json.loads((elsewhere / "model/model.json").read_text())["parts"]["flow"]["job"]["data"]["side"] == SIDE


def test_an_exported_posterior_gives_the_studys_samples(done, tmp_path, monkeypatch):
    monkeypatch.chdir(done)
    study = Study(TINY)
    export(study, "velocity-pk-gv", tmp_path / "model")
    job, stored = (
        study.velocity.train_posterior("pk-gv"),
        read_tensors(study.velocity.folder / "pk-gv/tests.safetensors"),
    )
    boxes = Boxes(job.data)
    observed = boxes.observed(np.array(boxes.parts["test"][:1]), job.distances)[0][0]
    assert api.load_model(tmp_path / "model").sample(observed, allow_unvalidated=True).mean(0) == pytest.approx(
        stored[0]["samples"][0].mean(0), rel=0.05
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("velocty", "Did you mean 'velocity'"), ("3d-g-free", "is not trained"), ("velocity", "not empty")],
)
def test_a_bad_export_is_refused_and_replaces_nothing(done, tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(done)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(TracerfieldError, match=cause):
        export(Study(TINY), name, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_changed_model_is_refused(elsewhere, tmp_path):
    shutil.copytree(elsewhere / "model", tmp_path / "model")
    shutil.copy(tmp_path / "model/posterior.safetensors", tmp_path / "model/flow.safetensors")
    with pytest.raises(TracerfieldError, match=r"flow\.safetensors is missing or has changed"):
        api.load_model(tmp_path / "model")


def test_the_command_gives_each_row_what_python_does(elsewhere, seen, found):
    pd.DataFrame(seen, columns=list("XYZ")).to_csv(elsewhere / "galaxies.csv", sep=";", decimal=",")
    arguments = "velocities", "model", "--catalog", "galaxies.csv", "--samples", "4", "-o", "out.parquet"
    assert command(elsewhere, *arguments).returncode == 3 and not (elsewhere / "out.parquet").exists()
    ran = command(elsewhere, *arguments, "--allow-unvalidated")
    assert "omega_m = " in ran.stderr and "The model is untested" in ran.stderr, ran.stderr
    table = pd.read_parquet(elsewhere / "out.parquet")
    assert np.allclose(table, pd.DataFrame(found.columns(seen)), atol=0.5)
    assert np.allclose((table.x_real + table.vx / 100 - table.x + 1) % SIDE, 1, atol=1e-4)
    assert (table.vx_spread > 0).all() and table.flag.isin([0, 1]).all() and table.unvalidated.all()


def test_the_order_of_the_rows_does_not_matter(model, seen, found):
    assert np.allclose(
        model.velocities(seen[::-1], samples=4, allow_unvalidated=True).velocity[::-1], found.velocity, atol=0.5
    )


def test_another_line_of_sight_turns_the_result(model, seen, found):
    turned = model.velocities(seen[:, [1, 2, 0]], samples=4, line_of_sight="z", allow_unvalidated=True)
    for name in ("velocity", "spread", "position", "linear"):
        assert np.allclose(getattr(turned, name), getattr(found, name)[:, [1, 2, 0]], atol=1e-3)


def test_a_denser_catalogue_has_a_velocity_in_every_row(model, seen, found):
    denser = model.velocities(np.tile(seen, (3, 1)), samples=4, allow_unvalidated=True).velocity
    assert np.array_equal(denser[: len(seen)], denser[-len(seen) :])
    assert np.corrcoef(denser[: len(seen)].ravel(), found.velocity.ravel())[0, 1] > 0.7


def test_a_catalogue_without_clustering_is_flagged(model, seen):
    with pytest.warns(UserWarning, match=r"What is off: .*galaxies P\(k\)"):
        flag = model.velocities(
            np.random.default_rng(0).uniform(0, SIDE, seen.shape), samples=4, allow_unvalidated=True
        ).flag
    assert (flag >= 2).all()


def ball(_):
    points = np.random.default_rng(0).uniform(0, SIDE, (20_000, 3))
    return points[np.linalg.norm(points[:, 1:] - SIDE / 2, axis=1) > SIDE / 2.2]


def stretched(seen):
    """Clumps that are flat along z."""
    return (np.repeat(seen[:200], 20, 0) + np.random.default_rng(0).normal(size=(4000, 3)) * [12, 12, 0.1]) % SIDE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda seen: seen - SIDE / 2, r"column [xyz]: -.* is outside the model's periodic box, 0 to 125"),
        (lambda seen: seen * 1000, "Data row 1, column x"),
        (lambda seen: seen / 2, "does not fill .* x spans"),
        (lambda seen: seen[:500], r"500 galaxies.*velocity\.density set to 0\.000256"),
        (lambda seen: np.vstack([seen, [1, np.nan, 1]]), "Data row 1954, column y: nan"),
        (lambda seen: seen[:, :2], r"shape \(n, 3\)"),
        (ball, "cells of 31 Mpc/h are empty"),
        (stretched, "distorted along z"),
    ],
)
def test_anything_but_the_models_box_is_refused(model, seen, change, cause):
    with pytest.raises(TracerfieldError, match=cause):
        model.velocities(change(seen), allow_unvalidated=True)
