"""Posteriors as contours: at the fiducial cosmology, as in the paper's Figures 3 to 7, and for a user's data."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracerfield.inference.regions import DensityGrid, mean_grid
from tracerfield.report import style
from tracerfield.report.pages import SYMBOLS
from tracerfield.report.results import Results

# Each region is drawn over the last.
OPACITY = {0.95: 0.2, 0.68: 0.55}
SINGLE_CONTOURS = 4
COMPARISONS = {
    "Data, fixed astrophysics": ("pk-gxhi-fixed", "2d-gxhi-fixed", "3d-gxhi-fixed"),
    "Data, free astrophysics": ("pk-gxhi-free", "2d-gxhi-free", "3d-gxhi-free"),
    "Astrophysics": ("3d-gxhi-free", "3d-gxhi-fixed"),
    "Tracers, fixed astrophysics": ("3d-g-fixed", "3d-hi-fixed", "3d-gxhi-fixed"),
    "Tracers, free astrophysics": ("3d-g-free", "3d-hi-free", "3d-gxhi-free"),
}


def contours(results: Results) -> Figure:
    """A panel for each scenario's posterior, averaged over the fiducial observations."""
    title = results.title("Posteriors at the fiducial cosmology (+), on emulated maps")
    figure, panels = style.panels(results.scenarios, title, sharex=True, sharey=True)
    for name, axes in panels.items():
        result = results.scenarios[name]
        mean = mean_grid(result.grids)
        for level, alpha in OPACITY.items():
            _fill(axes, mean, level, style.colour(name), alpha)
        for grid in result.grids[:SINGLE_CONTOURS]:
            _outline(axes, grid, 0.68, "k", width=0.4, alpha=0.5)
        _frame(axes, results, result.label)
    keys: list[Artist] = [
        Patch(color="grey", alpha=alpha, label=f"{level:.0%} of the mean") for level, alpha in OPACITY.items()
    ]
    keys.append(Line2D([], [], color="k", linewidth=0.5, label="68% of one observation"))
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def comparisons(results: Results) -> Figure:
    """The scenarios that the paper lays over one another; or, if the study has no two of those, its first three."""
    groups = {title: [name for name in names if name in results.scenarios] for title, names in COMPARISONS.items()}
    groups = {title: names for title, names in groups.items() if len(names) > 1} or {"": list(results.scenarios)[:3]}
    figure = Figure(figsize=(max(9, 3.1 * len(groups)), 4.5), layout="constrained")
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False, subplot_kw={"box_aspect": 1})[0]
    for axes, (title, names) in zip(row, groups.items(), strict=True):
        keys = []
        for name, colour in zip(names, list(style.COLOURS.values())[-len(names) :], strict=True):
            mean = mean_grid(results.scenarios[name].grids)
            _fill(axes, mean, 0.68, colour, 0.25)
            _outline(axes, mean, 0.68, colour, width=1.8)
            _outline(axes, mean, 0.95, colour, width=0.7)
            keys.append(Line2D([], [], color=colour, linewidth=1.8, label=results.scenarios[name].label))
        _frame(axes, results, title)
        axes.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)
    figure.suptitle(results.title("68% and 95% of the mean posterior at the fiducial cosmology (+), on emulated maps"))
    return figure


def corner(grid: DensityGrid, bounds: np.ndarray, title: str) -> Figure:
    """One posterior over its whole prior: its 68% and 95% regions, and each parameter alone."""
    figure = Figure(figsize=(5.6, 5.8), layout="constrained")
    axes = figure.subplot_mosaic("a.;bc", width_ratios=[3, 1], height_ratios=[1, 3])
    colour, labels = style.COLOURS["pk"], list(SYMBOLS.values())
    for level, alpha in OPACITY.items():
        _fill(axes["b"], grid, level, colour, alpha)
    axes["b"].set(xlim=bounds[0], ylim=bounds[1], xlabel=labels[0], ylabel=labels[1])
    axes["b"].locator_params(nbins=5)
    first, second = (grid.mass.sum(1 - index) / np.diff(grid.edges[index]) for index in range(2))
    axes["a"].plot(grid.centres[0], first, color=colour)
    axes["c"].plot(second, grid.centres[1], color=colour)
    axes["a"].set(xlim=bounds[0], ylim=(0, None), xticks=[], yticks=[])
    axes["c"].set(ylim=bounds[1], xlim=(0, None), xticks=[], yticks=[])
    figure.suptitle(title, fontsize="medium")
    return figure


def _fill(axes: Axes, grid: DensityGrid, level: float, colour: str, alpha: float) -> None:
    axes.contourf(*grid.centres, grid.density.T, [grid.threshold(level), float("inf")], colors=colour, alpha=alpha)


def _outline(axes: Axes, grid: DensityGrid, level: float, colour: str, width: float, alpha: float = 1) -> None:
    axes.contour(*grid.centres, grid.density.T, [grid.threshold(level)], colors=colour, linewidths=width, alpha=alpha)


def _frame(axes: Axes, results: Results, title: str) -> None:
    axes.plot(*results.truth, "+", color=style.TRUTH, markersize=11, markeredgewidth=2)
    axes.set(title=title, xlim=results.bounds[0], ylim=results.bounds[1])
    axes.set(xlabel=SYMBOLS["omega_m"], ylabel=SYMBOLS["sigma_8"])
    axes.locator_params(nbins=4)
    axes.label_outer()
