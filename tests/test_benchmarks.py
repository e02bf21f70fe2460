"""The baselines do the work that they are compared with. Nothing is timed here."""

from collections import defaultdict

import numpy as np
import pytest
import torch

from benchmarks import catalogs, plain, projection, survey, velocity
from tracerfield import api
from tracerfield.learning.encoder import MeanPoolEncoder
from tracerfield.learning.neighbours import count_neighbours
from tracerfield.learning.unet import UNet


@torch.no_grad()
def test_the_plain_unet_is_ours():
    torch.manual_seed(0)
    unet, inputs = UNet(1, 1, 6, 4), (torch.randn(2, 1, 16, 16, 16), torch.randn(2, 6))
    for weights in unet.parameters():
        weights += 0.03 * torch.randn_like(weights)
    assert torch.allclose(plain.PlainUNet(unet)(*inputs), unet(*inputs), atol=1e-4)


def test_the_plain_encoder_is_ours():
    ours, theirs, maps = MeanPoolEncoder(3, 2, [32, 64]), plain.PlainEncoder(3), torch.rand(2, 2, 8, 8, 8) + 0.1
    theirs.load_state_dict(ours.state_dict())
    assert torch.allclose(theirs(maps), ours((maps.log10() - 0.1) / 0.9), atol=1e-5)


def test_the_untrained_models_load_as_exported_ones_do(tmp_path):
    survey.export_untrained(32, tmp_path / "maps")
    velocity.export_untrained(32, tmp_path / "velocity")
    assert api.load_model(tmp_path / "maps").form.side == 32 * survey.VOXEL
    assert api.load_model(tmp_path / "velocity").side == 32 * velocity.VOXEL


def test_scipy_baseline_counts_same_neighbours():
    positions = catalogs.draw_clustered_positions(25)
    expected = count_neighbours(positions, 25, catalogs.RADII)
    assert np.array_equal(catalogs.count_neighbours_with_scipy(positions, 25), expected)


def test_the_projection_counts_the_papers_study():
    hours = {stage: value for stage, _, value in projection.hours(defaultdict(lambda: np.float64(3600)), "cpu")}
    assert hours["Boxes"] == pytest.approx(84_000)
    assert hours["Painting"] == pytest.approx(2 * 2 * 84_000)
    assert hours["Posteriors, 3d"] == pytest.approx(6 * 100 * 30_000)
