import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tracerfield.emulator import painter
from tracerfield.emulator.base import condition
from tracerfield.emulator.hgl import Hgl, quantile_loss
from tracerfield.errors import TracerfieldError
from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.learning import activation
from tracerfield.learning.periodic import periodic_pad, periodic_upsample
from tracerfield.learning.unet import UNet
from tracerfield.parameters import CAMELS_RANGES, Parameters

PARAMETERS = np.array([Parameters()] * 2)


@pytest.fixture(scope="module")
def emulator():
    """With random weights in place of the zeros that training starts from."""
    torch.manual_seed(0)
    emulator = Hgl(4, [0.6], 1e-2, 1e-4).eval()
    for weights in emulator.parameters():
        weights.data += 0.03 * torch.randn_like(weights)
    return emulator


@pytest.fixture(scope="module")
def density():
    return np.random.default_rng(0).lognormal(size=(2, 16, 16, 16))


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=4))
def test_several_quantile_losses_are_one_at_the_mean_level(levels):
    target, prediction = torch.randn(2, 200, generator=torch.Generator().manual_seed(0))
    merged = len(levels) * quantile_loss(target, prediction, [np.mean(levels)]).item()
    assert quantile_loss(target, prediction, levels).item() == pytest.approx(merged, rel=1e-5)


def test_quantile_loss_is_least_at_the_quantile():
    guesses = torch.linspace(0, 1, 101)
    losses = [quantile_loss(torch.linspace(0, 1, 1001), guess, [0.45, 0.6, 0.75]) for guess in guesses]
    assert guesses[np.argmin(losses)] == pytest.approx(0.6)


def test_condition_spans_the_camels_ranges():
    low, high = torch.tensor(list(CAMELS_RANGES.values())).T
    scaled = condition(torch.stack([low, torch.tensor(Parameters()), high]))
    assert torch.allclose(scaled, torch.tensor([[-1.0], [0.0], [1.0]]).expand(3, 6), atol=1e-6)


