"""Write the fixtures of format version 1: `PYTHONPATH=RELEASE/src python write_fixtures.py WORK_DIRECTORY`.

RELEASE is a checkout of commit 49311b1 (release 0.3.0). The fixtures are never rewritten with later code.
"""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import yaml
from outputs import FIXTURES, NAMED_CONFIGS, compute_model_outputs, list_store_names, read_zarr_arrays

import tracerfield
from tracerfield import api
from tracerfield.settings.study import Study
from tracerfield.stages.velocity.boxes import make
from tracerfield.stages.velocity.data import Boxes
from tracerfield.storage.files import digest

RELEASE = Path(tracerfield.__file__).parents[2]
TINY = yaml.safe_load((RELEASE / "tests/tiny.yaml").read_text())
SPECTRUM_SETTINGS = TINY["inference"]["pk"] | {"k_bins": 4}
CONFIG = {key: value for key, value in TINY.items() if key not in ("name", "overrides")} | {
    "gravity": {"particles_per_voxel": 1},
    "inference_boxes": TINY["inference_boxes"] | {"side": 25, "per_point": 1},
    "inference": TINY["inference"] | {"pk": SPECTRUM_SETTINGS},
}
EXPORTS = {
    "default": ["emulator", "pk-gxhi-free", "2d-g-free", "3d-gxhi-free", "velocity", "velocity-pk-gv"],
    "paper": ["emulator", "pk-hi-fixed", "3d-g-free", "velocity-3d-g"],
}


def run_command(*arguments):
    subprocess.run([sys.executable, "-c", "from tracerfield.cli import main; main()", *arguments], check=True)


def export_models():
    for recipe, names in EXPORTS.items():
        study = Study(CONFIG | {"recipe": recipe})
        targets = []
        for name in names[1:]:
            if name == "velocity":
                targets.append(study.velocity.folder / "tests.safetensors")
            elif name.startswith("velocity-"):
                targets.append(study.velocity.folder / name.removeprefix("velocity-") / "posterior.safetensors")
            else:
                targets.append(study.folder / "scenarios" / name / "metrics.json")
        options = ["--config", f"recipe={recipe}"]
        subprocess.run([sys.executable, "-m", "snakemake", "--cores", "1", *targets, *options], check=True)
        for name in names:
            run_command("export", name, "-o", FIXTURES / "models" / f"{recipe}-{name}", *options)


def copy_stores(study):
    """Copy the smallest block of each kind, and return the models' inputs."""
    directories = {
        "boxes": study.boxes["fiducial"].folder,
        "targets": study.targets["transfer"].folder,
        "painted": study.painted["fiducial", "free"].folder,
    }
    for name, directory in directories.items():
        shutil.copytree(
            min(directory.glob("*.zarr")), FIXTURES / "stores" / f"{name}.zarr", ignore=shutil.ignore_patterns(".*")
        )
    velocity_block = FIXTURES / "stores/000000-000001.zarr"
    make(study.velocity.make_boxes(velocity_block.stem), velocity_block, 1)
    velocity_block.rename(velocity_block.with_stem("velocity"))
    shutil.copy(study.spectra.folder / "spectra.safetensors", FIXTURES / "stores")
    arguments = ["--particles=16", "--box=50", "--seed=1", "--omega-m=0.3", "--velocities"]
    run_command("simulate", *arguments, "-o", FIXTURES / "stores/simulate.zarr")
    boxes, painted = (read_zarr_arrays(FIXTURES / "stores" / f"{name}.zarr") for name in ("boxes", "painted"))
    paper_study = Study(CONFIG | {"recipe": "paper"})
    paper_maps = read_zarr_arrays(min(paper_study.painted["fiducial", "free"].folder.glob("*.zarr")))
    data = study.velocity.train_posterior("3d-gv")
    return {
        "density": boxes["density"][:1],
        "parameters": boxes["parameters"][:1],
        **{f"default-{tracer}": painted[f"{tracer}_3d"][0] for tracer in ("galaxies", "hi")},
        **{f"paper-{tracer}": paper_maps[f"{tracer}_3d"][0] for tracer in ("galaxies", "hi")},
        "velocity_maps": Boxes(data.data).observed(np.arange(1), data.distances)[0][0],
        "positions": np.random.default_rng(1).uniform(0, data.data.side, (data.data.galaxy_count, 3)).astype("f4"),
    }


def train_summary_posterior():
    rng = np.random.default_rng(1)
    parameters = rng.random((100, 2))
    summaries = np.c_[parameters, parameters.sum(1)] + 0.1 * rng.normal(size=(100, 3))
    api.SummaryPosterior.train(summaries, parameters, {"a": (0, 1), "b": (0, 1)}).save(
        FIXTURES / "models/summaries.safetensors"
    )
    return summaries[:2]


def main():
    warnings.simplefilter("ignore")
    if not Path(sys.argv[1]).exists():
        run_command("init", sys.argv[1])
    os.chdir(sys.argv[1])
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG))
    export_models()
    inputs = copy_stores(Study(CONFIG)) | {"summaries": train_summary_posterior()}
    shutil.copy("Snakefile", FIXTURES / "Snakefile")
    np.savez_compressed(FIXTURES / "inputs.npz", **inputs)
    outputs = {
        f"{path.name}/{name}": values
        for path in (FIXTURES / "models").iterdir()
        for name, values in compute_model_outputs(path, inputs).items()
    }
    np.savez_compressed(FIXTURES / "outputs.npz", **outputs)
    expected = {
        "store_names": {name: list_store_names(config) for name, config in NAMED_CONFIGS.items()},
        "array_digests": {
            path.name: {name: digest(values.tobytes()) for name, values in read_zarr_arrays(path).items()}
            for path in (FIXTURES / "stores").glob("*.zarr")
        },
    }
    (FIXTURES / "expected.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
