"""velocity.html."""

from collections.abc import Mapping, Sequence

from tracerfield.report import page
from tracerfield.report.pages import Record

CAPTIONS = {
    "velocity_spectra": "The correlation with the true velocities, and the transfer function.",
    "velocity_slices": "One plane of the first test box.",
    "velocity_recovery": "True against inferred parameters, for the first test boxes.",
    "velocity_calibration": "The Bayesian PP plots; grey holds 95% of calibrated posteriors at each level.",
    "velocity_training": "The trainings.",
}
DEPARTURES = """
The talk leaves much open. Whatever the settings, tracerfield reads it in these ways:

- The line of sight is x, and is plane-parallel. Galaxies are biased in real space, and then shifted.
- The true velocity is momentum over mass, by cloud-in-cell, in real space.
- The flow starts from noise, and is given linear theory as an input, anew for each draw of the parameters.
- Only the 16 symmetries that keep the line of sight augment the boxes.
- The talk's +- is the spread of r over k. Here it is the error of the mean; velocity.csv has both.
"""
CREDITS = """
The method is that of C. Tropa's talk *Probabilistic reconstruction of 3D peculiar velocity fields using generative
models* (2025). Please also cite Quijote (arXiv:1909.05273), CLASS, FastPM (Feng et al. 2016) and flow matching
(arXiv:2210.02747).
"""


def velocity_page(
    title: str,
    notices: Sequence[str],
    pages: Mapping[str, str],
    images: Mapping[str, bytes],
    settings: Record,
    versions: Mapping[str, str],
) -> str:
    """`pages` are Markdown and `images` are PNG, both by the name of their file."""
    spectra, slices, recovery, calibration, training = page.figures(CAPTIONS, images).values()
    tables = {name.removeprefix("velocity_"): page.html(text) for name, text in pages.items()}
    sections = {
        "Velocities": [tables["velocity"], spectra, slices, tables["galaxies"]],
        "Parameters": [tables["parameters"], recovery, tables["calibration"], calibration],
        "Checks": [tables["checks"], training],
        **page.provenance(settings, versions, CREDITS),
        "Departures from the talk": [page.html(DEPARTURES)],
    }
    return page.document(title, notices, sections)
