"""Ordinary files give the right numbers or an error, and no command destroys other data."""

import csv
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from astropy.io import fits
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tracerfield import api, cli
from tracerfield.errors import TracerfieldError
from tracerfield.models.velocities import Velocities, is_velocity_table
from tracerfield.settings.config import load
from tracerfield.storage.files import atomic, read_json
from tracerfield.storage.outputs import format_csv_header
from tracerfield.suites import catalog_file, summary_table
from tracerfield.suites.map_file import read_map
from tracerfield.suites.spectrum_file import read_spectrum

CUBE = np.random.default_rng(0).random((8, 8, 8))
SIMULATE = "simulate --particles 8 --box 100 --seed 1 --omega-m 0.315 --spectrum pk.txt"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(monkeypatch, linear):
    np.savetxt("pk.txt", np.column_stack([linear.k, linear.power]))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["tracerfield", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or ""

    return run


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    notes=st.lists(st.sampled_from(["", "a", "two words", "#N/A", "1.5", "a, b", "#DIV/0!"]), min_size=1, max_size=5),
    columns=st.permutations(["x", "y", "z", "note", "mass"]),
    separator=st.sampled_from(",;\t|"),
    has_index=st.booleans(),
)
@pytest.mark.parametrize(
    "reader", [catalog_file.read_columns, lambda *arguments: summary_table.read_columns(*arguments)[1]]
)
def test_unused_cells_neither_shift_columns_nor_drop_rows(reader, notes, columns, separator, has_index):
    values = np.arange(4 * len(notes)).reshape(-1, 4) + 0.5
    table = pd.DataFrame(values, columns=["x", "y", "z", "mass"]).assign(note=notes)
    table[columns].to_csv("table.csv", sep=separator, index=has_index)
    assert np.array_equal(reader(Path("table.csv"), "xyz"), values[:, :3])


def test_table_that_is_aligned_with_tabs_and_spaces_is_read():
    Path("table.txt").write_text("# name\t\tx\ty z\nlong_name\t1\t2 3\t\nb\t\t4\t5\t6\n")
    assert summary_table.read_columns(Path("table.txt"), "xyz")[1].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "text",
    ["# columns: x y z logM\n1.0 2 3 10\n", "sfr x y z m\n1.0 1 2 3 10\n4.0 5 6 11\n", "id,x,y,z,m\n1.0,2,3,10\n"],
)
def test_catalog_row_with_too_few_cells_is_refused(text):
    Path("table.txt").write_text(text)
    with pytest.raises(TracerfieldError, match="fewer cells than the header has names"):
        catalog_file.read_columns(Path("table.txt"), "xyz")


def test_spectrum_file_of_another_redshift_needs_rescaling():
    Path("pk.dat").write_text("# Matter power spectrum P(k) at redshift z=2\n0.1 500\n1 7\n")
    with pytest.raises(TracerfieldError, match="states z = 2"):
        read_spectrum(Path("pk.dat"))
    assert read_spectrum(Path("pk.dat"), is_rescaled=True).power.tolist() == [500, 7]


def test_damaged_first_row_of_spectrum_is_not_taken_for_title():
    Path("pk.dat").write_text("0.01 #N/A\n0.1 500\n1 7\n")
    with pytest.raises(TracerfieldError, match="line 1"):
        read_spectrum(Path("pk.dat"))


def test_spectrum_of_implausibly_low_amplitude_is_refused(linear):
    with pytest.raises(TracerfieldError, match=r"sigma_8 = 0\.008"):
        api.simulate(
            particles=8, box=100, seed=1, omega_m=0.3, spectrum=api.LinearSpectrum(linear.k, linear.power / 1e4)
        )


@pytest.mark.parametrize(
    ("header", "side"),
    [
        ({"BOXSIZE": 100.0}, 100),
        ({"CDELT1": -2.0, "CUNIT1": "Mpc"}, 16 * 0.6711),
        ({"CDELT1": 0.1, "CUNIT1": "deg"}, None),
    ],
)
def test_fits_geometry_is_converted_to_box_side(header, side):
    fits.writeto("cube.fits", CUBE[None], fits.Header(header | {"REDSHIFT": 0.5}))
    cube = read_map(Path("cube.fits"))
    assert (cube.values.shape, cube.side, cube.redshift) == (CUBE.shape, pytest.approx(side), 0.5)


