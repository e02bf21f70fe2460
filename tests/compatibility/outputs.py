"""What a program that follows the manual reads from stored data and computes with exported models.

`write_fixtures.py` runs these functions under release 0.3.0, and the tests run them under the present code.
"""

from pathlib import Path

import numpy as np
import zarr

from tracerfield import api
from tracerfield.settings.study import Study

FIXTURES = Path(__file__).with_name("format_1")
TABLE = """#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed
LH_0 0.19 0.91 0.6 1.6 0.5 1.0 0
LH_1 0.41 0.69 1.6 0.6 2.0 0.5 1
LH_2 0.30 0.80 1.0 1.0 1.0 2.0 2
LH_3 0.35 0.85 0.8 1.2 1.5 0.7 3
LH_4 0.25 0.75 1.2 0.8 0.7 1.5 4
LH_5 0.33 0.78 0.9 1.1 1.2 1.2 5
"""
QUIJOTE_TABLE = "#Omega_m Omega_b h n_s sigma_8\n" + "".join(f"0.{200 + i} 0.05 0.7 0.96 0.8\n" for i in range(100))
NAMED_CONFIGS = {
    **{
        f"{size}-{recipe}": {"size": size, "recipe": recipe, "targets": "stand-in"}
        for size in ("demo", "workstation", "full")
        for recipe in ("default", "baseline", "paper")
    },
    "survey": {"size": "workstation", "survey": {"redshift_space": True, "hi": {"beam": 2.4, "noise": 0.3}}},
    "camels-table": {"size": "workstation", "camels_table": "table.txt", "target_boxes": {"count": 6}},
    "velocity-table": {"size": "workstation", "velocity": {"table": "quijote.txt", "boxes": {"count": 100}}},
}


def list_store_names(config):
    """Return the store of each shared job of `config`. Its tables are written to the working directory."""
    Path("table.txt").write_text(TABLE)
    Path("quijote.txt").write_text(QUIJOTE_TABLE)
    study = Study(config | {"precision": "float32", "engine": "cpu"})
    jobs = {"spectra": study.spectra, "velocity spectra": study.velocity.spectra, "velocity": study.velocity.boxes}
    for group in ("boxes", "targets", "emulators", "surveyed"):
        jobs |= {f"{group} {key}": job for key, job in getattr(study, group).items()}
    return {name: str(job.folder) for name, job in jobs.items()}


def read_zarr_arrays(path):
    """Return every array of a Zarr group, as zarr-python reads it."""
    return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}


def compute_model_outputs(path, inputs, **options):
    """Return the seeded outputs of the model at `path`. `options` go to each call that gives a posterior."""
    if path.suffix == ".safetensors":
        posterior = api.SummaryPosterior.load(path)
        return {"samples": posterior.sample(inputs["summaries"], 100, **options)}
    model = api.load_model(path)
    if hasattr(model, "paint"):
        return {"maps": model.paint(inputs["density"], inputs["parameters"])}
    if hasattr(model, "infer"):
        recipe = path.name.partition("-")[0]
        cubes = {tracer: inputs[f"{recipe}-{tracer}"] for tracer in model.tracers}
        result = model.infer(box=25, samples=100, **cubes, **options)
        distances = [result.check.distances[name] for name in sorted(result.check.distances)]
        return {"samples": result.samples, "log_density": result.log_density, "distances": np.array(distances)}
    if hasattr(model, "velocities"):
        result = model.velocities(inputs["positions"], samples=4, **options)
        return {name: getattr(result, name)[:200] for name in ("velocity", "spread", "linear", "parameters")}
    return {"samples": model.sample(inputs["velocity_maps"][: model.shape[0]], 100, **options)}
