"""Tables, figures and report.html, from the scenarios' results."""

import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from tracerfield import __version__
from tracerfield.inference.regions import DensityGrid
from tracerfield.parameters import COSMOLOGY
from tracerfield.report import calibration_figures, contours, emulator_figures, page, precision_figures
from tracerfield.report.emulator_figures import Plane
from tracerfield.report.pages import FAILED, marked
from tracerfield.report.results import Result, Results, Tests
from tracerfield.settings import jobs
from tracerfield.storage.figures import save_figures
from tracerfield.storage.files import read_json, write_text
from tracerfield.storage.tensors import read_tensors

PACKAGES = ("classy", "numpy", "numba", "torch", "sbi", "snakemake")


def draw_contours(job: jobs.DrawContours, output: Path, threads: int) -> None:
    """Write the two figures of contours."""
    results = _results(job)
    save_figures({"contours": contours.contours(results), "comparisons": contours.comparisons(results)}, output.parent)


def draw_maps(job: jobs.DrawMaps, output: Path, threads: int) -> None:
    """Write the figure of target and emulated maps, and beside it that of their differences."""
    sets, stored = read_json(job.evaluation)["sets"], read_tensors(job.evaluation.with_suffix(".safetensors"))[0]
    planes = [
        Plane(stored[f"density_{index}"], stored[f"target_{index}"], stored[f"painted_{index}"], found["box"])
        for index, found in enumerate(sets)
    ]
    drawn = {
        "maps": emulator_figures.maps(planes, list(sets[0]["histograms"]["target"]), job.source),
        "emulator": emulator_figures.errors(sets, job.source),
    }
    save_figures(drawn, output.parent)


def write_page(job: jobs.WritePage, output: Path, threads: int) -> None:
    """Write the remaining figures, and the page that holds them all."""
    results, folder = _results(job), output.with_name("figures")
    fom, trainings, tarp = (pd.read_csv(job.tables / f"{name}.csv") for name in ("fom", "trainings", "tarp"))
    drawn = {
        "fom": precision_figures.fom_chart(results, fom),
        "means": precision_figures.means_and_widths(results),
        "training": precision_figures.training_curves(results),
        "training_size": precision_figures.training_sizes(results, trainings),
        "pp_fiducial": calibration_figures.fiducial_pp(results),
        "pp_prior": calibration_figures.prior_pp(results, tarp),
        **{f"recovery_{name}": calibration_figures.recovery(results, index) for index, name in enumerate(COSMOLOGY)},
    }
    save_figures(drawn, folder)
    stand_in = "The emulator learnt from a stand-in halo model. These results describe that model, and not the sky."
    html = page.report_page(
        f"tracerfield: {job.name}",
        [stand_in] * (job.source == "stand-in") + notices(job.size, fom.set_index("scenario")) + list(job.cautions),
        {name: (job.tables / f"{name}.md").read_text("utf-8") for name in job.pages},
        {name: (folder / f"{name}.png").read_bytes() for name in page.CAPTIONS},
        job.settings,
        job.departures,
        versions(),
    )
    write_text(output, html)


def notices(size: str, verdicts: pd.DataFrame) -> list[str]:
    """What a reader of either study must see first, from the calibration table, indexed by scenario."""
    texts = []
    if size == "demo":
        texts.append("This is the demo, which shows that the stages work. It has too few boxes to rank the scenarios.")
    for status, rows in verdicts[verdicts.validation != "passed"].groupby("validation"):
        state = "Failed validation" if status == "failed" else "Untested"
        texts.append(f"{state}, and marked {FAILED} throughout: {', '.join(rows.index)}.")
    return texts


def versions() -> dict[str, str]:
    """Those of the packages that could change a result."""
    ours = {"tracerfield": __version__, "Python": platform.python_version()}
    return ours | {name: version(name) for name in PACKAGES}


def _results(job: jobs.DrawContours) -> Results:
    validation = pd.read_csv(job.tables / "calibration.csv", index_col="scenario").validation
    scenarios = {}
    for folder in job.scenarios:
        fiducial, prior = (read_tensors(folder / f"{name}.safetensors")[0] for name in ("fiducial", "prior"))
        count = len(fiducial["samples"])
        scenarios[folder.name] = Result(
            marked(folder.name, validation[folder.name]),
            Tests(np.tile(fiducial["truth"], (count, 1)), fiducial["samples"]),
            [DensityGrid(fiducial[f"edges_{index}"], fiducial[f"mass_{index}"]) for index in range(count)],
            Tests(prior["truth"], prior["samples"]),
            prior["credibility"],
            read_tensors(folder / "posterior.safetensors")[1]["history"],
        )
    return Results(scenarios, fiducial["bounds"], job.source, job.setting)