def test_gadget_header_gives_box_side():
    with h5py.File("cube.h5", "w") as file:
        file["density"] = CUBE
        file.create_group("Header").attrs["BoxSize"] = 25000.0
    assert read_map(Path("cube.h5")).side == 25


def test_absent_zarr_chunk_is_reported():
    zarr.create_array("cube.zarr", data=CUBE, chunks=(4, 4, 4))
    Path("cube.zarr/c/0/0/0").unlink()
    with pytest.warns(UserWarning, match="lacks 1 of its 8 chunks"):
        read_map(Path("cube.zarr"))


def test_masked_voxel_is_refused():
    with pytest.raises(TracerfieldError, match=r"masked at voxel \(0, 0, 0\)"):
        api.spectrum(np.ma.masked_equal(CUBE, CUBE[0, 0, 0]), box=25)


def test_spectrum_of_poisson_counts_is_their_shot_noise():
    counts = np.random.default_rng(0).poisson(3, (32, 32, 32))
    assert api.spectrum(counts, box=25).pk_a[15] == pytest.approx(25**3 / counts.sum(), rel=0.1)
    with pytest.raises(TracerfieldError, match="--cic or --no-cic"):
        api.spectrum(counts, counts + 0.5, box=25)


def test_output_never_replaces_file_that_holds_input(run_command):
    with h5py.File("maps.h5", "w") as file:
        file["a"] = file["b"] = CUBE
    assert "would replace the input" in run_command("spectrum maps.h5:a --box 25 -o maps.h5 --overwrite")
    assert h5py.is_hdf5("maps.h5")


@pytest.mark.parametrize(("command", "output"), [("spectrum cube.npy --box 25", "mine.csv"), (SIMULATE, "mine.npy")])
def test_command_replaces_only_its_own_output_unless_told(run_command, command, output):
    np.save("cube.npy", CUBE)
    Path(output).write_text("my own measurements, which took a year")
    assert "add --overwrite" in run_command(f"{command} -o {output}")
    assert "my own" in Path(output).read_text()
    assert [run_command(f"{command} -o {output} {option}") for option in ("--overwrite", "")] == ["", ""]


def test_new_box_leaves_no_velocities_of_earlier_one(run_command):
    assert run_command(f"{SIMULATE} -o box.npy --velocities") == run_command(f"{SIMULATE} -o box.npy") == ""
    assert not Path("box.velocity.npy").exists() and read_map(Path("box.npy")).values.shape == (4, 4, 4)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "fits", "h5"])
def test_velocity_table_is_told_from_other_files(suffix):
    vectors = np.zeros((2, 3))
    columns = Velocities(*[vectors] * 4, np.zeros(2, int), vectors, None, ()).columns(vectors)
    for name, extra_columns in (("ours", {}), ("edited", {"mass": np.ones(2)})):
        catalog_file.write_columns(path := Path(f"{name}.{suffix}"), columns | extra_columns, {})
        assert is_velocity_table(catalog_file.list_written_columns(path)) == (name == "ours")


def test_velocities_keep_other_datasets_of_hdf5_file(run_command):
    with h5py.File("survey.h5", "w") as file:
        file["stellar_mass"] = np.arange(3)
    assert "add --overwrite" in run_command("velocities model --catalog pk.txt -o survey.h5")


def test_two_writers_of_one_directory_do_not_mix():
    with atomic(Path("block")) as first:
        first.mkdir()
        (first / "a").touch()
        with atomic(Path("block")) as second:
            second.mkdir()
            (second / "other").touch()
        (first / "b").touch()
    assert sorted(map(str, Path().rglob("*"))) == ["block", "block/a", "block/b"]


def test_column_names_stay_text_in_csv():
    assert next(csv.reader([format_csv_header(["=1+2", 'a,"b"', "s8"])])) == ["'=1+2", 'a,"b"', "s8"]


def test_truncated_json_is_named_as_damaged():
    Path("model.json").write_text('{"format_version": 1, "kind": "poster')
    with pytest.raises(TracerfieldError, match="is damaged"):
        read_json(Path("model.json"))


def test_study_name_that_was_read_as_decimal_is_refused():
    with pytest.raises(TracerfieldError, match=r"name: .*quotes"):
        load({"name": 1.10})
