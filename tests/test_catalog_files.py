"""Catalogues as people save them."""

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table

from tracerfield.errors import TracerfieldError
from tracerfield.suites import catalog_file
from tracerfield.suites.catalog_file import read_columns, write_columns

ROWS = np.array([[1.5, 2.25, 3], [40, 50.5, 6.125], [7, 8, 9.5]])
CLEAN = "id,x,y,z\na,1.5,2.25,3\nb,40,50.5,6.125\nc,7,8,9.5\n"
FRAME = pd.DataFrame(ROWS, columns=list("XYZ")).assign(mass=1.0)


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "galaxies.csv").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("Galáxias, caixa três\n\n" + CLEAN.upper(), "cp1252"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN.replace(",", ", "), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        (CLEAN.replace("\nb", "\n\n,,,\n# a remark\nb") + ",,,\n", "utf-8"),
        ("# made by hand\n# " + CLEAN.replace(",", "   "), "utf-8"),
        (CLEAN.replace("x,y,z", '"x [Mpc/h]","y (Mpc/h)","z"').replace("a,", '"a, or so",'), "utf-8"),
        (CLEAN.replace("id", ""), "utf-8"),
        ("z,y,x\n3,2.25,1.5\n6.125,50.5,40\n9.5,8,7", "utf-8-sig"),
        ("x;y;z\n1,5;2,25;3\n40;50,5;6,125\n7;8;9,5", "utf-8"),
    ],
)
def test_text_gives_the_clean_files_rows(tmp_path, text, encoding):
    assert np.array_equal(read_columns(saved(tmp_path, text, encoding), "xyz"), ROWS)


def hdf5_datasets(path):
    with h5py.File(path, "w") as file:
        file.create_group("Header")
        for name, column in FRAME.items():
            file[f"galaxies/{name}"] = column.to_numpy("f4")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.parquet", FRAME.to_parquet),
        ("a.FITS", lambda path: Table.from_pandas(FRAME).write(path, format="fits")),
        ("a.h5", lambda path: Table.from_pandas(FRAME).write(path, path="data")),
        ("a.hdf5", hdf5_datasets),
    ],
)
def test_other_formats_give_them_too(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(catalog_file, "ROWS_AT_ONCE", 2)
    write(tmp_path / name)
    assert np.array_equal(read_columns(tmp_path / name, "xyz"), ROWS)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "fits", "hdf5"])
def test_what_is_written_reads_back(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_columns(path, dict(zip("xyz", ROWS.T, strict=True)) | {"flag": np.int16([0, 1, 2])}, {"positions": "Mpc/h"})
    assert np.array_equal(read_columns(path, ["x", "y", "z", "flag"]), np.column_stack([ROWS, [0, 1, 2]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("9.5", "n/a"), "data row 3, column z: 'n/a'"),
        (CLEAN.replace("50.5", ""), "data row 2, column y: the cell is empty"),
        (CLEAN.replace("40", "inf"), "data row 2, column x: 'inf'"),
        ("x,y,z\n1,2,3\nnan,nan,nan\n", "data row 2, column x: 'nan'"),
        ("x,y,z\nTrue,2,3\n", "data row 1, column x: 'True'"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("50,5", "?"), "data row 2, column y"),
        (CLEAN.replace(".", ","), "more cells than"),
        (CLEAN + "d,1,5,2,3\n", "line 5|more cells than"),
        (CLEAN.replace("x,y", "ra,dec"), "needs columns named x, y, z.*ra,dec"),
        (CLEAN.replace("id", "X"), "two columns named x"),
        ("x,y,z\n", "no rows"),
        ("", "needs columns"),
    ],
)
def test_bad_text_is_named(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(catalog_file, "ROWS_AT_ONCE", 2)
    with pytest.raises(TracerfieldError, match=cause):
        read_columns(saved(tmp_path, text), "xyz")


@pytest.mark.parametrize("name", ["a.fits", "a.parquet"])
def test_a_masked_value_is_named(tmp_path, name):
    table = Table({"x": [1, 2], "y": MaskedColumn([3, 4], mask=[False, True]), "z": [5, 6]})
    table.write(tmp_path / name) if name == "a.fits" else table.to_pandas().to_parquet(tmp_path / name)
    with pytest.raises(TracerfieldError, match="data row 2, column y"):
        read_columns(tmp_path / name, "xyz")


@pytest.mark.parametrize("name", ["a.fits", "a.parquet", "a.h5", "a.xlsx"])
def test_a_file_of_another_kind_is_refused(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(TracerfieldError, match=r"could not be read as|must end in"):
        read_columns(tmp_path / name, "xyz")


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog_file, "MOST_GALAXIES", 2)
    with pytest.raises(TracerfieldError, match="limit of 2 rows"):
        read_columns(saved(tmp_path, CLEAN), "xyz")
