"""Quijote's table and files, the latter written here in the documented format."""

import struct
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from tracerfield.cosmology.boltzmann import HELIUM, HypercubeFamily, _solve
from tracerfield.design import draw_quijote_boxes
from tracerfield.errors import TracerfieldError
from tracerfield.fields.spectra import power_spectra
from tracerfield.gravity.engines import make_engine
from tracerfield.gravity.solver import evolve, maps
from tracerfield.parameters import QUIJOTE_RANGES, Cosmology
from tracerfield.preflight import require_sources
from tracerfield.settings.study import Study
from tracerfield.stages.velocity import boxes
from tracerfield.storage.blocks import Block
from tracerfield.suites import quijote
from tracerfield.suites.quijote_files import read_haloes, read_particles

TABLE = "#Omega_m Omega_b h n_s sigma_8\n" + "0.315 0.049 0.6711 0.9624 0.811\n" * 9
BOX = quijote.QuijoteBox("latin_hypercube_0", Cosmology(0.315, 0.811, 0.049, 0.6711, 0.9624), 0)
SNAPSHOT, CATALOGUE = (Path("copy", quijote.FOLDERS[kind][0].format(0)) for kind in ("snapshot", "catalogue"))
CONFIG = {"quijote": "copy", "boxes": {"count": 9, "side": 1000, "grid": 16, "split": [1] * 4}, "density": 2e-6}


@pytest.fixture(scope="module")
def hypercube():
    return HypercubeFamily.solve(2, 32)


@pytest.fixture
def written(tmp_path, monkeypatch, linear):
    """Box 0's particles. The first 3,000 of a random order are also its haloes, the heaviest last."""
    monkeypatch.chdir(tmp_path)
    engine = make_engine("cpu", 32, 1000.0)
    evolve(engine, 0, linear, 0.315, steps=2)
    rows = np.random.default_rng(0).permutation(np.hstack([engine.positions() % 1000, engine.velocities()]))
    for path in (SNAPSHOT, CATALOGUE):
        path.parent.mkdir(parents=True)
    Path("copy", quijote.TABLE).write_text(TABLE)
    header = {"BoxSize": 1e6, "Omega0": 0.315, "HubbleParam": 0.6711, "Redshift": 2e-16, "NumFilesPerSnapshot": 2}
    for piece, part in enumerate(np.array_split(rows, 2)):
        with h5py.File(SNAPSHOT.with_name(f"snap_004.{piece}.hdf5"), "w") as file:
            file.create_group("Header").attrs.update(header | {"NumPart_Total": [0, len(rows), 0, 0, 0, 0]})
            file.create_dataset("PartType1/Coordinates", data=1000 * part[:, :3], **hdf5plugin.Blosc())
            file["PartType1/Velocities"] = part[:, 3:]
    for piece, index in enumerate(np.split(np.arange(3000), [1000, 1000])):
        columns = (
            np.zeros(2 * len(index)),
            1300 + index,
            1000 * rows[index, :3],
            rows[index, 3:],
            np.zeros(12 * len(index)),
        )
        data = b"".join(np.asarray(column, "<f4").tobytes() for column in columns)
        CATALOGUE.with_suffix(f".{piece}").write_bytes(struct.pack("<iiiQI", len(index), 3000, 0, 0, 3) + data)
    monkeypatch.setenv(quijote.LOCATION, "copy")
    return rows, maps(engine, 16, range(3))


def test_the_family_matches_class_between_its_nodes(hypercube):
    k = np.geomspace(0.005, 2, 300)
    for _, (omega_m, sigma_8, omega_b, hubble, n_s), _ in draw_quijote_boxes(3, 0, 3):
        direct = _solve(omega_m, 2, omega_b, hubble, n_s, YHe=HELIUM)[0].normalised(sigma_8)
        assert hypercube(Cosmology(omega_m, sigma_8, omega_b, hubble, n_s))(k) == pytest.approx(direct(k), rel=0.01)


def test_boxes_from_the_real_table_have_quijotes_power(hypercube, published):
    table = quijote.read_table(published / "quijote_params" / quijote.TABLE)
    real, engine = np.load(published / "quijote_pk/quijote_lh_matter_pk_z0.npz"), make_engine("cpu", 64, 1000.0)
    assert len(table) == 2000
    for _, cosmology, seed in table[6:8]:
        evolve(engine, seed, hypercube(cosmology), cosmology.omega_m)
        found = power_spectra(maps(engine, 64).density - 1, box=1000.0)
        assert found.pk_a[:5] == pytest.approx(real["pk"][seed, :5], rel=0.02)


