"""Training on a table, from Python and from the command line."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import command
from typer.testing import CliRunner

from tracerfield import api
from tracerfield.cli import app
from tracerfield.errors import TracerfieldError
from tracerfield.suites.summary_table import read_simulations

PRIOR = {"amplitude": (1, 2), "tilt": (-1, 1), "unseen": (0, 10)}
K = np.linspace(-1, 1, 20)
NOISE = 0.05
TABLE = "name,a,b,pk_1,pk_2\nx,0.5,1,10.5,20\ny,0.25,2,11,2e1\n"


def simulate(count, seed):
    """ln P is linear in the parameters, with Gaussian noise, so the best errors are those of least squares."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(*np.array(list(PRIOR.values())).T, (count, 3))
    spectra = 1e4 * np.exp(theta[:, :1] + theta[:, 1:2] * K + rng.normal(0, NOISE, (count, len(K))))
    return np.column_stack([spectra, np.ones(count)]), theta


@pytest.fixture(scope="module")
def trained():
    return api.SummaryPosterior.train(*simulate(1500, 0), PRIOR)


def test_errors_reach_those_of_least_squares_and_are_honest(trained):
    scores = trained.test(*simulate(400, 1))
    best = {"amplitude": NOISE / np.sqrt(len(K)), "tilt": NOISE / np.linalg.norm(K), "unseen": 10 / np.sqrt(12)}
    assert {name: scores[f"{name}_error"] for name in best} == pytest.approx(best, rel=0.15)
    assert {name: scores[f"{name}_width"] for name in best} == pytest.approx(best | {"unseen": 3.4}, rel=0.15)
    assert [scores["coverage_68"], scores["coverage_95"]] == pytest.approx([0.68, 0.95], abs=0.07)


def test_a_posterior_with_two_peaks_has_both():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (600, 1))
    draws = api.SummaryPosterior.train(theta**2 + rng.normal(0, 0.02, (600, 1)), theta, {"a": (-1, 1)}).sample([0.49])
    assert np.mean(abs(abs(draws) - 0.7) < 0.1) > 0.9
    assert np.mean(draws > 0) == pytest.approx(0.5, abs=0.15)


def test_a_saved_posterior_gives_the_same_draws(trained, tmp_path):
    trained.save(tmp_path / "model.safetensors")
    observed = simulate(1, 2)[0][0]
    draws = api.SummaryPosterior.load(tmp_path / "model.safetensors").sample(observed, 50)
    assert draws.shape == (50, 3)
    assert np.array_equal(draws, trained.sample(observed, 50))


def test_out_of_distribution_row_is_refused_unless_allowed(trained):
    with pytest.raises(TracerfieldError, match=r"Row 1 has column .* far outside"):
        trained.sample(simulate(1, 2)[0] * 1000)
    with pytest.warns(UserWarning, match="Row 1 has column .* far outside"):
        trained.sample(simulate(1, 2)[0] * 1000, allow_unvalidated=True)


def test_every_out_of_distribution_row_is_named(trained):
    summaries = simulate(14, 2)[0] * np.r_[1, [1000] * 13][:, None]
    assert re.findall(r"(?:Row|rows|,) (\d+)\b", " ".join(trained.find_outliers(summaries))) == list(
        map(str, range(2, 15))
    )


def test_too_many_draws_are_refused(trained):
    with pytest.raises(TracerfieldError, match="outside the limits"):
        trained.sample(simulate(100, 2)[0], 10**6)


def test_row_of_zeros_is_left_out_of_training():
    summaries, parameters = simulate(100, 0)
    summaries[7] = 0
    with pytest.warns(UserWarning, match=r"left out.*: 8\."):
        posterior = api.SummaryPosterior.train(summaries, parameters, PRIOR)
    assert posterior.find_outliers(summaries[0] / 1000)


@pytest.mark.filterwarnings("ignore:The model")
def test_log_uniform_parameter_and_loose_limits_reach_analytic_widths(tmp_path):
    rng = np.random.default_rng(1)
    exponent, offset = rng.uniform(0, 3, (1000, 1)), rng.uniform(0, 3, (1000, 1))
    summaries = np.hstack([exponent + 0.02 * rng.normal(size=(1000, 4)), offset + 0.02 * rng.normal(size=(1000, 4))])
    prior = {"a": (0, 1000), "b": (-1e4, 1e4)}
    api.SummaryPosterior.train(summaries, np.hstack([10**exponent, offset]), prior).save(tmp_path / "model")
    draws = api.SummaryPosterior.load(tmp_path / "model").sample(np.full(8, 0.5), allow_unvalidated=True)
    draws[:, 0] = np.log10(draws[:, 0])
    assert np.median(draws, axis=0) == pytest.approx([0.5, 0.5], abs=0.01)
    assert (np.ptp(np.quantile(draws, [0.16, 0.84], axis=0), axis=0) / 2 < 0.02).all()


