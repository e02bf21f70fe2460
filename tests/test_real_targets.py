"""Targets from CAMELS' files and from a user's cubes. The files are made here, from our own runs of their seeds."""

import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
import zarr
from camels_copy import LAYOUTS, contents, mirror, write_box

from tracerfield.errors import TracerfieldError
from tracerfield.gravity.cpu import CpuEngine
from tracerfield.gravity.solver import evolve
from tracerfield.new_study import create
from tracerfield.parameters import CRITICAL_DENSITY, Parameters
from tracerfield.preflight import require_sources
from tracerfield.settings.sources import LOCATION
from tracerfield.settings.study import Study
from tracerfield.stages import targets
from tracerfield.stages.boxes import simulate
from tracerfield.storage.blocks import Block
from tracerfield.storage.tensors import write_tensors
from tracerfield.suites import camels_files
from tracerfield.suites.camels_table import Box, read_table

LH = [
    Box("LH_0", Parameters(0.19, 0.91, 0.6, 1.6, 0.5, 0.5), 0),
    Box("LH_2", Parameters(0.41, 0.69, 1.6, 0.6, 2.0, 2.0), 2),
    Box("LH_3", Parameters(), 3),
]
CV = [Box(f"CV_{index}", Parameters(), seed) for index, seed in enumerate([1, 3, 4, 5])]
SETTINGS = {
    "spectra": {"k_max": 15, "nodes": 4},
    "target_boxes": {"count": 3, "grid": 16, "large": 0, "transfer": 0},
    "emulator": {"split": [1, 1, 1]},
    "inference": {"pk": {"k_bins": 4}},
}
VOXEL = 25 / 16
TABLES = "Parameters/IllustrisTNG/CosmoAstroSeed_IllustrisTNG_"


def write_table(path, boxes):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [" ".join(map(str, [name, *point, seed])) for name, point, seed in boxes]
    path.write_text("\n".join(["#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed", *rows]))


