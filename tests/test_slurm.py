"""`snakemake --profile slurm` on a real SLURM, in a folder made by `tracerfield init`."""

import json
import platform
import subprocess
from pathlib import Path
from uuid import UUID

import pandas as pd
import pytest
import yaml
from one_node_slurm import INSTALLED, SNAKEMAKE, run_cancelling_a_job, running_slurm, study_folder, submitted

from tracerfield.storage.blocks import Block

pytestmark = pytest.mark.skipif(not INSTALLED, reason="SLURM and munge are not installed")

# The node's GPU is only a name, so the cuda engine runs in Triton's interpreter.
STUDY = yaml.safe_load(Path(__file__).with_name("tiny.yaml").read_text()) | {
    "scenarios": ["3d-hi-fixed"],
    "gravity": {"steps": 2},
    "target_boxes": {"count": 4, "side": 25, "grid": 16, "large": 0, "transfer": 0},
    "emulator": {"width": 4, "split": [2, 1, 1], "max_epochs": 4, "learning_rate": 0.004},
    "inference_boxes": {"side": 25, "training": 6, "per_point": 1, "fiducial_points": 2, "prior_points": 2},
}
GPU_RULES = {"simulate", "targets", "train_emulator", "paint", "train_posterior", "gpu_trial"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The study's folder and jobs, with the GPU trial's. Its first painting job was cancelled."""
    folder = study_folder(tmp_path_factory.mktemp("cluster"), STUDY, gpu_partition="gpu")
    (folder / "mine.yaml").write_text("seed: 2")
    with running_slurm() as environment:
        environment |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(folder / "cache")}
        for arguments in (["--configfile", "mine.yaml"], ["gpu_trial"]):
            with (folder / f"{arguments[-1]}.out").open("w") as output:
                subprocess.run([*SNAKEMAKE, *arguments], cwd=folder, env=environment, stderr=output)
        run_cancelling_a_job(folder, environment)
        return folder, submitted(environment)


def test_the_study_reaches_its_tables_with_the_cuda_engine(finished):
    folder, _ = finished
    assert pd.read_csv(folder / "results/tiny/tables/fom.csv").scenario.tolist() == STUDY["scenarios"]
    assert {Block(path).facts["job"]["engine"] for path in folder.glob("results/store/boxes/*/*.zarr")} == {"cuda"}


def test_heavy_jobs_ask_for_one_a100_and_light_ones_for_none(finished):
    asked = {(job["rule"], job["Partition"], job.get("TresPerNode", "").endswith("gpu:a100:1")) for job in finished[1]}
    light = {"spectra", "evaluate_emulator", "evaluate_posterior", "tables", "contours", "maps", "report"}
    assert asked == {(rule, "gpu", True) for rule in GPU_RULES} | {(rule, "cpu", False) for rule in light}
    assert {(job["NumTasks"], job.get("TresPerJob")) for job in finished[1]} == {("1", None)}


def test_a_cancelled_job_is_tried_again_with_twice_the_memory_and_time(finished):
    (first,) = [job for job in finished[1] if job["JobState"] != "COMPLETED"]
    (second,) = [job for job in finished[1] if job["Comment"] == first["Comment"] and job is not first]
    assert pd.Timedelta(second["TimeLimit"]) == 2 * pd.Timedelta(first["TimeLimit"])
    assert int(second["MinMemoryNode"][:-1]) == 2 * int(first["MinMemoryNode"][:-1])


def test_nodes_keep_their_own_compiled_kernels(finished):
    assert list(finished[0].glob("cache/tracerfield/*/*/*.nbi"))


def test_the_trial_job_records_its_node(finished):
    assert json.loads((finished[0] / "results/tiny/gpu_trial.json").read_text())["node"] == platform.node()


def test_a_config_file_that_displaces_the_site_is_refused(finished):
    assert "Name profiles/slurm/site.yaml first" in (finished[0] / "mine.yaml.out").read_text()


def test_the_executor_names_the_jobs(finished):
    assert all(UUID(job["JobName"]) for job in finished[1])