def test_training_passes_validation_on_its_own_held_out_rows(trained):
    assert trained.validation == ("passed", "it holds on 150 held-out target boxes")


def test_training_fails_validation_on_test_table_with_offset():
    summaries, parameters = simulate(100, 1)
    posterior = api.SummaryPosterior.train(*simulate(200, 0), PRIOR, test=(1.1 * summaries, parameters))
    assert posterior.validation.status == "failed" and "amplitude is biased" in posterior.validation.reason


def test_training_rows_given_as_test_table_leave_model_untested():
    table = simulate(60, 0)
    assert api.SummaryPosterior.train(*table, PRIOR, test=table).validation.status == "untested"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, t: (x[:30], t[:30], PRIOR), "50 different parameter points, not 30"),
        (lambda x, t: (x, t[1:], PRIOR), "100 rows of summaries, but 99"),
        (lambda x, t: (x, t[:, :2], PRIOR), "rows of 3 values"),
        (lambda x, t: (x, t, PRIOR | {"tilt": (0, 1)}), "tilt = -.*outside its prior"),
        (lambda x, t: (x, t, PRIOR | {"tilt": (1, -1)}), "low below high"),
        (lambda x, t: (np.where(x == x[4, 2], np.nan, x), t, PRIOR), "Row 5 has column 3 = nan"),
        (lambda x, t: (0 * x, t, PRIOR), "nothing can be learnt"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(TracerfieldError, match=message):
        api.SummaryPosterior.train(*change(*simulate(100, 0)))


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "My runs\n\n# " + TABLE.upper().replace(",", "\t").replace("\n", "\r\n\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        "pk_1 B pk_2 a\n10.5 1 20 0.5\n# dropped\n11 2 20 0.25",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    names, summaries, parameters = read_simulations(tmp_path / "t.csv", ["pk_*"], ["b", "a"])
    assert [name.lower() for name in names] == ["pk_1", "pk_2"]
    assert (summaries.tolist(), parameters.tolist()) == ([[10.5, 20], [11, 20]], [[1, 0.5], [2, 0.25]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace(",b,", ",c,"), "no column named b"),
        (TABLE.replace(",11,", ",,"), "line 3: pk_1 is ''"),
        (TABLE.replace(",11,", ","), "line 3: 4 values under 5"),
        (TABLE.replace("11", "nan"), "line 3: pk_1 is 'nan'"),
        (TABLE.replace("pk_2", "PK_1"), "two columns named pk_1"),
        (TABLE.split("\n")[0], "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(TracerfieldError, match=message):
        read_simulations(tmp_path / "t.csv", ["pk_*"], ["b", "a"])


def test_a_parameter_is_never_a_summary(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    assert read_simulations(tmp_path / "t.csv", ["[abp]*"], ["a"])[0] == ["b", "pk_1", "pk_2"]


def test_the_commands_train_test_and_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("train", 300), ("test", 3)):
        table = pd.DataFrame(np.hstack(simulate(count, count)), columns=[*(f"pk[{n}]" for n in range(21)), *PRIOR])
        (table if name == "train" else table.iloc[:, ::-1]).to_csv(f"{name}.csv", index=False)
    training = "train train.csv --prior amplitude=1:2 --prior tilt=-1:1 --summaries pk* --test test.csv -o model"
    assert "tilt_error: 0.0" in CliRunner().invoke(app, training.split(), catch_exceptions=False).output
    sampling = ["sample", "model", "test.csv", "-o", "draws.csv"]
    assert command(tmp_path, *sampling).returncode == 3
    with pytest.warns(UserWarning, match="untested: it has 3 held-out parameter points"):
        CliRunner().invoke(app, [*sampling, "--allow-unvalidated"], catch_exceptions=False)
    means = pd.read_csv("draws.csv").groupby("row").mean()
    assert means.pop("unvalidated").all() and np.allclose(means, table[["amplitude", "tilt"]], atol=0.1)


def test_the_api_starts_without_torch():
    code = "import sys, tracerfield.api; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
