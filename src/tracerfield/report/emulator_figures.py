"""The equivalents of the paper's Figures 16 to 19."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tracerfield.parameters import LABELS, USED_SHARE_OF_NYQUIST
from tracerfield.report.pages import Record

TRACER_UNITS = {"galaxies": "galaxies per voxel", "hi": "mK"}
COLOURS = {"target": "black", "emulator": "#0072B2", "second draw": "#E69F00"}
DECADES = 1e4


class Plane(NamedTuple):
    """One plane through a test box."""

    density: np.ndarray  # (n, n)
    target: np.ndarray  # (tracers, n, n)
    painted: np.ndarray
    side: float


def maps(planes: Sequence[Plane], tracers: Sequence[str], source: str) -> Figure:
    """For each box size: the dark matter, and each tracer's target beside the emulator's map."""
    panel_count = 1 + 2 * len(tracers)
    figure = Figure(figsize=(3.2 * panel_count, 3.0 * len(planes) + 0.4), layout="constrained")
    for plane, row in zip(planes, figure.subplots(len(planes), panel_count, squeeze=False), strict=True):
        panels = [("Dark matter", plane.density, plane.density.max(), "1 + delta")]
        for tracer, target, painted in zip(tracers, plane.target, plane.painted, strict=True):
            unit = TRACER_UNITS[tracer]
            top = max(target.max(), painted.max())
            panels += [
                (f"Target {LABELS[tracer]}", target, top, unit),
                (f"Emulated {LABELS[tracer]}", painted, top, unit),
            ]
        for axes, (title, values, peak, unit) in zip(row, panels, strict=True):
            scale, extent = LogNorm(peak / DECADES, peak), (0, plane.side) * 2
            image = axes.imshow(values.clip(peak / DECADES).T, "magma", scale, origin="lower", extent=extent)
            axes.set(title=title, xlabel="y (Mpc/h)", ylabel="z (Mpc/h)")
            figure.colorbar(image, ax=axes, label=unit, shrink=0.8)
    figure.suptitle(f"One plane of a box that the emulators never saw; {source} targets")
    return figure


def errors(sets: Sequence[Record], source: str) -> Figure:
    """For each box size: the residuals of the spectra, then any r(k) and each tracer's voxel histogram."""
    figure = Figure(figsize=(12, 5.6 * len(sets) + 0.6), layout="constrained")
    for found, part in zip(sets, figure.subfigures(len(sets), squeeze=False)[:, 0], strict=True):
        part.suptitle(f"{found['boxes']} boxes of {found['box']:g} Mpc/h", fontweight="bold")
        tracers = list(found["histograms"]["target"])
        above, below = part.subplots(2, 3) if found["correlation"] else part.subplots(1, 2)[:, None]
        for axes, spectrum in zip(above, found["residuals"]["emulator"], strict=True):
            axes.axhspan(-0.05, 0.05, color="0.88", linewidth=0)
            _curves(axes, found, {name: each[spectrum] for name, each in found["residuals"].items()})
            axes.set(title=f"P(k), {LABELS[spectrum]}", ylabel="map / target - 1")
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if found["correlation"]:
            _curves(below[0], found, found["correlation"])
            below[0].set(title="Correlation of galaxies and HI", ylabel="r(k)")
        for axes, tracer in zip(below[-len(tracers) :], tracers, strict=True):
            unit = TRACER_UNITS[tracer]
            for name, histograms in found["histograms"].items():
                edges, width = np.power(10, found["histogram_edges"]), 2.2 if name == "target" else 1.2
                axes.stairs(histograms[tracer], edges, label=name, color=COLOURS[name], linewidth=width)
            axes.set(title=f"Voxels, {LABELS[tracer]}", xlabel=unit, ylabel="share", xscale="log", yscale="log")
    figure.legend(*below[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(
        f"Medians and 68% of the boxes; grey is 5%, and the paper's spectra stop at the dots; {source} targets"
    )
    return figure


def _curves(axes: Axes, found: Record, curves: Record) -> None:
    for name, (low, median, high) in curves.items():
        axes.fill_between(found["k"], low, high, color=COLOURS[name], alpha=0.18, linewidth=0)
        axes.plot(found["k"], median, color=COLOURS[name], label=name)
    axes.axvline(USED_SHARE_OF_NYQUIST * found["k"][0] / found["k_over_nyquist"][0], color="0.4", linestyle=":")
    axes.set(xlabel="k (h/Mpc)")
