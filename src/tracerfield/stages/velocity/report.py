"""The velocity study's tables, figures and page."""

from pathlib import Path

from tracerfield.inference.calibration import diagnose, score_sampled_tests
from tracerfield.parameters import INFERRED
from tracerfield.report import velocity_figures as figures
from tracerfield.report import velocity_tables as tables
from tracerfield.report.calibration import Tested, calibration_table
from tracerfield.report.pages import marked
from tracerfield.report.velocity_page import velocity_page
from tracerfield.settings.velocity import jobs
from tracerfield.stages.report import notices, versions
from tracerfield.stages.tables import save_tables
from tracerfield.storage.figures import save_figures
from tracerfield.storage.files import write_text
from tracerfield.storage.tensors import read_tensors


def write(job: jobs.WriteReport, output: Path, threads: int) -> None:
    """Write velocity.html, and the tables and figures beside it."""
    scores, facts = read_tensors(job.fields)
    tests = {path.parent.name: read_tensors(path.with_name("tests.safetensors"))[0] for path in job.posteriors}
    histories = {path.parent.name: read_tensors(path)[1]["history"] for path in job.posteriors}
    calibration = calibration_table(list(map(read_tested, job.posteriors)), INFERRED)
    verdicts = calibration.data.set_index("scenario")
    pages = {
        "velocity": tables.correlation_table(scores, facts),
        "velocity_parameters": tables.parameter_table(
            tests, verdicts, job.settings["distances"]["kind"] == "exact", facts
        ),
        "velocity_calibration": calibration._replace(title="Calibration of the parameters"),
        "velocity_galaxies": tables.galaxy_table(scores),
        "velocity_checks": tables.check_table(scores, tests, facts),
    }
    data = {name: page.data for name, page in pages.items()} | {"velocity_spectra": tables.spectra_table(scores)}
    origin = {"simulations": facts["data"]["source"]} | {name: facts["data"][name] for name in ("side", "galaxies")}
    data = {name: frame.drop(columns="targets", errors="ignore").assign(**origin) for name, frame in data.items()}
    save_tables(pages, data, output.with_name("tables"))

    labelled = {marked(name, verdicts.validation[name]): found for name, found in tests.items()}
    drawn = {
        "velocity_spectra": figures.spectra(scores),
        "velocity_slices": figures.slices(scores, origin["side"]),
        "velocity_recovery": figures.recovery(labelled),
        "velocity_calibration": figures.calibration(labelled),
        "velocity_training": figures.training(histories | {"velocity flow": read_tensors(job.flow)[1]["history"]}),
    }
    for figure in drawn.values():
        figure.suptitle(
            "{simulations} boxes of {side:g} Mpc/h; galaxies: {galaxies}".format(**origin), fontsize="medium"
        )
    save_figures(drawn, folder := output.with_name("figures"))
    html = velocity_page(
        f"tracerfield velocities: {job.name}",
        [tables.setting(facts["data"]), *notices(job.size, verdicts)],
        {name: page.markdown for name, page in pages.items()},
        {name: (folder / f"{name}.png").read_bytes() for name in drawn},
        job.settings,
        versions(),
    )
    write_text(output, html)


def read_tested(posterior: Path) -> Tested:
    """A posterior's metrics and diagnostics, from the tests beside it, which are also its targets."""
    trained, (tests, facts) = read_tensors(posterior)[1], read_tensors(posterior.with_name("tests.safetensors"))
    job, scores = trained["job"], score_sampled_tests(tests, tests["bounds"], INFERRED)
    metrics = {"scenario": job["scenario"], "targets": job["data"]["source"], "widening": trained["widening"]}
    return metrics | facts | scores | {"transfer": [scores]}, diagnose(tests["samples"], tests["truth"])
