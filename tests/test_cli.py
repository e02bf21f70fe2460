import sys

import numpy as np
import pandas as pd
import pytest
import zarr

from tracerfield import api, cli

BOX = "simulate --particles 10 --box 100 --seed 1 --omega-m 0.315 --grid 8"


@pytest.fixture
def run(tmp_path, monkeypatch, linear):
    """Runs a command in a folder that holds pk.txt, and returns its error message."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("pk.txt", np.column_stack([linear.k, linear.power]))

    def command(line):
        monkeypatch.setattr(sys, "argv", ["tracerfield", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or None

    return command


def expected(spectrum, **options):
    return api.simulate(particles=10, box=100, seed=1, omega_m=0.315, grid=8, spectrum=spectrum, **options)


def test_a_spectrum_file_is_used_as_it_is_unless_sigma8_is_given(run, linear):
    assert run(f"{BOX} --spectrum pk.txt -o a.npy") is None
    assert run(f"{BOX} --spectrum pk.txt --sigma8 0.6 -o b.npy") is None
    assert np.array_equal(np.load("a.npy"), expected(linear).density)
    assert np.array_equal(np.load("b.npy"), expected(linear.normalised(0.6)).density)
    assert np.load("a.npy").mean() == pytest.approx(1)


def test_without_a_file_class_makes_the_spectrum(run, linear):
    assert run(f"{BOX} --sigma8 0.811 -o a.npy") is None
    assert np.allclose(np.load("a.npy"), expected(linear).density, atol=0.02)


def test_velocities_go_into_the_zarr_or_beside_the_npy(run, linear):
    for name in ("a.zarr", "a.zarr", "a.npy"):
        assert run(f"{BOX} --spectrum pk.txt --velocities -o {name}") is None
    velocity = expected(linear, velocities=True).velocity
    assert np.array_equal(zarr.open("a.zarr")["velocity"][:], velocity)
    assert np.array_equal(np.load("a.velocity.npy"), velocity)


def test_spectrum_of_two_maps_matches_pylians(run, reference):
    density = reference("fastpm_n128_density")["density"]
    np.save("a.npy", density - 1)
    zarr.save_array("b.zarr", 5 * np.sqrt(density))
    assert run("spectrum a.npy b.zarr --box 25 -o pk.csv") is None
    table, pylians = pd.read_csv("pk.csv"), reference("pylians_n64")
    assert list(table) == ["k", "modes", "pk_a", "pk_b", "pk_ab"]
    for column in table:
        assert np.allclose(table[column], pylians[column].reshape(len(table), -1)[:, 0], rtol=1e-4)


def test_spectrum_of_one_map_is_printed(run, capsys):
    np.save("a.npy", np.random.default_rng(0).poisson(3, (4, 4, 4)))
    assert run("spectrum a.npy --box 25") is None
    printed = capsys.readouterr()
    assert printed.out.startswith("k,modes,pk_a\n0.3")
    assert "k_F = 0.251327 h/Mpc; no window divided out; shot noise kept" in printed.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{BOX} --particles 11 -o x.npy", "--particles: Input should be a multiple of 2"),
        (f"{BOX} --particles 100000 -o x.npy", "--particles"),
        (f"{BOX} --seed 2147483648 -o x.npy", "--seed"),
        (f"{BOX} --box nan -o x.npy", "--box"),
        (f"{BOX} --omega-m 0.04 -o x.npy", "baryons"),
        (f"{BOX} --box 0.025 -o x.npy", "Mpc/h"),
        (f"{BOX} --box 0.5 --spectrum pk.txt -o x.npy", "the mesh needs"),
        (f"{BOX} --spectrum pk.txt --hubble 0.7 -o x.npy", "CLASS"),
        (f"{BOX} --spectrum none.txt -o x.npy", "no file none.txt"),
        (f"{BOX} -o x.txt", ".npy or .zarr"),
        (f"{BOX} -o mine.zarr", "not an earlier result of this command"),
        ("spectrum none.npy --box 1", "no file none.npy"),
        ("spectrum text.npy --box 1", "cannot be read"),
        ("spectrum flat.npy --box 1", "must be a cube"),
        ("spectrum nan.npy --box 1", "nan at voxel (1, 2, 3)"),
        ("spectrum zeros.npy --box 1", "mean 0"),
        ("spectrum noisy.npy --box 1", "unclear"),
        ("spectrum zeros.npy flat.npy --box 1", "one shape"),
        ("spectrum zeros.npy --box 1 -o zeros.npy", "would replace"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(run, tmp_path, line, message):
    np.save("flat.npy", np.ones((4, 4)))
    np.save("zeros.npy", np.zeros((4, 4, 4)))
    np.save("noisy.npy", np.random.default_rng(0).normal(0.5, 1, (4, 4, 4)))
    np.save("nan.npy", np.where(np.arange(64).reshape(4, 4, 4) == 27, np.nan, 1))
    zarr.save_array("mine.zarr", np.ones(3))
    (tmp_path / "text.npy").write_text("1 2 3")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert message in run(line)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_wrong_box_side_is_caught_when_the_map_records_it(run):
    run(f"{BOX} --spectrum pk.txt -o a.zarr")
    assert "records a box of 100" in run("spectrum a.zarr --box 25")


def test_a_spectrum_in_other_units_is_refused(linear):
    with pytest.raises(ValueError, match=r"sigma_8 = 2\.56e"):
        expected(api.LinearSpectrum(linear.k, 1e9 * linear.power))
