"""Reading `target_catalogs`, and the summaries of a catalogue."""

import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.errors import TracerfieldError
from tracerfield.learning.neighbours import count_neighbours, summarise_catalog
from tracerfield.suites import catalog_file
from tracerfield.suites.target_catalogs import read_target_catalogs

NUMBERS = {"LH_0": 0, "LH_7": 7}
TABLE = pd.DataFrame(np.random.default_rng(0).integers(0, 100, (9, 3)) / 4, columns=list("xyz")).assign(
    box=["LH_7", "LH_0", "LH_3"] * 3
)


def write_directory(path):
    path.mkdir()
    for name, rows in TABLE.groupby("box"):
        rows.to_csv(path / f"{name.lower()}.csv")


WRITERS = {
    "a.parquet": lambda path: TABLE.astype({"box": "category"}).to_parquet(path),
    "a.csv": TABLE.to_csv,
    "excel.csv": lambda path: TABLE.rename(columns=str.upper).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "lower.txt": lambda path: TABLE.assign(box=TABLE.box.str.lower()).to_csv(path, sep=" ", index=False),
    "numbers.csv": lambda path: TABLE.assign(box=TABLE.box.str[3:].astype(float)).to_csv(path),
    "numbers.fits": lambda path: Table.from_pandas(TABLE.assign(box=TABLE.box.str[3:].astype(int))).write(path),
    "a.fits": lambda path: Table.from_pandas(TABLE).write(path),
    "a.hdf5": lambda path: Table.from_pandas(TABLE).write(path, path="galaxies"),
    "directory": write_directory,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_each_box_its_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog_file, "ROWS_AT_ONCE", 4)
    WRITERS[name](tmp_path / name)
    catalogs = read_target_catalogs(tmp_path / name, NUMBERS, 25)
    assert {box: positions.tolist() for box, positions in catalogs.items()} == {
        box: TABLE.loc[TABLE.box == box, list("xyz")].to_numpy().tolist() for box in NUMBERS
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[TABLE.box != "LH_7"], "no galaxies for 1 of the boxes: LH_7"),
        (TABLE.assign(x=1000 * TABLE.x), "box LH_7.*outside"),
        (TABLE.assign(box=TABLE.box.mask(TABLE.index == 4)), "data row 5, column box: the cell is empty"),
        (TABLE.assign(box=TABLE.box.mask(TABLE.index == 4, "LH_0*")), r"data row 5, column box: 'lh_0\*' is not"),
        (TABLE.assign(y=TABLE.y.mask(TABLE.index == 4)), "data row 5, column y"),
        (TABLE.drop(columns="box"), "needs columns named box, x, y, z"),
    ],
)
def test_bad_table_is_refused_with_its_cause(table, message, tmp_path):
    table.to_csv(tmp_path / "a.csv")
    with pytest.raises(TracerfieldError, match=message):
        read_target_catalogs(tmp_path / "a.csv", NUMBERS, 25)


def test_two_tables_of_one_box_are_refused(tmp_path):
    write_directory(tmp_path / "boxes")
    TABLE.to_parquet(tmp_path / "boxes/7.parquet")
    with pytest.raises(TracerfieldError, match="both tables of box LH_7"):
        read_target_catalogs(tmp_path / "boxes", NUMBERS, 25)


@given(st.integers(3, 600), st.floats(1.1, 8))
def test_neighbour_counts_match_all_pairs(galaxy_count, largest_radius):
    positions = np.random.default_rng(0).uniform(0, 10, (galaxy_count, 3))
    positions[:3] = [[-1e-20, 0, 10], [0, 0, 0], [9.9, 0, 0]]
    radii = np.array([0.5, 1.0, largest_radius])
    distances = np.linalg.norm((positions[:, None] - positions + 5) % 10 - 5, axis=-1)
    assert np.array_equal(count_neighbours(positions, 10, radii), (distances[..., None] <= radii).sum(axis=1) - 1)


@given(st.integers(0, 100), st.permutations(range(3)), st.floats(0, 25))
def test_summaries_are_invariant_under_symmetries_of_box(seed, axes, shift):
    rng = np.random.default_rng(seed)
    positions = (rng.uniform(0, 25, (20, 1, 3)) + rng.normal(0, 0.3, (20, 5, 3))).reshape(-1, 3)
    transformed = rng.permutation(shift - positions[:, axes])
    assert np.allclose(summarise_catalog(transformed, 25, 0.0125, 19), summarise_catalog(positions, 25, 0.0125, 19))


def test_summaries_of_single_galaxy_are_finite():
    assert np.isfinite(summarise_catalog(np.ones((1, 3)), 25, 0.0125, 19)).all()
