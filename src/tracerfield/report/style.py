"""How a scenario looks in every figure."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tracerfield.settings.scenarios import SCENARIOS

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"pk": "#0072B2", "2d": "#E69F00", "3d": "#009E73"}
TRUTH = "#D55E00"
LINES = {("galaxies",): ":", ("hi",): "--", ("galaxies", "hi"): "-"}


def colour(scenario: str) -> str:
    """That of its kind of data."""
    return COLOURS[SCENARIOS[scenario].data]


def line(scenario: str) -> dict[str, Any]:
    """Colour for the data, and dashes for the tracers."""
    return {"color": colour(scenario), "linestyle": LINES[SCENARIOS[scenario].tracers]}


def by_astrophysics(scenarios: Iterable[str]) -> dict[str, list[str]]:
    """Under a title for each kind that occurs."""
    groups: dict[str, list[str]] = {}
    for name in scenarios:
        groups.setdefault(f"{SCENARIOS[name].astrophysics.capitalize()} astrophysics", []).append(name)
    return dict(sorted(groups.items()))


def panels(scenarios: Iterable[str], title: str, **shared: Any) -> tuple[Figure, dict[str, Axes]]:
    """A square panel for each scenario, and a row for each astrophysics."""
    rows = list(by_astrophysics(scenarios).values())
    columns = max(map(len, rows))
    figure = Figure(figsize=(max(9, 2.2 * columns), 2.4 * len(rows) + 1.1), layout="constrained")
    figure.suptitle(title)
    mosaic: Any = [names + ["."] * (columns - len(names)) for names in rows]
    axes: Any = figure.subplot_mosaic(mosaic, subplot_kw={"box_aspect": 1}, **shared)
    return figure, axes
