"""How much each scenario learns: the paper's Figures 2 and 8 to 11, and how that came about."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from tracerfield.inference.regions import box_area, prior_fom
from tracerfield.report import style
from tracerfield.report.pages import SYMBOLS
from tracerfield.report.results import Results


def fom_chart(results: Results, table: pd.DataFrame) -> Figure:
    """From the rows of fom.csv. The paper's values are drawn only where they can be compared."""
    rows, groups = table.set_index("scenario"), style.by_astrophysics(results.scenarios)
    prior = prior_fom(results.bounds)
    figure = Figure(figsize=(11, 1.8 + 0.36 * max(map(len, groups.values()))), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, squeeze=False)[0]
    for axes, (title, names) in zip(panels, groups.items(), strict=True):
        for place, row in enumerate(rows.loc[names].itertuples()):
            axes.barh(place, row.fom - prior, 0.6, prior, color=style.colour(row.Index))
            low, high = min(row.fom_low, row.fom_lowest), max(row.fom_high, row.fom_highest)
            axes.plot([low, high], [place] * 2, "k", linewidth=1.2)
            axes.annotate(f"{row.fom:.0f}", (max(high, prior), place), (5, 0), textcoords="offset points", va="center")
            if row.paper_comparable:
                axes.plot(row.paper_fom, place, "kD", markerfacecolor="white")
        axes.axvline(prior, color="0.3", linewidth=1)
        axes.set_yticks(range(len(names)), [results.scenarios[name].label for name in names])
        axes.set(title=title, xlabel="FoM, from that of the prior", ylim=(len(names) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.margins(x=0.15)
        _plain_log(axes, "x")
    keys = [Line2D([], [], color="k", linewidth=1.2, label="bootstrap interval or range of trainings, the wider")]
    if rows.paper_comparable.any():
        keys.append(Line2D([], [], color="k", marker="D", markerfacecolor="white", linestyle="", label="the paper"))
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(results.title("Median figure of merit, on emulated maps"))
    return figure


def means_and_widths(results: Results) -> Figure:
    """For each parameter, the spread of the posterior means over the fiducial observations, and the median width."""
    names = [name for group in style.by_astrophysics(results.scenarios).values() for name in group]
    figure = Figure(figsize=(max(9, 0.7 * len(names) + 2), 9), layout="constrained")
    panels = figure.subplots(4, sharex=True, height_ratios=[2, 1.2, 2, 1.2]).reshape(2, 2)
    for index, (symbol, (above, below)) in enumerate(zip(SYMBOLS.values(), panels, strict=True)):
        for place, name in enumerate(names):
            samples, colour = results.scenarios[name].fiducial.samples[..., index], style.colour(name)
            means = samples.mean(axis=1)
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(means))
            above.plot(place + jitter, means, ".", color=colour, markersize=3, alpha=0.5, markeredgewidth=0)
            low, median, high = np.quantile(means, [0.16, 0.5, 0.84])
            above.errorbar(place, median, [[median - low], [high - median]], fmt="k_", markersize=14)
            below.bar(place, np.median(samples.std(axis=1)), 0.6, color=colour)
        above.axhline(results.truth[index], color=style.TRUTH, linewidth=1)
        above.set(ylabel=f"Posterior means of {symbol}", ylim=results.bounds[index])
        below.axhline(np.ptp(results.bounds[index]) / 12**0.5, color="0.3", linestyle=":")
        below.set(ylabel="Median width")
    below.set_xticks(range(len(names)), [results.scenarios[name].label for name in names], rotation=40, ha="right")
    figure.suptitle(results.title("Fiducial observations: the truth is the line, and the prior's width is dotted"))
    return figure


def training_curves(results: Results) -> Figure:
    """The log-probability of each epoch, above the prior's."""
    title = results.title("Log-probability above the prior's: validation, and training in grey")
    figure, panels = style.panels(results.scenarios, title)
    for name, axes in panels.items():
        result = results.scenarios[name]
        gain = np.log(box_area(results.bounds)) - pd.DataFrame(result.history).set_axis(
            range(1, len(result.history) + 1)
        )
        axes.plot(gain.training_loss, color="0.65", linewidth=1)
        axes.plot(gain.loss, color=style.colour(name))
        axes.plot(gain.loss.idxmax(), gain.loss.max(), "k.")
        axes.set(title=result.label, xlabel="epoch")
        axes.set_ylim(bottom=min(max(gain.loss.min(), -0.2), gain.loss.max() - 0.2))
        axes.locator_params("x", nbins=4, integer=True)
    return figure


def training_sizes(results: Results, trainings: pd.DataFrame) -> Figure:
    """From the rows of trainings.csv. While the curves still rise, more simulations would help."""
    groups = style.by_astrophysics(results.scenarios)
    figure = Figure(figsize=(11, 7), layout="constrained")
    columns = figure.subplots(2, len(groups), sharex=True, squeeze=False).T
    for (above, below), (title, names) in zip(columns, groups.items(), strict=True):
        for name in names:
            rows = trainings[trainings.scenario == name].set_index("training_boxes")
            for axes, values in ((above, rows.fom), (below, rows.log_prob + np.log(box_area(results.bounds)))):
                axes.plot(values.groupby(level=0).mean(), label=results.scenarios[name].label, **style.line(name))
                axes.plot(values, ".", color=style.colour(name))
        above.axhline(prior_fom(results.bounds), color="0.3", linewidth=1)
        above.set(title=title, ylabel="FoM; the line is the prior's")
        below.set(xlabel="Training boxes", ylabel="Log-probability above the prior's")
        _plain_log(above, "y")
        _plain_log(below, "x")
        below.set_xticks(trainings.training_boxes.unique())
        below.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, frameon=False, fontsize="small")
    figure.suptitle(results.title("What more boxes would bring; each dot is a training"))
    return figure


def _plain_log(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter=ScalarFormatter())
    axis.set_minor_formatter(NullFormatter())