def test_widths_are_those_of_table_5():
    unet = UNet(1, 1, 6, 16)
    blocks = [*unet.down, unet.bottom, *unet.up, unet.last]
    assert [block.shortcut.out_features for block in blocks] == [16, 32, 64, 128, 64, 32, 16, 1]
    assert not any(block.second.convolution.weight.any() for block in blocks)


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (periodic_pad, lambda x: functional.pad(x, (1,) * 6, mode="circular")),
        (
            periodic_upsample,
            lambda x: functional.interpolate(x.repeat(1, 1, 3, 3, 3), scale_factor=2, mode="trilinear")[
                ..., 8:16, 8:16, 8:16
            ],
        ),
    ],
)
def test_periodic_layers_and_their_gradients_match_torch(ours, plain):
    x = torch.randn(2, 3, 4, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.allclose(ours(x), plain(x), atol=1e-6)
    gradients = [torch.autograd.grad(layer(x).sin().sum(), x)[0] for layer in (ours, plain)]
    assert torch.allclose(*gradients, atol=1e-5)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_painting_commutes_with_shifts_of_8_voxels(emulator, density, axis):
    shifted = emulator.paint(np.roll(density, 8, axis), PARAMETERS)
    assert np.allclose(shifted, np.roll(emulator.paint(density, PARAMETERS), 8, axis + 1), rtol=1e-3)


def test_a_tiled_box_is_painted_as_tiles(emulator, density):
    large = emulator.paint(np.tile(density, (1, 2, 2, 2)), PARAMETERS)
    assert np.allclose(large, np.tile(emulator.paint(density, PARAMETERS), (1, 1, 2, 2, 2)), rtol=1e-3)


@pytest.mark.parametrize("column", range(6))
def test_each_parameter_reaches_the_map(emulator, density, column):
    changed = PARAMETERS * np.where(np.arange(6) == column, 1.2, 1)
    assert not np.allclose(emulator.paint(density, changed), emulator.paint(density, PARAMETERS), rtol=1e-4)


def test_a_side_that_cannot_be_pooled_is_refused(emulator):
    with pytest.raises(TracerfieldError, match="multiples of 8"):
        emulator.paint(np.ones((2, 12, 12, 12)), PARAMETERS)


@pytest.mark.parametrize("fused", [True, False], ids=["numba", "torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(
    st.integers(1, 3), st.sampled_from([(1, 1), (1, 5), (4, 12)]), st.lists(st.integers(2, 7), min_size=3, max_size=3)
)
def test_activation_is_norm_film_silu_and_padding(device, fused, dtype, batch, widths, sides):
    (groups, channels), rng = widths, torch.Generator().manual_seed(sum(sides))
    x = (2 + 3 * torch.randn(batch, channels, *sides, generator=rng)).to(device, dtype)
    gain, shift = 20 * torch.randn(2, batch, channels, generator=rng).to(device)
    norm = torch.nn.GroupNorm(groups, channels, affine=False)
    modulated = norm(x.double()) * gain[..., None, None, None] + shift[..., None, None, None]
    expected = functional.pad(functional.silu(modulated), (1,) * 6, mode="circular")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(activation, "CPU_TYPES", activation.CPU_TYPES if fused else {})
        found = activation.activate(x, norm, gain, shift, dtype)
    assert found.dtype == dtype
    assert torch.allclose(found.double(), expected, rtol=torch.finfo(dtype).eps / 2, atol=1e-4)


def test_painting_is_the_network_that_was_trained(emulator, density):
    trained = emulator(torch.tensor(density).float(), torch.tensor(PARAMETERS).float())
    assert np.allclose(emulator.paint(density, PARAMETERS), emulator.tracer_scaler.invert(trained).detach(), rtol=1e-4)


@pytest.fixture
def emulated(monkeypatch):
    """Allows the precisions that this machine can only emulate."""
    monkeypatch.setattr(painter, "is_native", lambda *_: True)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_each_precision_keeps_the_spectra_to_one_percent(emulator, device, emulated, reference, precision):
    density = reference("fastpm_n128_density")["density"][:48, :16, :16].reshape(3, 16, 16, 16)
    parameters = np.array([Parameters(omega_m=value) for value in (0.2, 0.3, 0.4)])
    brush = painter.Painter(emulator, precision, device)
    brush.require_faithful(density.__getitem__, parameters)
    points, painted = map(
        np.concatenate, zip(*brush.paint_all(density.__getitem__, parameters, range(3), 64), strict=True)
    )
    expected = emulator.paint(density, parameters)
    assert points.tolist() == [0, 1, 2]
    assert precision == "float32" or not np.array_equal(painted, expected)
    for pair in zip(painted[:, 0], expected[:, 0], strict=True):
        spectra = power_spectra(*map(overdensity, pair), box=1)
        assert spectra.pk_a[:8] == pytest.approx(spectra.pk_b[:8], rel=0.01)


def test_a_precision_that_changes_the_spectra_is_refused(emulator, density, device, emulated, monkeypatch):
    monkeypatch.setattr(painter, "SPECTRUM_TOLERANCE", 1e-7)
    with pytest.raises(TracerfieldError, match=r"float16 on the .* changes P"):
        painter.Painter(emulator, "float16", device).require_faithful(density.__getitem__, PARAMETERS)


def test_a_precision_that_the_device_lacks_is_refused(emulator):
    with pytest.raises(TracerfieldError, match="precision: float32"):
        painter.Painter(emulator, "float16", torch.device("cpu"))


def test_painting_takes_fewer_boxes_when_memory_runs_out(emulator, density, monkeypatch):
    expected, forward = emulator.paint(density, PARAMETERS), emulator.forward

    def cramped(density, parameters):
        if len(density) > 1:
            raise torch.OutOfMemoryError
        return forward(density, parameters)

    monkeypatch.setattr(emulator, "rows_at_once", None)
    monkeypatch.setattr(emulator, "forward", cramped)
    assert np.allclose(emulator.paint(density, PARAMETERS), expected, rtol=1e-4)


def test_a_box_is_painted_alike_wherever_it_lies_in_its_block(emulator):
    density = np.random.default_rng(0).lognormal(size=(37, 16, 16, 16)).astype(np.float32)
    parameters = np.array([Parameters(sigma_8=value) for value in np.linspace(0.7, 0.9, 37)])
    brush = painter.Painter(emulator, "float32", torch.device("cpu"))
    whole, tail = (
        np.concatenate(
            [maps for _, maps in brush.paint_all(density[first:].__getitem__, parameters[first:], range(37), 16)]
        )
        for first in (0, 7)
    )
    assert np.array_equal(whole[7:], tail)
