import numpy as np
import pandas as pd
import pytest

from tracerfield.inference.regions import DensityGrid
from tracerfield.report import calibration_figures, contours, emulator_figures, precision_figures, published, tables
from tracerfield.report import results as stored
from tracerfield.report.pages import Grid, Table

BOUNDS = np.array([published.PRIOR["omega_m"], published.PRIOR["sigma_8"]])
GRID = DensityGrid.tabulate(
    lambda theta: -(((theta - [0.3, 0.8]) / 0.02) ** 2).sum(axis=1), np.linspace(*BOUNDS.T, 30).T
)


def results(scenario, repeats=(), **changes):
    names = {*tables.FOM_COLUMNS, *tables.TRAINING_COLUMNS} - {"trainings", "fom_lowest", "fom_highest"}
    metrics = {name: 100 for name in names if "paper" not in name}
    metrics |= {"scenario": scenario, "targets": "stand-in", "validation": "passed", "cut_short": False} | changes
    trainings = tables.all_trainings([metrics], [metrics | repeat for repeat in repeats])
    return tables.scenario_results([metrics], trainings, comparable=False)


def study(names):
    samples = np.random.default_rng(0).normal([0.3, 0.8], 0.01, (4, 100, 2))
    tests = stored.Tests(np.array([[0.3, 0.9]] * 4), samples)
    history = [{"loss": -3.5, "training_loss": -3.4}]
    found = {name: stored.Result(name, tests, [GRID], tests, np.full(4, 0.5), history) for name in names}
    return stored.Results(found, BOUNDS, "stand-in")


@pytest.mark.parametrize("status", ["passed", "failed", "untested"])
def test_posterior_that_has_not_passed_is_marked(status):
    table = tables.fom_table(results("pk-g-free", validation=status), [])
    assert (f"pk-g-free (!) {status}" in table.markdown) == ("do not quote" in table.latex) == (status != "passed")


def test_the_spread_is_over_the_trainings_on_all_boxes():
    table = tables.fom_table(results("pk-g-free", [{"fom": 90}, {"fom": 120}, {"fom": 50, "training_boxes": 50}]), [])
    assert table.data[["fom", "trainings", "fom_lowest", "fom_highest"]].to_numpy().tolist() == [[100, 3, 90, 120]]
    assert "90.0 to 120.0 (3)" in table.markdown


def test_further_training_does_not_inherit_validation():
    metrics = dict.fromkeys(tables.TRAINING_COLUMNS, 1) | {"validation": "passed"}
    assert tables.all_trainings([metrics], [metrics]).validation.tolist() == ["passed", "untested"]


def test_a_scenario_that_the_paper_lacks_has_no_published_value():
    table = tables.fom_table(results("2d-g-free"), [])
    assert pd.isna(table.data.paper_fom[0])
    assert "nan" not in table.markdown


def test_only_the_papers_size_prior_and_targets_are_comparable():
    assert not tables.differences_from_paper("full", published.PRIOR, "camels")
    assert len(tables.differences_from_paper("demo", published.PRIOR | {"sigma_8": (0.6, 1)}, "stand-in")) == 3


def test_latex_has_symbols_and_escapes_the_rest():
    text = Table(pd.DataFrame(), "A & B", [Grid([{"Omega_m, %": "-1.0 +- 0.2", "x": "3d-g-free"}]), "max_epochs"]).latex
    assert r"\caption{A \& B. max\_epochs}" in text
    assert r"$\Omega_\mathrm{m}$, \%" in text
    assert r"$-$1.0 $\pm$ 0.2" in text
    assert "3d-g-free" in text


@pytest.mark.parametrize("names", [["3d-g-free"], ["pk-g-fixed", "2d-hi-fixed", "3d-gxhi-free"]])
@pytest.mark.parametrize("draw", [contours.contours, precision_figures.training_curves])
def test_figures_have_a_panel_for_each_scenario_and_say_stand_in(names, draw):
    figure = draw(study(names))
    assert [axes.get_title() for axes in figure.axes] == names
    assert "stand-in" in figure.get_suptitle()


def test_the_pp_plot_shows_the_ranks_of_each_parameter():
    centred, below_the_truth = (axes.lines[0] for axes in calibration_figures.fiducial_pp(study(["3d-g-free"])).axes)
    assert centred.get_ydata()[[30, 70]].tolist() == [0, 1]
    assert below_the_truth.get_ydata()[[99, 100]].tolist() == [0, 1]


def test_maps_say_stand_in():
    plane = emulator_figures.Plane(np.ones((4, 4)), np.ones((2, 4, 4)), np.ones((2, 4, 4)), 25)
    assert "stand-in" in emulator_figures.maps([plane], ["galaxies", "hi"], "stand-in").get_suptitle()