def test_drawn_boxes_fill_the_hypercube_and_do_not_depend_on_their_block():
    drawn = draw_quijote_boxes(1, 0, 500)
    values, (low, high) = np.array([box.cosmology for box in drawn]), np.array(list(QUIJOTE_RANGES.values())).T
    assert np.allclose((np.quantile(values, [0, 0.5, 1], axis=0) - low) / (high - low), [[0], [0.5], [1]], atol=0.07)
    assert drawn[200:203] == draw_quijote_boxes(1, 200, 203)
    assert len({box.seed for box in drawn}) == 500


def test_the_tables_columns_are_found_by_name(tmp_path):
    (path := tmp_path / "table.csv").write_text(
        "My boxes\nSigma8;H;OMEGA_M;Omega_b;ns\n\n0,811;0,6711;0,315;0,049;0,9624\n"
    )
    assert quijote.read_table(path) == [BOX]
    path.write_text(TABLE.replace("0.6711", "67.11"))
    with pytest.raises(TracerfieldError, match=r"line 2: hubble is 67\.11, outside"):
        quijote.read_table(path)


def test_a_snapshot_and_its_heaviest_haloes_read_back(written):
    assert np.allclose(np.hstack(read_particles(Path("copy"), BOX)), written[0], atol=1e-3)
    assert np.allclose(read_haloes(Path("copy"), BOX, 2500), written[0][2999:499:-1], atol=1e-3)


@pytest.mark.parametrize("galaxies", ["sampled", "haloes"])
def test_a_block_is_made_from_the_files(written, galaxies):
    study = Study({"velocity": CONFIG | {"galaxies": galaxies, "bias": [0.5, 2]}}).velocity
    boxes.make(study.make_boxes("0-1"), Path("0-1.zarr"), 1)
    block, (rows, expected) = Block(Path("0-1.zarr")), written
    assert np.allclose(block.read("density")[0], expected.density, atol=1e-4)
    assert np.allclose(block.read("velocity")[0], expected.velocity, atol=0.5)
    assert block.read("parameters")[0, 2] == pytest.approx(block.read("measured_bias")[0, 0], abs=0.4)
    assert np.isin(block.read("catalog")[0, :, 3], rows[1000:3000, 3]).all() == (galaxies == "haloes")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def change_header(**values):
    with h5py.File(SNAPSHOT, "r+") as file:
        file["Header"].attrs.update(values)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: change_header(Omega0=0.25), "Omega0 is 0.25, but the table"),
        (lambda: change_header(Redshift=0.5), "the redshift is 0.5"),
        (lambda: change_header(NumFilesPerSnapshot=1), "16384 of 32768 particles"),
        (SNAPSHOT.with_name("snap_004.1.hdf5").unlink, r"snap_004\.1\.hdf5 is missing"),
        (lambda: cut_short(SNAPSHOT), "truncated"),
        (lambda: cut_short(CATALOGUE), r"group_tab_004\.0 is missing, truncated"),
        (CATALOGUE.with_suffix(".2").unlink, r"group_tab_004\.2 is missing"),
        (lambda: None, r"3000 haloes\. Lower velocity\.density"),
    ],
)
def test_a_bad_file_is_named(written, damage, cause):
    damage()
    with pytest.raises(TracerfieldError, match=f"Box latin_hypercube_0: .*{cause}"):
        read_particles(Path("copy"), BOX)
        read_haloes(Path("copy"), BOX, 3001)


def test_missing_boxes_are_listed_before_any_job(written):
    with pytest.raises(TracerfieldError, match=r"8 boxes lack .*: 1, 2, 3"):
        require_sources(Study({"velocity": CONFIG}))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quijote": "copy"}, "Quijote's boxes are 1000 Mpc/h"),
        ({"table": f"copy/{quijote.TABLE}"}, "the table has 9"),
        ({"quijote": "elsewhere"}, "is not under elsewhere"),
        ({"galaxies": "haloes"}, "Set `quijote: DIR`"),
        ({"boxes": {"count": 10}}, "each part of the split"),
        ({"density": 1e-9}, "0 galaxies"),
        ({"flow": {"widht": 8}}, "Did you mean 'width'"),
    ],
)
def test_bad_settings_are_refused(written, settings, cause):
    with pytest.raises(TracerfieldError, match=cause):
        Study({"velocity": settings})
