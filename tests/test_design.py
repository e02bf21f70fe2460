import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracerfield.design import draw_boxes
from tracerfield.parameters import CAMELS_RANGES, MAX_SEED, effective_seed
from tracerfield.settings.study import Study
from tracerfield.splits import split

FULL = Study({"size": "full", "recipe": "paper", "targets": "stand-in"})


@given(st.sampled_from(list(FULL.boxes)), st.integers(0, 40), st.integers(1, 20))
def test_a_box_does_not_depend_on_its_block(name, start, count):
    design = FULL.boxes[name].design
    assert draw_boxes(design, start, start + count) == draw_boxes(design, 0, 64)[start : start + count]


def test_seeds_are_unique_and_away_from_camels():
    seeds = [box.seed for job in FULL.boxes.values() for box in draw_boxes(job.design, 0, 2000)]
    assert len(set(seeds)) == len(seeds)
    assert min(seeds) > 2 * 10**7 and max(seeds) <= MAX_SEED


@pytest.mark.parametrize("count", [32, 256])
def test_targets_form_a_latin_hypercube(count):
    values = np.array([box.parameters for box in draw_boxes(FULL.boxes["targets"].design, 0, count)])
    for column, (low, high) in enumerate(CAMELS_RANGES.values()):
        edges = (np.linspace if column < 2 else np.geomspace)(low, high, count + 1)
        assert (np.histogram(values[:, column], edges)[0] == 1).all()


def test_ten_boxes_share_each_point_and_points_fill_the_prior():
    values = np.array([box.parameters for box in draw_boxes(FULL.boxes["training"].design, 0, 5000)])
    assert len(np.unique(values[:10], axis=0)) == 1
    assert np.quantile(values[:, :2], [0, 0.5, 1], axis=0) == pytest.approx(
        np.array([[0.2, 0.7], [0.3, 0.8], [0.4, 0.9]]), abs=0.015
    )


def test_free_astrophysics_is_independent_of_the_cosmology():
    cosmology = np.array([box.parameters for box in draw_boxes(FULL.boxes["prior"].design, 0, 5000)])[::10, :2]
    design = FULL.painted["prior", "free"].astrophysics
    astrophysics = np.array([box.parameters for box in draw_boxes(design, 0, 5000)])[::10, 2:]
    assert np.abs(np.corrcoef(cosmology.T, astrophysics.T) - np.eye(6)).max() < 0.15


def test_fiducial_boxes_are_at_planck():
    assert {box.parameters[:2] for box in draw_boxes(FULL.boxes["fiducial"].design, 0, 30)} == {(0.315, 0.811)}


def test_emulator_split_has_the_papers_sizes():
    assert list(map(len, split(range(750), FULL.settings.emulator.split))) == [381, 127, 242]


def test_seeds_0_and_1_stay_together():
    assert any({0, 1} <= set(part) for part in split(map(effective_seed, range(9)), (1, 1, 1)))


@given(st.lists(st.integers(0, 30)), st.integers(0, 30), st.lists(st.floats(0.1, 9), min_size=2, max_size=3))
def test_growing_a_set_moves_no_row_and_divides_no_group(groups, fewer, shares):
    parts = split(groups, shares)
    assert split(groups[:fewer], shares) == [[row for row in part if row < fewer] for part in parts]
    assert sum(len({groups[row] for row in part}) for part in parts) == len(set(groups))
