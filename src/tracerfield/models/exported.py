"""Trained models as folders of safetensors and JSON, which need neither their study nor a GPU."""

import shutil
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import INFERRED
from tracerfield.settings.base import require_one_of
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.velocity import sections
from tracerfield.storage.files import atomic, read_json, write_json
from tracerfield.storage.layout import FAMILIARITY
from tracerfield.storage.tensors import made_by, read_measured, read_tensors

if TYPE_CHECKING:
    from tracerfield.settings.study import Study

DESCRIPTION = "model.json"
# These are long, and stay in the networks' own files.
LISTS = ("history", "rows", "boxes", "validation_points", "calibration_points", "trainings")
TEST_RESULTS = (
    "calibrated",
    "verdict",
    "coverage_68",
    "coverage_95",
    "tests",
    "fom",
    "prior_fom",
    "transfer",
    "validation",
    "validation_reason",
    "catalog",
)
# By kind: the module and the class.
POSTERIORS = {
    "posterior": ("cosmology", "CosmologyModel"),
    "velocity": ("velocities", "VelocityModel"),
    "velocity posterior": ("velocities", "ParameterModel"),
}


def export(study: Study, name: str, folder: Path) -> dict[str, Any] | None:
    """Copy one of a study's models into a new folder. Returns its test results, if it has a posterior."""
    # Slow to import, and loading a model does without.
    from tracerfield.preflight import is_posterior_current

    models = _models(study)
    require_one_of(name := name.lower(), models, "model")
    kind, files = models[name]
    if missing := [path for path in files.values() if not path.exists()]:
        raise TracerfieldError(
            f"{name} is not trained and tested: there is no {missing[0]}. Give the study's --config, or run it."
        )
    if kind == "posterior" and not is_posterior_current(study, name, allow_untuned_release=True):
        raise TracerfieldError(
            f"{files['posterior']} was trained with other settings than these. Give the study's --config, or delete "
            "that file and run the study."
        )
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TracerfieldError(f"{folder} is not empty. Choose a new folder.")
    parts, tested = {}, _tested(study, kind, files["posterior"]) if "posterior" in files else None
    with atomic(folder.resolve()) as partial:
        partial.mkdir()
        for part, path in files.items():
            shutil.copyfile(path, partial / f"{part}.safetensors")
            facts = {key: value for key, value in read_tensors(path)[1].items() if key not in LISTS}
            parts[part] = facts | {"digest": made_by(path)}
        description = {"kind": kind, "name": name, "study": study.settings.name}
        if tested:
            description["validation"] = tested["validation"]
        write_json(partial / DESCRIPTION, **description, tested=tested, parts=parts)
    return tested


def load_model(folder: Path | str) -> Any:
    """What `tracerfield export` wrote: a `CosmologyModel`, a `VelocityModel`, a `ParameterModel` or an emulator."""
    if not (path := Path(folder) / DESCRIPTION).is_file():
        raise TracerfieldError(f"{folder} has no {DESCRIPTION}. Make a model with `tracerfield export`.")
    description = read_json(path)
    files = {part: path.with_name(f"{part}.safetensors") for part in description["parts"]}
    for part, file in files.items():
        if not file.is_file() or made_by(file) != description["parts"][part]["digest"]:
            raise TracerfieldError(f"{file} is missing or has changed. Copy or export the model again.")
    # Each kind takes a second or so to import.
    if description["kind"] == "emulator":
        return import_module("tracerfield.stages.emulators").load_emulator(files)[0]
    module, name = POSTERIORS[description["kind"]]
    return getattr(import_module(f"tracerfield.models.{module}"), name)(**files, tested=description["tested"])


def _tested(study: Study, kind: str, posterior: Path) -> dict[str, Any]:
    """How a posterior did, with the verdict that the study's table gives it."""
    from tracerfield.report.calibration import judged, validate_training
    from tracerfield.stages import tables
    from tracerfield.stages.velocity import report

    read_measured(posterior.with_name(FAMILIARITY), posterior)
    if kind == "posterior":
        row = judged(*tables.read_tested(posterior.with_name("metrics.json")), len(study.scenarios))
        row = {**row, "catalog": validate_training(row, len(study.scenarios), summaries="catalog").as_columns()}
    else:
        row = judged(*report.read_tested(posterior), len(sections.SCENARIOS), INFERRED)
    return {name: row[name] for name in TEST_RESULTS if name in row}


def _models(study: Study) -> Mapping[str, tuple[str, Mapping[str, Path]]]:
    """By name: the kind, and the file of each part."""

    def posterior(folder: Path) -> dict[str, Path]:
        return {"posterior": folder / "posterior.safetensors", "familiarity": folder / FAMILIARITY}

    joint = study.velocity.test_flow()
    fields = {"flow": joint.flow, "calibration": joint.flow.with_name("calibration.safetensors")}
    return {
        "velocity": ("velocity", fields | posterior(joint.posterior.parent)),
        "emulator": ("emulator", study.emulator_files()),
        **{name: ("posterior", posterior(study.folder / "scenarios" / name)) for name in SCENARIOS},
        **{
            f"velocity-{name}": ("velocity posterior", posterior(study.velocity.folder / name))
            for name in sections.SCENARIOS
        },
    }
