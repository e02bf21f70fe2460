"""The study's tables, as CSV, Markdown and LaTeX."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from tracerfield.inference.calibration import Diagnostics, diagnose
from tracerfield.report import checks, tables
from tracerfield.report.calibration import Tested, calibration_table, tarp_table
from tracerfield.report.headline import build_headline_table
from tracerfield.report.pages import Record, Table
from tracerfield.report.survey import survey_table
from tracerfield.settings import jobs
from tracerfield.storage.files import read_json, write_text
from tracerfield.storage.tensors import read_tensors


def write(job: jobs.WriteTables, output: Path, threads: int) -> None:
    """Write `output`, the FoM table, and the other tables beside it."""
    repeats, evaluations = (list(map(read_json, paths)) for paths in (job.repeats, job.emulators))
    metrics, diagnostics, calibration = _judged(job.metrics)
    verdicts = calibration.data.set_index("scenario")
    differences = tables.differences_from_paper(job.size, job.prior.ranges, job.source, job.redshift, bool(job.ideal))
    if job.prior.log_uniform:
        differences.append("the prior is log-uniform")
    trainings = tables.all_trainings(metrics, repeats)
    results = tables.scenario_results(metrics, trainings, comparable=not differences)
    emulators = checks.emulator_errors(evaluations, job.painted_with)
    notes = [*checks.caveats(emulators, differences), *job.cautions]
    transfer, audit = checks.transfer_tables(metrics)
    pages = {
        "summary": build_headline_table(metrics, transfer.data),
        "fom": tables.fom_table(results, notes),
        "bias": tables.bias_table(results, notes),
        "calibration": calibration,
        "transfer": transfer,
        "emulator": checks.band_table(evaluations, job.painted_with),
    }
    if job.ideal:
        pages["survey"] = survey_table(metrics, _judged(job.ideal)[0], job.effects, notes)
    data = {name: page.data for name, page in pages.items()}
    data |= {"emulator_bands": data["emulator"], "emulator": emulators, "audit": audit}
    data |= {"trainings": trainings, "tarp": tarp_table(diagnostics, job.source)}
    for frame in data.values():
        for column in ("calibrated", "validation"):
            if "scenario" in frame and column not in frame:
                frame[column] = frame.scenario.map(verdicts[column])
    data = {name: frame.assign(redshift=job.redshift) for name, frame in data.items()}
    data |= {name: frame.assign(survey=bool(job.ideal)) for name, frame in data.items() if "scenario" in frame}
    save_tables(pages, data, output.parent)


def read_tested(path: Path) -> Tested:
    """A scenario's metrics, and the diagnostics of the tests beside them."""
    tests = read_tensors(path.with_name("prior.safetensors"))[0]
    return read_json(path), diagnose(tests["samples"], tests["truth"])


def _judged(paths: Sequence[Path]) -> tuple[list[Record], dict[str, Diagnostics], Table]:
    """The scenarios' metrics, each with its verdicts; and the diagnostics and the table behind that."""
    table = calibration_table(tested := list(map(read_tested, paths)))
    verdicts = table.data[["calibrated", "verdict", "validation", "validation_reason"]].to_dict("records")
    metrics: list[Record] = [{**scores, **verdict} for (scores, _), verdict in zip(tested, verdicts, strict=True)]
    return metrics, {each["scenario"]: found for each, found in tested}, table


def save_tables(pages: Mapping[str, Table], data: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """The pages as Markdown and LaTeX, and the data as CSV."""
    for name, page in pages.items():
        write_text(folder / f"{name}.md", page.markdown)
        write_text(folder / f"{name}.tex", page.latex)
    for name, frame in data.items():
        write_text(folder / f"{name}.csv", frame.to_csv(index=False, float_format="%.6g"))
