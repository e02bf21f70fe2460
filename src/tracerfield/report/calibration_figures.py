"""Whether the posteriors are right: the paper's Figures 12 to 14."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tracerfield.inference.validation import compute_coverage_band
from tracerfield.report import style
from tracerfield.report.calibration import NOMINAL
from tracerfield.report.pages import SYMBOLS
from tracerfield.report.results import Results

MOST_POINTS = 100
Curve = Callable[[str], np.ndarray]


def fiducial_pp(results: Results) -> Figure:
    """With the truth held fixed. This is frequentist coverage, which a correct posterior need not have."""
    tests = len(next(iter(results.scenarios.values())).fiducial.truths)
    title = "Coverage at the fiducial cosmology, which need not be diagonal"
    return _pp(results, _marginals(results, "fiducial"), tests, title)


def prior_pp(results: Results, tarp: pd.DataFrame) -> Figure:
    """With truths drawn from the prior, where every curve must be diagonal. `tarp` has the rows of tarp.csv."""
    curves = _marginals(results, "from_prior")
    curves["joint region"] = lambda name: share_below(results.scenarios[name].credibility)
    curves["TARP"] = lambda name: tarp.coverage[tarp.scenario == name].to_numpy()
    tests = len(next(iter(results.scenarios.values())).credibility)
    return _pp(results, curves, tests, "Coverage over the prior, which must be diagonal")


def recovery(results: Results, index: int) -> Figure:
    """One parameter's posterior mean and standard deviation against its truth, for the first tests from the prior."""
    symbol, limits = list(SYMBOLS.values())[index], results.bounds[index]
    title = results.title(f"Inferred against true {symbol}: posterior means and widths, on emulated maps")
    figure, panels = style.panels(results.scenarios, title, sharex=True, sharey=True)
    for name, axes in panels.items():
        truths, samples = (values[:MOST_POINTS, ..., index] for values in results.scenarios[name].from_prior)
        look = {"color": style.colour(name), "markersize": 3, "elinewidth": 0.4}
        axes.errorbar(truths, samples.mean(axis=1), samples.std(axis=1), fmt=".", **look)  # type: ignore[arg-type]
        axes.plot(limits, limits, color="k", linewidth=0.8)
        axes.set(title=results.scenarios[name].label, xlim=limits, ylim=limits)
        axes.set(xlabel=f"true {symbol}", ylabel=f"inferred {symbol}")
        axes.locator_params(nbins=4)
        axes.label_outer()
    return figure


def _marginals(results: Results, tests: str) -> dict[str, Curve]:
    def curve(index: int) -> Curve:
        return lambda name: share_below(getattr(results.scenarios[name], tests).ranks[:, index])

    return {f"ranks of {symbol}": curve(index) for index, symbol in enumerate(SYMBOLS.values())}


def share_below(levels: np.ndarray) -> np.ndarray:
    """A PP curve, at each of `NOMINAL`."""
    return (levels <= NOMINAL[:, None]).mean(axis=1)


def _pp(results: Results, curves: Mapping[str, Curve], tests: int, title: str) -> Figure:
    groups = style.by_astrophysics(results.scenarios)
    figure = Figure(figsize=(max(10, 3.1 * len(curves) + 2), 3.2 * len(groups) + 0.7), layout="constrained")
    rows = figure.subplots(len(groups), len(curves), sharex=True, sharey=True, squeeze=False)
    for row, (astrophysics, names) in zip(rows, groups.items(), strict=True):
        for axes, (quantity, curve) in zip(row, curves.items(), strict=True):
            axes.fill_between(NOMINAL, *compute_coverage_band(NOMINAL, tests), color="0.85", linewidth=0)
            for name in names:
                axes.plot(NOMINAL, curve(name), linewidth=1.1, label=results.scenarios[name].label, **style.line(name))
            axes.set(title=quantity, xlabel="nominal", ylabel=f"{astrophysics}: found", xlim=(0, 1), ylim=(0, 1))
            axes.set_box_aspect(1)
            axes.label_outer()
        axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False, fontsize="small")
    figure.suptitle(results.title(f"{title}; grey holds 95% of {tests} tests at each level"), fontsize="medium")
    return figure
