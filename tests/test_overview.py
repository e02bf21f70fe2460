"""Requests to a cluster, `status` and `init`. `plan` is tested on a finished study, in test_workflow.py."""

import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tracerfield.errors import TracerfieldError
from tracerfield.new_study import create
from tracerfield.overview import Job, state_of
from tracerfield.settings.requests import resources
from tracerfield.settings.study import Study
from tracerfield.storage.layout import benchmark_of, log_of

ROOT = Path(__file__).parent.parent
SITE = {"gpu_request": "gres", "gpu_model": "a100", "partition": "cpu", "account": 1234}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def asked(rule, site=None, attempt=1, block="0-200", **config):
    study = Study({"cluster": SITE | (site or {}), "targets": "stand-in"} | config)
    wildcards = {"key": study.boxes["training"].folder.name, "block": block, "scenario": "3d-g-free"}
    if rule == "train_posterior":
        wildcards = {"scenario": "3d-g-free"}
    found = resources(study, rule)
    return {name: value(wildcards, 8, attempt) if callable(value) else value for name, value in found.items()}


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({}, {"gres": "gpu:a100:1", "slurm_partition": "cpu"}),
        ({"gpu_request": "GPUs", "gpu_partition": "gpu"}, {"gpu": 1, "gpu_model": "a100", "slurm_partition": "gpu"}),
        ({"gpu_model": None, "gpu_constraint": "a"}, {"gres": "gpu:1", "constraint": "a", "slurm_partition": "cpu"}),
        ({"gpu_request": "none", "gpu_partition": "gpu"}, {"slurm_partition": "cpu"}),
    ],
)
@pytest.mark.parametrize("rule", ["simulate", "train_posterior"])
def test_a_gpu_is_asked_for_in_the_sites_way(site, expected, rule):
    request = asked(rule, site)
    assert request == expected | {"slurm_account": "1234", "mem_mb": request["mem_mb"], "runtime": request["runtime"]}


def test_requests_follow_the_size_and_grow_to_the_partitions_limit():
    site = {"gpu_request": "none", "max_hours": 2}
    small, large = asked("simulate", site), asked("simulate", site, size="full")
    assert small["mem_mb"] < 1900 < large["mem_mb"]
    assert small["runtime"] < large["runtime"] < 120
    again = asked("simulate", site, attempt=3, size="full")
    assert (again["mem_mb"], again["runtime"]) == (3 * large["mem_mb"], 120)


@pytest.mark.parametrize(
    ("first", "second", "engine"), [({"cluster": SITE}, {}, "cuda"), ({}, {"cluster": SITE}, "cpu")]
)
def test_a_study_keeps_its_engine_on_and_off_the_cluster(first, second, engine):
    boxes = Study(first).boxes["prior"]
    (boxes.folder / "0-5.zarr").mkdir(parents=True)
    assert boxes.engine == Study(second).settings.engine == engine


@pytest.mark.parametrize(
    ("log", "age", "expected"),
    [
        (None, 0, ("waiting", "")),
        ("boxes: 40%\r", 30, ("running", "")),
        ("boxes: 40%\r", 600, ("failed", "It was killed")),
        ("boxes: 40%\r\nError: A block is damaged.\n", 5, ("failed", "A block is damaged.")),
        ("Traceback (most recent call last):\n  x\nKeyError: 'k'\n", 5, ("failed", "KeyError: 'k'")),
    ],
)
def test_a_jobs_state_is_read_from_its_log(log, age, expected):
    job = Job("tables", Path("results/a/tables/fom.csv"), done=False)
    path = log_of(job.output)
    path.parent.mkdir(parents=True)
    if log:
        path.write_text(log)
        os.utime(path, (time.time() - age,) * 2)
    state, cause = state_of(job)
    assert (state, cause[: len(expected[1])]) == expected
    benchmark_of(job.output).touch()
    assert state_of(job) == ("waiting", "")


def test_init_replaces_nothing():
    Path("config.yaml").write_text("mine")
    with pytest.raises(TracerfieldError, match=r"already has config.yaml"):
        create(Path())
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("config.yaml", "mine")]


def test_a_wheel_carries_the_workflow(tmp_path):
    skipped = shutil.ignore_patterns(".*", "results", "build", "tests", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, "source", symlinks=True, ignore=skipped)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "./source"]
    subprocess.run(pip, check=True)
    shutil.rmtree("source")
    zipfile.ZipFile(next(Path().glob("*.whl"))).extractall("site")

    def run(*arguments, folder="."):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)

    where = run("-c", "from tracerfield.new_study import *; create(Path('my study')); print(TEMPLATE)")
    assert Path(where.strip()).is_relative_to(tmp_path / "site")
    assert "gres=gpu:a100:1" in run("-m", "snakemake", "-n", "--profile", "slurm", folder="my study")


def test_a_missing_compiler_is_named_before_anything_is_installed(tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    environment = os.environ | {"CC": "no-such-compiler"}
    ran = subprocess.run(["make", "setup"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode and "needs C and C++ compilers" in ran.stdout
    assert not (tmp_path / ".venv").exists()
