"""What can be known to be wrong with a study's own files before any job runs."""

from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tracerfield.errors import TracerfieldError, refuse
from tracerfield.settings.sources import cube_row
from tracerfield.settings.study import Study
from tracerfield.storage.layout import boxes_made
from tracerfield.suites.camels_archive import Archive, Kind
from tracerfield.suites.camels_table import Box

FILES: dict[str, Kind] = {"galaxies": "catalogue", "hi": "snapshot"}
REQUESTS_AT_ONCE = 8
# After this many boxes without a file in any layout, a mirror is taken to have none.
TRIES_FOR_A_LAYOUT = 5
FAULTS_SHOWN = 20
# Snakemake's record of the settings of each output. Without one, it takes any existing output for current.
JOB_RECORDS = Path(".snakemake/metadata")


def is_posterior_current(study: Study, scenario: str, allow_untuned_release: bool = False) -> bool:
    """Return whether a scenario's stored posterior records the job that the study would now run.

    Release 0.3.0 had no fine-tuning. With `allow_untuned_release`, its posteriors of the same settings count too.
    """
    from tracerfield.storage.tensors import read_tensors

    metadata = read_tensors(study.evaluate_posterior(scenario).model)[1]
    expected_job = study.train_posterior(scenario).model_dump(mode="json")
    if allow_untuned_release and metadata["code_version"] == "0.3.0":
        expected_job.pop("tuning", None)
        expected_job["posterior"].pop("fine_tune", None)
    return metadata["job"] == expected_job


def require_current_posteriors(study: Study) -> None:
    """Refuse posteriors of other settings that Snakemake would not redo, as when results/ was copied alone."""
    stale_scenarios = []
    for scenario in study.scenarios:
        path = study.folder / "scenarios" / scenario / "posterior.safetensors"
        has_record = (JOB_RECORDS / urlsafe_b64encode(bytes(path)).decode()).exists()
        if path.exists() and not has_record and not is_posterior_current(study, scenario):
            stale_scenarios.append(scenario)
    if stale_scenarios:
        raise TracerfieldError(
            f"{study.folder} has posteriors that were trained with other settings or by another release: "
            f"{', '.join(stale_scenarios)}. Give the study another name, or delete {study.folder / 'scenarios'}."
        )


def require_sources(study: Study) -> None:
    """List what is missing or unfit, among the boxes whose targets are still to be made."""
    refuse(list(study.velocity.missing_files()))
    if study.survey and study.survey.mask:
        from tracerfield.suites.map_file import read_mask

        read_mask(study.survey.mask.path, study.form.grid)
    faults: list[str] = []
    for name, job in study.targets.items() if study.source != "stand-in" else ():
        made = boxes_made(job.folder)
        left = {i: box for i, box in enumerate(study.tables.get(name, ())[: study.count(name)]) if i not in made}
        for tracer in job.tracers if left else ():
            if tracer == "galaxies" and job.catalogs:
                from tracerfield.suites.target_catalogs import read_target_catalogs

                numbers = {box.name: cube_row(box.name, index) for index, box in left.items()}
                read_target_catalogs(job.catalogs.path, numbers, job.boxes.side)
            elif tracer in job.cubes:
                from tracerfield.suites.cubes import Cubes

                cubes = Cubes(job.cubes[tracer].path, tracer, job.boxes.grid, job.boxes.redshift)
                if beyond := [box.name for index, box in left.items() if cube_row(box.name, index) >= len(cubes)]:
                    faults.append(f"{cubes.path} has {len(cubes)} rows, and so lacks {', '.join(beyond)}.")
            else:
                archive = Archive(str(study.settings.camels), job.boxes.redshift)
                faults += _faults(archive, FILES[tracer], list(left.values()), job.boxes.side)
    if faults:
        more = [f"... and {len(faults) - FAULTS_SHOWN} more."] * (len(faults) > FAULTS_SHOWN)
        advice = (
            "To do without a box, leave it out of a camels_table, or lower target_boxes.count; to do without a CV "
            "set, make target_boxes.large or target_boxes.transfer 0."
        )
        raise TracerfieldError(
            "\n".join([*sorted(faults, key=lambda fault: fault.startswith("Box"))[:FAULTS_SHOWN], *more, advice])
        )


def _faults(archive: Archive, kind: Kind, boxes: Sequence[Box], side: float) -> Iterator[str]:
    find, names = partial(archive.find, kind, side=side), [box.name for box in boxes]
    found = [None] * len(boxes)
    if not archive.is_mirror or any(map(find, names[:TRIES_FOR_A_LAYOUT])):
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            found = list(pool.map(find, names))  # type: ignore[arg-type]
    if missing := [name for name, path in zip(names, found, strict=True) if not path]:
        place = f"under {archive.root}, as {archive.names[kind][0]} or by an older name"
        yield f"These boxes of {side:g} Mpc/h have no {kind} {place}: {', '.join(missing)}."
    # A mirror's headers are checked as its files arrive.
    for box in () if archive.is_mirror else (box for box, path in zip(boxes, found, strict=True) if path):
        from tracerfield.suites.camels_files import CamelsBox

        try:
            CamelsBox(archive, box, side).inspect(kind)
        except TracerfieldError as error:
            yield str(error)
