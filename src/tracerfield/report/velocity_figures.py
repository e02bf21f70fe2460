"""The talk's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tracerfield.inference.validation import compute_coverage_band
from tracerfield.parameters import INFERRED
from tracerfield.report import style
from tracerfield.report.calibration import NOMINAL
from tracerfield.report.calibration_figures import MOST_POINTS, share_below
from tracerfield.report.pages import SYMBOLS, Record
from tracerfield.report.results import Tests
from tracerfield.report.velocity_tables import QUANTITIES, Scores, with_growth
from tracerfield.velocity.scores import ROWS

COMPONENTS = ("$v_x$, along the line of sight", "$v_y$", "$v_z$", "$|v|$")
NAMES = SYMBOLS | {"bias": "$b$", "f_sigma_8": r"$f\sigma_8$"}
COLOURS = {"linear-smoothed": "0.65", "linear": "k", "prior": "#E69F00", "posterior": "#0072B2", "true": "#009E73"}
PLANES = ("truth", "linear theory", "one sample", "posterior mean", "posterior spread")


def spectra(scores: Scores) -> Figure:
    """r(k) and the transfer function of each component."""
    figure = Figure(figsize=(13, 6), layout="constrained")
    rows = figure.subplots(2, len(COMPONENTS), sharex=True, sharey="row")
    for panels, (name, label) in zip(
        rows, {"r": "$r(k)$", "transfer": r"$\sqrt{P / P_\mathrm{true}}$"}.items(), strict=True
    ):
        for column, axes in enumerate(panels):
            for curve, (method, estimate) in zip(scores[name].mean(0)[:, column], ROWS, strict=True):
                look = {"color": COLOURS[method], "linestyle": "--" if estimate == "sample" else "-", "linewidth": 1.2}
                axes.plot(scores["k"], curve, label=method if "linear" in method else f"{method}: {estimate}", **look)
            axes.axhline(1, color="0.8", linewidth=0.8, zorder=0)
            axes.set(xlabel="$k$, $h$/Mpc", ylabel=label, title=COMPONENTS[column] if name == "r" else "")
            axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def slices(scores: Scores, side: float) -> Figure:
    """One plane of the first test box, with the line of sight across the page."""
    figure = Figure(figsize=(15, 5.2), layout="constrained")
    mosaic = [["galaxies" if row == 0 else ".", *(f"{row} {name}" for name in PLANES)] for row in range(2)]
    panels = figure.subplot_mosaic(mosaic, sharex=True, sharey=True)  # type: ignore[arg-type]
    where, limit = {"origin": "lower", "extent": (0, side, 0, side)}, np.quantile(np.abs(scores["slices"][0]), 0.99)
    image = panels["galaxies"].imshow(np.log10(scores["slice_galaxies"].T + 0.1), cmap="magma", **where)  # type: ignore[arg-type]
    panels["galaxies"].set(title="galaxies, in redshift space", xlabel="x, Mpc/h", ylabel="y, Mpc/h")
    figure.colorbar(image, ax=panels["galaxies"], location="left", shrink=0.8, label=r"$\log_{10}(1.1 + \delta_g)$")
    for name, planes in zip(PLANES, scores["slices"], strict=True):
        for row, plane in enumerate(planes):
            image = panels[f"{row} {name}"].imshow(plane.T, cmap="RdBu_r", vmin=-limit, vmax=limit, **where)  # type: ignore[arg-type]
            panels[f"{row} {name}"].set(title=f"$v_{'xy'[row]}$: {name}", xlabel="x, Mpc/h" * row)
    figure.colorbar(image, ax=[panels[f"{row} {PLANES[-1]}"] for row in range(2)], shrink=0.8, label="km/s")
    return figure


def recovery(tests: Mapping[str, Scores]) -> Figure:
    """Posterior means and widths against the truth. `tests` go by each scenario's label."""
    figure = Figure(figsize=(12, 2.8 * len(tests) + 0.4), layout="constrained")
    rows = figure.subplots(len(tests), len(QUANTITIES), sharex="col", sharey="col")
    for panels, (label, found) in zip(rows, tests.items(), strict=True):
        truths, samples = (with_growth(found[name][:MOST_POINTS]) for name in ("truth", "samples"))
        for index, (axes, name) in enumerate(zip(panels, QUANTITIES, strict=True)):
            truth, values = truths[:, index], samples[..., index]
            look = {"color": style.COLOURS[label[:2]], "markersize": 3, "elinewidth": 0.4}
            axes.errorbar(truth, values.mean(axis=1), values.std(axis=1), fmt=".", **look)
            axes.axline((truth[0], truth[0]), slope=1, color="k", linewidth=0.8)
            axes.set(title=label, xlabel=f"true {NAMES[name]}", ylabel=f"inferred {NAMES[name]}")
    return figure


def calibration(tests: Mapping[str, Scores]) -> Figure:
    """The Bayesian PP plots."""
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    titles = [f"ranks of {NAMES[name]}" for name in INFERRED] + ["joint region"]
    for index, (axes, title) in enumerate(zip(figure.subplots(1, len(titles), sharey=True), titles, strict=True)):
        for label, found in tests.items():
            levels = np.column_stack([Tests(found["truth"], found["samples"]).ranks, found["credibility"]])
            look = {"color": style.COLOURS[label[:2]], "linestyle": "-" if "gv" in label else "--", "linewidth": 1.1}
            axes.plot(NOMINAL, share_below(levels[:, index]), label=label, **look)
        axes.fill_between(NOMINAL, *compute_coverage_band(NOMINAL, len(levels)), color="0.85", linewidth=0, zorder=0)
        axes.set(title=title, xlabel="nominal", ylabel="found", xlim=(0, 1), ylim=(0, 1))
        axes.label_outer()
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
    return figure


def training(histories: Mapping[str, Sequence[Record]]) -> Figure:
    """Each network's losses."""
    figure = Figure(figsize=(13, 3), layout="constrained")
    for axes, (label, history) in zip(figure.subplots(1, len(histories)), histories.items(), strict=True):
        for name, key in {"training": "training_loss", "validation": "loss"}.items():
            axes.plot(range(1, len(history) + 1), [epoch[key] for epoch in history], ".-", markersize=3, label=name)
        axes.set(title=label, xlabel="epoch", ylabel="loss")
    axes.legend(frameon=False)
    return figure
