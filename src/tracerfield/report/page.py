"""report.html: the tables' pages and the figures, in one file that needs no other."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

import yaml
from markdown_it import MarkdownIt

from tracerfield.report.pages import Grid, Record

# By the name of the file, in the order shown.
CAPTIONS = {
    "fom": "The figure of merit of each scenario (the paper's Figure 2).",
    "pp_prior": "The Bayesian PP plots (Figure 14). A joint region below the band is overconfident.",
    "pp_fiducial": "The frequentist PP plots (Figures 12 and 13). Weak posteriors cover a central truth too often.",
    "maps": "Target and emulated maps (Figures 16 to 19).",
    "emulator": "The emulator's residuals and voxel histograms (Figures 16 to 19).",
    "comparisons": "What the kind of data, the astrophysics and the tracers change (Figures 3 to 7).",
    "contours": "Each scenario alone. A mean over observations is wider than any one of them.",
    "means": "The scatter of the posterior means, with its median and 68%, and the widths (Figures 8 to 11).",
    "recovery_omega_m": "True against inferred Omega_m (Figure 14).",
    "recovery_sigma_8": "True against inferred sigma_8 (Figure 14).",
    "training": "The trainings. The dot is the epoch that was kept.",
    "training_size": "FoM against the size of the training set. While a curve still rises, simulate more.",
}
TERMS = """
- A **scenario** is named for what its posterior sees: power spectra (`pk`), projected maps (`2d`) or cubes (`3d`); of
  galaxies (`g`), HI (`hi`) or both (`gxhi`); with the feedback parameters known (`fixed`) or marginalised (`free`).
- **Targets** are the tracer maps that the **emulator** learns to paint on dark matter. A posterior learns from
  emulated maps, and may then be **fine-tuned** on target boxes. Its test boxes are seen by neither.
- The **figure of merit (FoM)** is 1 over the area of the 68% region in Omega_m and sigma_8. Larger is more precise.
- A **width** is one posterior standard deviation. The **bias** is the mean error of the posterior's centre.
- **Coverage** is the share of test boxes whose truth lies in a region. A **calibrated** 68% region covers 68%.
- The **log-probability** is the mean logarithm of the posterior density at the truth, in **nats**. A gain of 0.7 nats
  over the prior's is worth a region of half the area. Overconfidence and bias both lower it.
- A scenario has **passed** validation if it is calibrated on emulated maps and, on target boxes that span its prior,
  both coverages are in their bands, the bias is under half a width (allowing its error), and the log-probability is no
  lower than the prior's. It has **failed** if one of these does not hold, and is **untested** with too few boxes.
"""
DEPARTURES = """
Whatever the settings, tracerfield departs from the paper in these ways:

- T_b is taken from the HI in the map's own voxel and the critical density for h = 0.6711, which changes the paper's
  eq. 2.1 and 2.2 by two constant factors.
- The emulators' boxes are split by seed before they are rotated, and the posteriors' by parameter point, so that no
  validation map has a twin in training.
- The linear spectrum of every box is scaled to that box's sigma_8.

The manual's page on the method says what we chose where the paper is silent.
"""
CREDITS = """
The method is that of *Field-level multi-tracers simulation-based inference of cosmological parameters from 3D maps*.
Please also cite CLASS, FastPM (Feng et al. 2016), CAMELS (arXiv:2010.00619), sbi, the rank test (arXiv:1804.06788) and
TARP (arXiv:2302.03026).
"""
_SYMBOLS = {"Omega_m": "Ω<sub>m</sub>", "sigma_8": "σ<sub>8</sub>", "+-": "±", "^3": "<sup>3</sup>"}  # noqa: RUF001
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def report_page(
    title: str,
    notices: Sequence[str],
    pages: Mapping[str, str],
    images: Mapping[str, bytes],
    settings: Record,
    departures: Sequence[Record],
    versions: Mapping[str, str],
) -> str:
    """`pages` are Markdown and `images` are PNG, both by the name of their file."""
    shown = figures(CAPTIONS, images)
    # That page begins with all the boxes of each size, and goes on to their halves.
    emulator, *subsets = re.split(r"(?=\n## .*, low )", pages["emulator"], maxsplit=1)
    sections = {
        "Findings": [html(pages["summary"].partition("\n")[2])],
        "Terms": [html(TERMS)],
        "Results": [html(pages["fom"]), shown.pop("fom"), html(pages["bias"])],
        **({"Survey": [html(pages["survey"])]} if "survey" in pages else {}),
        "Calibration": [html(pages["calibration"]), shown.pop("pp_prior"), shown.pop("pp_fiducial")],
        "Emulator checks": [
            *(html(pages["transfer"]), html(emulator)),
            *(_folded("Each half of the parameters' ranges", html(text)) for text in subsets),
            *(shown.pop("maps"), shown.pop("emulator")),
        ],
        "Figures": list(shown.values()),
        **provenance(settings, versions, CREDITS),
        "Departures from the paper": [html(DEPARTURES), html(Grid(departures, "Settings that differ").markdown)],
    }
    return document(title, notices, sections)


def figures(captions: Mapping[str, str], images: Mapping[str, bytes]) -> dict[str, str]:
    """Each image with its caption."""
    return {
        name: f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,{b64encode(images[name]).decode()}">'
        f"<figcaption>{_symbols(escape(caption))} <code>figures/{name}.pdf</code></figcaption></figure>"
        for name, caption in captions.items()
    }


def provenance(settings: Record, versions: Mapping[str, str], credit: str) -> dict[str, list[str]]:
    """The sections that say what made a page."""
    return {
        "Settings": [_folded("All that defines this study", f"<pre>{escape(yaml.safe_dump(settings))}</pre>")],
        "Versions": [html(Grid([versions]).markdown), html(credit)],
    }


def document(title: str, notices: Sequence[str], sections: Mapping[str, Sequence[str]]) -> str:
    """A whole page. The sections are HTML already."""
    anchors = {name: name.split()[0].lower() for name in sections}
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        notices="\n".join(f'<p class="notice">{_symbols(escape(notice))}</p>' for notice in notices),
        links="\n".join(f'<a href="#{anchor}">{name}</a>' for name, anchor in anchors.items()),
        sections="\n".join(
            f'<h2 id="{anchors[name]}">{name}</h2>\n' + "\n".join(parts) for name, parts in sections.items()
        ),
    )


def html(markdown: str) -> str:
    """Two levels of headings lower."""
    return _symbols(_MARKDOWN.render(re.sub(r"^#", "###", markdown, flags=re.MULTILINE)))


def _symbols(text: str) -> str:
    for plain, typeset in _SYMBOLS.items():
        text = re.sub(rf"(?<!\.){re.escape(plain)}", typeset, text)
    return text


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"
