import resource
import shutil
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.errors import TracerfieldError
from tracerfield.storage.blocks import BoxSet, write_block
from tracerfield.storage.layout import Span, blocks_in, plan
from tracerfield.storage.tensors import read_tensors, write_tensors

CUBES = np.random.default_rng(0).normal(size=(30, 6, 6, 6)).astype("f4")
CUBES[3] = 0
UNITS = {"cube": "mK", "pair": "1"}


def write(folder, start, stop, **facts):
    rows = ({"cube": CUBES[row], "pair": np.array([row, -row], float)} for row in range(start, stop))
    write_block(folder / Span(start, stop).name(), stop - start, rows, UNITS, seeds=list(range(start, stop)), **facts)


@pytest.fixture
def folder(tmp_path):
    for span in ((0, 13), (13, 14), (14, 30)):
        write(tmp_path, *span)
    return tmp_path


def test_rows_come_back_in_the_order_asked(folder):
    rows = [29, 3, 13, 0, 14, 3, 12]
    boxes = BoxSet(folder, 30)
    assert np.array_equal(boxes.read("cube", rows), CUBES[rows])
    assert boxes.read("pair", rows)[:, 0].tolist() == rows


def test_blocks_are_one_dask_array_even_if_they_overlap(folder):
    write(folder, 10, 20)
    boxes = BoxSet(folder, 25)
    assert np.array_equal(boxes.lazy("cube").compute(), CUBES[:25])
    assert boxes.listed("seeds") == list(range(25))


def test_a_missing_block_is_an_error(folder):
    shutil.rmtree(folder / Span(13, 14).name())
    with pytest.raises(TracerfieldError, match="lacks boxes 13"):
        BoxSet(folder, 30)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes()[:40] + b"oops" + path.read_bytes()[44:]),
        lambda path: path.write_bytes(b""),
    ],
)
@pytest.mark.parametrize("name", ["cube", "pair"])
def test_a_damaged_chunk_is_an_error(folder, name, damage):
    damage(next((folder / Span(0, 13).name() / name).glob("c.0*")))
    with pytest.raises(TracerfieldError, match=r"000000-000013.zarr is damaged"):
        BoxSet(folder, 30).lazy(name).mean().compute()


def test_blocks_of_different_emulators_are_not_mixed(folder):
    write(folder, 13, 14, made_by="other")
    with pytest.raises(TracerfieldError, match="different emulators"):
        BoxSet(folder, 30)


def test_a_failed_job_leaves_no_block(tmp_path):
    with pytest.raises(TracerfieldError, match="not finite"):
        write_block(tmp_path / "0-12.zarr", 12, [{"cube": CUBES[0]}] * 11 + [{"cube": CUBES[0] * np.nan}], UNITS)
    assert not list(tmp_path.iterdir())


def test_a_block_with_cubes_is_preferred(tmp_path):
    for cubes in (True, False):
        (tmp_path / Span(0, 5).name(cubes)).mkdir()
    assert blocks_in(tmp_path) == {Span(0, 5): tmp_path / Span(0, 5).name()}


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 20)), min_size=1, max_size=5), st.randoms())
def test_plans_cover_the_set_and_never_repeat_work(studies, random):
    done = set()
    for count, per_job in studies:
        blocks = plan(count, per_job, done)
        assert [box for block in blocks for box in range(*block)][:count] == list(range(count))
        finished = set(random.sample(blocks, random.randint(0, len(blocks))))
        assert plan(count, per_job, done | finished) == blocks
        done |= finished
        boxes = [box for block in done for box in range(*block)]
        assert len(boxes) == len(set(boxes))


def test_tensor_files_keep_arrays_and_facts(tmp_path):
    write_tensors(tmp_path / "m.safetensors", {"a": CUBES.T, "b": np.float32(2)}, width=3)
    arrays, facts = read_tensors(tmp_path / "m.safetensors")
    assert np.array_equal(arrays["a"], CUBES.T)
    assert (arrays["b"].shape, facts["width"], facts["format_version"]) == ((), 3, 1)


def test_a_later_format_is_refused(tmp_path):
    write_tensors(tmp_path / "m.safetensors", {}, format_version=2)
    with pytest.raises(TracerfieldError, match="format version 2"):
        read_tensors(tmp_path / "m.safetensors")


def test_the_next_shard_is_made_while_one_is_written(tmp_path):
    """The writer waits for a row of the next shard, which could never come if the two took turns."""
    next_shard_begun = threading.Event()

    class Units(dict):
        def __missing__(self, name):
            assert next_shard_begun.wait(30)
            return "mK"

    def rows():
        for row in range(15):
            if row == 10:
                next_shard_begun.set()
            yield {"cube": CUBES[row]}

    write_block(tmp_path / Span(0, 15).name(), 15, rows(), Units())
    assert np.array_equal(BoxSet(tmp_path, 15).read("cube", range(15)), CUBES[:15])


@pytest.mark.parametrize("kind", ["block", "model"])
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, kind):
    cube, before = np.random.default_rng(0).random((20, 20, 20)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            if kind == "block":
                write_block(tmp_path / "0-1.zarr", 1, [{"cube": cube}], UNITS)
            else:
                write_tensors(tmp_path / "m.safetensors", {"cube": cube})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_a_job_writes_only_inside_its_own_block(folder):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    write(folder, 13, 14)
    changed = [path for path in folder.rglob("*") if before.get(path) != path.stat().st_mtime_ns]
    assert {path.relative_to(folder).parts[0] for path in changed} == {Span(13, 14).name()}
