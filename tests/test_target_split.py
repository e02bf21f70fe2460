"""Tracers, log-uniform priors, and which target boxes a study trains, chooses and tests on."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from studies import ROOT

from tracerfield.design import draw_boxes
from tracerfield.errors import TracerfieldError
from tracerfield.settings.config import load, merged
from tracerfield.settings.jobs import Design
from tracerfield.settings.study import COMPANION, Study
from tracerfield.splits import split_consecutively

EXAMPLE = yaml.safe_load((ROOT / "examples/camels-galaxies.yaml").read_text())


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """Settings that name a table like CAMELS' LH set, and a catalogue that is never read."""
    monkeypatch.chdir(tmp_path)
    boxes = draw_boxes(Design(name="targets", seed=1), 0, 1000)
    rows = [" ".join(map(str, [f"LH_{index}", *box.parameters, index])) for index, box in enumerate(boxes)]
    Path("table.txt").write_text("\n".join(["#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed", *rows]))
    Path("galaxies.csv").touch()
    return {"tracers": ["galaxies"], "camels_table": "table.txt", "target_catalogs": "galaxies.csv"}


def test_example_splits_targets_once_for_emulator_and_posteriors(sources):
    study = Study(EXAMPLE | sources)
    tuning = study.train_posterior("3d-g-free").tuning
    parts = [tuning.training_rows, tuning.validation_rows, study.held_out("3d-g-free")["targets"].rows]
    assert parts == [tuple(range(600)), tuple(range(600, 700)), tuple(range(700, 800))]
    assert list(map(tuple, study.emulators["joint"].emulator.split_boxes(range(800)))) == parts
    assert study.cautions == () and study.find_companion("3d-g-free") is None


def test_training_box_limit_holds_for_emulator_and_posteriors(sources):
    whole, limited = (Study(merged(EXAMPLE | sources, {"emulator": {"max_training_boxes": n}})) for n in (0, 50))
    assert limited.train_posterior("3d-g-free").tuning.training_rows == tuple(range(50))
    assert limited.emulators["joint"].folder != whole.emulators["joint"].folder
    assert limited.held_out("3d-g-free") == whole.held_out("3d-g-free")


@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.lists(st.integers(1, 9), min_size=3, max_size=3))
def test_consecutive_split_partitions_rows_without_dividing_group(groups, shares):
    parts = split_consecutively(groups, shares)
    assert sorted(row for part in parts for row in part) == list(range(len(groups)))
    assert sum(len({groups[row] for row in part}) for part in parts) == len(set(groups))


def test_targets_of_another_distribution_than_prior_do_not_fine_tune(sources):
    study = Study(merged(EXAMPLE | sources, {"prior": {"a_sn1": [0.25, 4]}}))
    assert study.train_posterior("3d-g-free").tuning is None
    assert "a_sn1 is not distributed as prior.a_sn1" in study.cautions[0]


def test_full_size_tests_companion_on_targets_box_size(sources):
    study = Study(sources | {"size": "full", "target_boxes": {"large": 0, "transfer": 0}})
    assert study.held_out("3d-g-free") == {} and study.find_companion("3d-g-fixed") is None
    assert study.evaluate_posterior("3d-g-free").companion.parent.name == COMPANION
    job = study.repeat_training("3d-g-free", COMPANION)
    assert job.transfer.form.side == 25 and job.transfer.emulators == study.emulator_files()
    assert np.allclose(job.training.bounds, [[0.1, 0.5], [0.6, 1]], atol=0.002)
    test_rows = study.settings.emulator.split_boxes(range(750))[2]
    assert job.transfer.held_out["targets"].rows == tuple(test_rows) and job.training.tuning is None
    painted_stores = {path.parent.name for path in study.posterior_inputs(job) if "painted" in path.parts}
    assert {study.stored(study.stored(key).boxes.name).side for key in painted_stores} == {25}


@pytest.mark.parametrize(("tracers", "letters"), [("galaxies", "g"), (["HI"], "hi")])
def test_default_scenarios_follow_tracers(tracers, letters):
    expected = {f"{data}-{letters}-{mode}" for data in ("pk", "2d", "3d") for mode in ("fixed", "free")}
    assert set(load({"tracers": tracers}).scenarios) == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"tracers": "galaxy"}, "Did you mean 'galaxies'"),
        ({"tracers": "hi", "scenarios": "3d-gxhi-free"}, "it needs galaxies, which `tracers` leaves out"),
        ({"target_catalogs": "a.csv", "camels_table": "t.txt"}, "nothing gives the hi targets"),
        ({"target_catalogs": "a.csv", "tracers": "galaxies"}, "parameters and seeds in a camels_table"),
        ({"prior": {"a_sn1": {"range": [4, 1], "scale": "log"}}}, "prior.a_sn1.range: give .low, high."),
        ({"prior": {"a_sn1": {"range": [1, 4], "scale": "lg"}}}, "prior.a_sn1.scale: .*'log'"),
        ({"prior": {"omega_m": {"range": [0.2, 0.4], "scale": "log"}}}, "omega_m cannot have `scale: log`"),
    ],
)
def test_bad_setting_is_refused_with_its_cause(config, message):
    with pytest.raises(TracerfieldError, match=message):
        Study(config)


@pytest.mark.parametrize(
    ("boxes", "expected"), [({}, 60), ({"transfer": 0}, 0), ({"transfer": 0, "transfer_validation": 9}, 9)]
)
def test_default_tuning_boxes_follow_test_boxes(boxes, expected):
    assert load({"target_boxes": boxes}).target_boxes.transfer_validation == expected


def test_log_uniform_prior_draws_uniform_logarithms_and_moves_no_other_parameter():
    studies = [Study({"prior": {"a_sn1": {"range": [0.25, 4], "scale": scale}}}) for scale in ("linear", "log")]
    uniform, log_uniform = (
        np.array([box.parameters for box in draw_boxes(study.painted["training", "free"].astrophysics, 0, 500)])
        for study in studies
    )
    assert stats.kstest(log_uniform[:, 2], stats.loguniform(0.25, 4).cdf).pvalue > 0.01
    assert np.array_equal(uniform[:, 3:], log_uniform[:, 3:])
    assert studies[0].boxes["training"].folder == studies[1].boxes["training"].folder