@pytest.fixture(scope="module")
def made(family):
    """The gas and the subhaloes of a box."""

    def of(box, side=25, redshift=0):
        engine = CpuEngine(24, side)
        evolve(engine, box.seed, family(*box.parameters[:2]), box.parameters.omega_m, redshift=redshift)
        return contents(engine.positions(), np.random.default_rng(box.seed))

    return of


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An archive with the table and no boxes, beside the folder that the test runs in."""
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    write_table(tmp_path / f"my camels/{TABLES}L25n256_LH.txt", LH)
    return tmp_path / "my camels"


@pytest.fixture
def run(family, monkeypatch):
    """Makes the targets of one box, and returns its arrays."""

    def job(index=1, name="targets", **config):
        study = Study(SETTINGS | config)
        monkeypatch.setenv(LOCATION, study.settings.camels or "")
        write_tensors(study.boxes[name].spectra, asdict(family))
        block, wanted = f"{index:06d}-{index + 1:06d}", study.targets[name]
        (boxes,) = study.dark_matter(wanted.folder.name, block)
        simulate(study.simulate(boxes.parent.name, boxes.stem), boxes, 1)
        targets.make(wanted, wanted.folder / f"{block}.zarr", 1)
        stored = Block(wanted.folder / f"{block}.zarr")
        return {name: stored.read(name, 0) for name in zarr.open_group(stored.path, mode="r").array_keys()}

    return job


def by_histogram(position, weight=None, side=25):
    """Each point in the voxel around its nearest mesh point, from positions in kpc/h."""
    return np.histogramdd((position / 1000 + VOXEL / 2) % side, round(side / VOXEL), [(0, side)] * 3, weights=weight)[0]


def require_the_papers_maps(found, gas, catalogue, side=25):
    stars, massive = catalogue["SubhaloMassType"][:, 4], catalogue["SubhaloMass"] > 0.1
    position = catalogue["SubhaloPos"].astype(float)
    assert np.array_equal(found["galaxy_counts"], by_histogram(position[massive & (stars > 0.02)], side=side))
    # The floor adds at most 1e-4 to a voxel.
    added = found["galaxies_3d"].sum(dtype=float) - np.sum(massive & (stars > 0))
    assert 0 <= added <= 1e-4 * found["galaxies_3d"].size
    hi = 0.76e10 * gas["Masses"].astype(float) * np.where(gas["StarFormationRate"], 1, gas["NeutralHydrogenAbundance"])
    omega_hi = by_histogram(gas["Coordinates"], hi, side) / VOXEL**3 / CRITICAL_DENSITY
    assert np.allclose(found["hi_voxels"], 126.84 * omega_hi, rtol=1e-4)
    assert found["hi_3d"].mean() == pytest.approx(126.84 * omega_hi.mean(), rel=1e-4)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("below", ["", "Sims/IllustrisTNG"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_papers_maps_and_is_only_read(root, made, run, layout, below, monkeypatch):
    monkeypatch.setattr(camels_files, "ROWS_AT_ONCE", 1000)
    write_box(root, layout, LH[1], *made(LH[1]))
    before = listing(root)
    found = run(camels=root / below, camels_table=root / f"{TABLES}L25n256_LH.txt")
    require_the_papers_maps(found, *made(LH[1]))
    assert listing(root) == before


@pytest.mark.parametrize("layout", ["oldest", "current"])
def test_another_redshift_takes_its_own_snapshot_and_temperature(root, made, run, layout):
    gas, catalogue = made(LH[1], redshift=1.05)
    write_box(root, layout, LH[1], *made(LH[1]))
    write_box(root, layout, LH[1], gas, catalogue, numbers=("060", "018"), Redshift=1.0459, Time=0.4888)
    found = run(camels=root, redshift=1.05)
    warmer = 2.05**2 / np.sqrt(0.41 * 2.05**3 + 0.59)
    require_the_papers_maps(found | {name: found[name] / warmer for name in ("hi_3d", "hi_voxels")}, gas, catalogue)


def test_a_redshift_that_camels_lacks_or_a_number_that_misleads_is_refused(root, made, run):
    with pytest.raises(TracerfieldError, match=r"no z = 0.5. The nearest are at 0.47 and 0.54"):
        run(camels=root, redshift=0.5)
    write_box(root, "oldest", LH[1], *made(LH[1]), numbers=("060", "018"), Redshift=5.0)
    with pytest.raises(TracerfieldError, match=r"the redshift is 5, not 1.05"):
        run(camels=root, redshift=1.05)


@pytest.mark.parametrize("layout", ["oldest", "current", "split"])
def test_a_mirror_gives_the_same_and_leaves_no_download(root, made, run, layout):
    write_box(root, layout, LH[1], *made(LH[1]))
    with mirror(root) as server:
        require_the_papers_maps(run(camels=server.url), *made(LH[1]))
        fetched = [path for method, path in server.requests if method == "GET"]
        assert len(fetched) == len(set(fetched))
        server.requests.clear()
        Study(SETTINGS | {"camels": server.url})
        assert server.requests == []
    assert not list(Path().rglob(".download*"))


def test_a_download_that_is_cut_short_is_an_error_and_is_removed(root, made, run):
    write_box(root, "current", LH[1], *made(LH[1]))
    with mirror(root) as server, pytest.raises(TracerfieldError, match=r"LH_2.*could not be fetched whole"):
        server.cut = 5000
        run(camels=server.url)
    assert not list(Path().rglob(".download*"))


def test_the_cv_set_of_50_mpc_tests_the_emulator_and_the_posteriors(root, made, run):
    write_table(root / f"{TABLES}L50n512_CV.txt", CV)
    write_box(root, "split", CV[0], *made(CV[0], 50), side=50)
    config = {"camels": root, "target_boxes": SETTINGS["target_boxes"] | {"large": 2}, "inference_boxes": {"side": 50}}
    found = run(0, "large", **config | {"spectra": {"k_max": 60}})
    require_the_papers_maps(found, *made(CV[0], 50), side=50)
    assert Study(SETTINGS | config).held_out("3d-g-fixed")["large"].rows == (0, 1)


def test_cv_boxes_whose_phases_were_learnt_are_left_out_of_the_transfer_test(root, made):
    write_table(root / f"{TABLES}L25n256_CV.txt", CV)
    write_box(root, "current", CV[0], *made(CV[0]))
    study = Study(SETTINGS | {"camels": root, "target_boxes": SETTINGS["target_boxes"] | {"transfer": 4}})
    # LH_0 trains, and has the phases of seed 1. LH_3 is the test box.
    assert {name: each.rows for name, each in study.held_out("3d-g-free").items()} == {"transfer": (1, 2, 3)}
    assert (study.count("large"), study.folder.name) == (0, "demo-camels")


@pytest.mark.parametrize(("name", "side"), [("large", 50), ("transfer", 25)])
def test_requested_cv_set_that_is_absent_is_an_error(root, name, side):
    config = SETTINGS | {"target_boxes": SETTINGS["target_boxes"] | {name: 2}}
    with pytest.raises(TracerfieldError, match=rf"target_boxes.{name}: the CV set of {side} Mpc/h"):
        Study(config | {"camels": root})
    with mirror(root) as server, pytest.raises(TracerfieldError, match=f"set target_boxes.{name} to 0"):
        Study(config | {"camels": server.url})


def test_galaxies_alone_need_no_snapshot_and_keep_their_positions(root, made, run):
    for box in LH:
        write_box(root, "current", box, *made(box))[0].unlink()
    require_sources(Study(SETTINGS | {"camels": root, "tracers": "galaxies"}))
    arrays = run(camels=root, tracers="galaxies")
    assert set(arrays) == {"galaxies_3d", "galaxy_counts", "galaxy_positions"}
    assert np.array_equal(by_histogram(1000 * arrays["galaxy_positions"]), arrays["galaxy_counts"])


def test_hi_alone_needs_no_catalog(root, made, run):
    write_box(root, "current", LH[1], *made(LH[1]))[1].unlink()
    assert set(run(camels=root, tracers="hi")) == {"hi_3d", "hi_voxels"}


def cut(path):
    path.write_bytes(path.read_bytes()[:-1000])


def scribble(path):
    with h5py.File(path) as file:
        start = file["PartType0/Masses"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(40))


def set_value(field, value):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            file[f"PartType0/{field}"][5] = value

    return spoil


def write_parameters(text):
    def spoil(path):
        (path.parent / "ICs").mkdir()
        (path.parent / "ICs/2LPT.param").write_text(f"Nmesh  512\n\nOmega  0.4100  % matter\n{text}  \n")

    return spoil


@pytest.mark.parametrize(
    ("layout", "changes", "spoil", "message"),
    [
        ("oldest", {"Redshift": 2.9}, None, "the redshift is 2.9, not 0"),
        ("current", {"Omega0": 0.3}, None, "Omega0 is 0.3, but the table and settings have 0.41"),
        ("current", {"BoxSize": 50000.0}, None, "BoxSize is 50000, but .* 25000"),
        ("current", {}, cut, "snapshot_090.hdf5 is truncated"),
        ("oldest", {}, scribble, "truncated or damaged"),
        ("split", {}, lambda path: path.with_name("snap_090.7.hdf5").unlink(), "NumFilesPerSnapshot is 12, but .* 7"),
        ("current", {}, set_value("Masses", np.nan), "Masses has a value that is not finite"),
        ("current", {}, set_value("NeutralHydrogenAbundance", 70), "outside 0 to 1"),
        ("current", {}, write_parameters("Sigma8 0.8000\nSeed 2"), "Sigma8 is 0.8, but .* 0.69"),
        ("current", {}, write_parameters("Sigma8 0.6900\nSeed 67"), "Seed is 67, but the table has 2"),
    ],
)
def test_a_bad_file_names_its_box_and_cause(root, made, run, layout, changes, spoil, message):
    snapshot, _ = write_box(root, layout, LH[1], *made(LH[1]), **changes)
    if spoil:
        spoil(snapshot)
    with pytest.raises(TracerfieldError, match=f"Box LH_2: .*{message}"):
        run(camels=root)
    assert not list(Path().glob("results/store/targets/*/*"))


def test_a_box_of_other_phases_is_refused(root, made, run):
    write_box(root, "current", LH[1], *made(LH[1]._replace(seed=9)))
    with pytest.raises(TracerfieldError, match=r"Box LH_2: .*phases differ"):
        run(camels=root)


def test_missing_and_unfit_boxes_are_listed_beforehand(root, made):
    write_box(root, "current", LH[1], *made(LH[1]), Redshift=1.0)
    with pytest.raises(TracerfieldError, match=r"(?s)no snapshot .*: LH_0, LH_3\..*Box LH_2: .*redshift is 1,"):
        require_sources(Study(SETTINGS | {"camels": root}))
    with mirror(root) as server, pytest.raises(TracerfieldError, match=r"no catalogue .*: LH_0, LH_3\."):
        require_sources(Study(SETTINGS | {"camels": server.url}))


def test_the_real_cutout_is_refused_with_its_missing_fields(root, published):
    (root / "LH_3").mkdir()
    for name, place in (("camels_snap", "snapshot_090"), ("camels_subhalo", "groups_090")):
        (root / f"LH_3/{place}.hdf5").symlink_to(published / f"camels_cv0_cutout/{name}.hdf5")
    with pytest.raises(TracerfieldError) as error:
        require_sources(Study(SETTINGS | {"camels": root}))
    for part in ("Header/BoxSize", "NeutralHydrogenAbundance", "SubhaloMass,", "SubhaloMassType", "redshift is 0.1"):
        assert part in str(error.value)


def test_the_tables_in_physical_units_are_read(published):
    boxes = read_table(published / "camels_params/CosmoAstroSeed_IllustrisTNG_L50n512_CV.txt")
    assert ({box.parameters for box in boxes}, len(boxes), boxes[17].seed) == ({Parameters()}, 27, 18181818)
    with pytest.raises(TracerfieldError, match="beyond the six parameters"):
        read_table(published / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_1P.txt")


def test_snakemake_makes_each_box_of_a_mirror_in_a_job_of_its_own(root, made, family):
    create(Path())
    for box in LH:
        write_box(root, "current", box, *made(box))
    with mirror(root) as server:
        Path("config.yaml").write_text(yaml.safe_dump(SETTINGS | {"camels": server.url}))
        study = Study(SETTINGS | {"camels": server.url})
        write_tensors(study.boxes["targets"].spectra, asdict(family))
        command = [sys.executable, "-m", "snakemake", *study.pair_files("targets"), "--cores", "2"]
        subprocess.run(command, check=True, env={k: v for k, v in os.environ.items() if k != LOCATION})
    assert [Block(path).facts["names"] for path in study.pair_files("targets")[1:]] == [[box.name] for box in LH]
    # Neither a new place for the files nor their loss undoes what was made from them.
    shutil.rmtree(root / "Sims")
    assert "Nothing to be done" in subprocess.check_output([*command, "-n", "--config", f"camels={root}"], text=True)


@pytest.fixture
def cubes(root, made):
    """The config of a study of ready-made cubes, and those cubes, by the number in each box's name."""
    gas, catalogue = made(LH[1])
    arrays = np.zeros((2, 4, 16, 16, 16), "f4")
    arrays[:, 2] = by_histogram(catalogue["SubhaloPos"]), 0.03 * by_histogram(gas["Coordinates"])
    np.save("g.npy", arrays[0].astype(int))
    zarr.save_array("hi.zarr", arrays[1])
    config = {"target_cubes": {"galaxies": "g.npy", "hi": "hi.zarr"}, "camels_table": root / f"{TABLES}L25n256_LH.txt"}
    return config, arrays


def test_ready_made_cubes_become_targets(cubes, run):
    config, arrays = cubes
    found = run(**config)
    assert np.array_equal([found["galaxy_counts"], found["hi_voxels"]], arrays[:, 2])
    before = Study(SETTINGS | config)
    np.save("g.npy", arrays[0])
    assert Study(SETTINGS | config).targets["targets"].folder != before.targets["targets"].folder
    assert before.folder.name == "demo-cubes"


def test_multifield_grids_replace_the_snapshots(root, made, run):
    gas, catalogue = made(LH[1])
    write_box(root, "current", LH[1], gas, catalogue)[0].unlink()
    density = np.zeros((3, 64, 64, 64), "f4")
    density[2] = np.histogramdd(gas["Coordinates"], 64, [(0, 25000)] * 3)[0] * 2e8 / (25 / 64) ** 3
    np.save(name := "Grids_HI_IllustrisTNG_LH_64_z=0.0.npy", density)
    found = run(camels=root, target_cubes={"hi": name})
    expected = 126.84 * by_histogram(gas["Coordinates"]) * 2e8 / VOXEL**3 / CRITICAL_DENSITY
    assert np.allclose(found["hi_voxels"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.npy", lambda hi: hi / 1000, "Omega_HI = .*in mK"),
        ("a.npy", lambda hi: hi - hi.mean(), "row 2: a value is negative"),
        ("a.npy", lambda hi: hi[2], r"shape \(boxes, n, n, n\)"),
        ("a.npy", lambda hi: hi[:, ::2, ::2, ::2], "8 voxels a side"),
        ("a.npy", lambda hi: hi[:3], "3 rows, and so lacks LH_3"),
        ("a.npy", lambda hi: hi.transpose(0, 3, 2, 1), "axis order"),
        ("Grids_HI_IllustrisTNG_LH_16_z=0.5.npy", lambda hi: hi, "at z = 0"),
    ],
)
def test_bad_cubes_name_their_cause(cubes, run, name, change, message):
    config, arrays = cubes
    np.save(name, change(arrays[1]))
    config["target_cubes"]["hi"] = name
    with pytest.raises(TracerfieldError, match=message):
        require_sources(Study(SETTINGS | config))
        run(**config)
