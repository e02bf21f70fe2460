import tracemalloc
from copy import deepcopy

import dask.array as da
import numpy as np
import pytest
import torch
from torch.nn import functional

from tracerfield.emulator.hgl import Hgl
from tracerfield.errors import TracerfieldError, gpu_memory_explained
from tracerfield.learning import loop
from tracerfield.learning.adam import Adam
from tracerfield.learning.batches import CachedReader, Stream
from tracerfield.learning.encoder import MeanPoolEncoder, use_mixed_precision
from tracerfield.learning.network import Trainable
from tracerfield.learning.scaling import LogScaler
from tracerfield.settings.sections import Training
from tracerfield.storage.tensors import CheckpointFile

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X @ [1.0, -2.0, 0.5] + np.random.default_rng(1).normal(0, 0.3, 60)


class Line(Trainable):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 1)

    def loss(self, x, y):
        return ((self.linear(x)[:, 0] - y) ** 2).mean()


def read(rows):
    return X[rows], Y[rows]


def train(reader=read, model=None, checkpoint=None, criteria=None, **changes):
    settings = {
        "learning_rate": 0.1,
        "batch_size": 8,
        "patience": 5,
        "max_epochs": 200,
        "gradient_clip": 5,
        "anneal": False,
    }
    streams = Stream(range(40), reader), Stream(range(40, 60), reader)
    schedule = Training(**settings | changes)
    return loop.fit(model or Line(), *streams, schedule, 0, checkpoint=checkpoint, criteria=criteria)


def test_training_stops_early_and_keeps_the_best_weights():
    result = train()
    assert len(result.history) == result.best_epoch("loss") + 1 + 5 < 200
    model = Line()
    model.load_weights(result.best("loss"))
    best = min(scores["loss"] for scores in result.history)
    assert loop.validation_loss(model, Stream(range(40, 60), read), 7) == pytest.approx(best)
    assert result.best("loss")["linear.weight"][0] == pytest.approx([1, -2, 0.5], abs=0.2)


def test_no_settling_epoch_is_chosen_over_a_later_one():
    best = train().best_epoch()
    assert train(settling_epochs=best + 3).best_epoch() >= best + 3


def test_a_second_criterion_chooses_among_the_epochs_with_a_good_loss():
    model = Line()
    result = train(model=model, criteria={"small": lambda: model.linear.weight.norm().item()}, learning_rate=0.02)
    scored = [scores for scores in result.history if "small" in scores]
    good = [scores["small"] for scores in scored if scores["loss"] <= 1.1 * scored[-1]["loss"]]
    assert scored[0]["small"] < min(good) < scored[-1]["small"]
    assert np.linalg.norm(result.best("small")["linear.weight"]) == pytest.approx(min(good))


@pytest.mark.parametrize("reads_before_kill", [20, 61])
def test_a_resumed_training_ends_as_an_undisturbed_one(tmp_path, monkeypatch, reads_before_kill):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    checkpoint, calls = CheckpointFile(tmp_path / "resume.safetensors", "a"), []

    def counting(rows):
        calls.append(rows)
        if len(calls) == reads_before_kill:
            raise KeyboardInterrupt
        return read(rows)

    with pytest.raises(KeyboardInterrupt):
        train(counting, checkpoint=checkpoint)
    resumed, whole = train(counting, checkpoint=checkpoint), train()
    assert resumed.history == whole.history
    assert np.array_equal(resumed.best("loss")["linear.weight"], whole.best("loss")["linear.weight"])
    assert len(calls) <= 8 * (len(whole.history) + 1)


def test_a_resumed_emulator_ends_as_an_undisturbed_one(tmp_path, monkeypatch):
    """Its weights are not stored in C order."""
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    cubes = np.random.default_rng(0).lognormal(size=(4, 16, 16, 16))
    stream = Stream(range(4), lambda rows: (cubes[rows], np.ones((len(rows), 6)), cubes[rows] ** 2))

    def history(checkpoint, criteria=None):
        torch.manual_seed(0)
        schedule = Training(learning_rate=0.01, batch_size=2, patience=9, max_epochs=5, gradient_clip=5, anneal=True)
        model = Hgl(4, [0.6], 0.01, 1e-4)
        return loop.fit(model, stream, stream, schedule, 0, checkpoint=checkpoint, criteria=criteria).history

    checkpoint, scores = CheckpointFile(tmp_path / "resume.safetensors", "a"), iter([1.0, 1.0])
    with pytest.raises(StopIteration):
        history(checkpoint, {"kill": lambda: next(scores)})
    assert history(checkpoint)[2:] == history(None)[2:]


def test_annealing_warms_up_and_ends_near_zero():
    schedule = Training(learning_rate=2, batch_size=1, patience=1, max_epochs=1, gradient_clip=1, anneal=True)
    rates = [loop.learning_rate(schedule, step, 1000) for step in (0, 20, 500, 999)]
    assert rates == pytest.approx([2 / 15, 2, 1, 0], abs=0.005)


def test_a_checkpoint_of_other_settings_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    train(checkpoint=CheckpointFile(tmp_path / "resume.safetensors", "a"), learning_rate=0.01, max_epochs=3)
    assert train(checkpoint=CheckpointFile(tmp_path / "resume.safetensors", "b")).history == train().history


def test_divergence_is_an_error():
    with pytest.raises(TracerfieldError, match="learning_rate"):
        train(learning_rate=1e30)


def test_cache_stays_within_its_budget():
    asked = []
    cached = CachedReader(lambda rows: (asked.extend(rows), read(rows))[1], budget=10 * 32)
    cached(np.arange(60))
    asked.clear()
    rows = np.random.default_rng(0).permutation(60)
    assert all(map(np.array_equal, cached(rows), read(rows), strict=True))
    assert sorted(asked) == list(range(10, 60))


@pytest.mark.parametrize(("shape", "axes"), [((), None), ((2, 1, 1), (0, 2, 3)), ((2, 5, 5), 0)])
def test_scaler_standardises_the_logarithm(shape, axes):
    rows = np.random.default_rng(0).lognormal(size=(30, 2, 5, 5)).astype("f4") * np.float32([[[1]], [[1e3]]])
    scaler = LogScaler(shape)
    scaler.fit(da.from_array(rows, chunks=7))
    scaled = scaler(torch.tensor(rows))
    assert np.allclose(scaled.numpy().mean(axes), 0, atol=1e-5)
    assert np.allclose(scaled.numpy().std(axes), 1, atol=1e-5)
    assert np.allclose(scaler.invert(scaled), rows, rtol=1e-4)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_encoder_is_that_of_table_2(dimensions):
    encoder = MeanPoolEncoder(dimensions, 2, [32, 64])
    assert encoder(torch.zeros(3, 2, *(8,) * dimensions)).shape == (3, 64)
    assert [layer.num_groups for layer in encoder.modules() if isinstance(layer, torch.nn.GroupNorm)] == [
        4,
        8,
    ]


@pytest.mark.parametrize("shape", [(2, 2, 12, 12, 12), (1, 1, 10, 14, 6), (3, 2, 9, 9)])
def test_encoder_and_its_gradients_match_plain_torch(device, shape, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    encoder = MeanPoolEncoder(len(shape) - 2, shape[1], [16, 24, 8]).to(device)
    plain = maps = torch.randn(shape, device=device)
    convolve = functional.conv3d if len(shape) == 5 else functional.conv2d
    for layer, norm in zip(encoder.layers[::3], encoder.layers[1::3], strict=True):
        plain = norm(convolve(plain, layer.weight.contiguous(), layer.bias, 2, 1)).relu()
    latents = encoder(maps), plain.flatten(2).mean(2)
    assert torch.allclose(*latents, atol=1e-5)
    ours, expected = (torch.autograd.grad(latent.sin().sum(), encoder.parameters()) for latent in latents)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


def test_mixed_precision_follows_the_gradient_and_leaves_inference_in_float32(device):
    torch.manual_seed(0)
    exact, maps = MeanPoolEncoder(3, 2, [16, 16]).to(device), torch.randn(2, 2, 16, 16, 16, device=device)
    mixed = deepcopy(exact)
    use_mixed_precision(mixed, device)
    mixed.mixed_precision = True  # emulated, where the processor lacks it
    gradients = [
        torch.cat([part.flatten() for part in torch.autograd.grad(net(maps).sin().sum(), net.parameters())])
        for net in (exact, mixed)
    ]
    # Rounding by 2^-8 flips about that share of the ReLUs, so the error is near its square root, 6%.
    assert 1e-5 < (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 0.12
    assert torch.allclose(mixed.eval()(maps), exact(maps), atol=1e-4)


def test_adam_is_torchs():
    ours, theirs = Line(), Line()
    groups = [{"params": [theirs.linear.weight], "weight_decay": 0.3}, {"params": [theirs.linear.bias]}]
    optimisers = Adam(ours.parameters()), torch.optim.AdamW(groups, 0.1, weight_decay=0)
    for _ in range(5):
        for model, optimiser in zip((ours, theirs), optimisers, strict=True):
            optimiser.zero_grad()
            model.loss(torch.tensor(X).float(), torch.tensor(Y).float()).backward()
        optimisers[0].step(0.1, 0.3)
        optimisers[1].step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


class Cramped(Line):
    """Runs out of memory above some number of rows, after a first piece has left its gradients."""

    def __init__(self, room):
        super().__init__()
        self.room, self.calls = room, 0

    def loss(self, x, y):
        self.calls += 1
        if len(x) > self.room and self.calls != 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB. If reserved memory is large")
        return super().loss(x, y)


def test_a_batch_that_does_not_fit_is_taken_in_pieces_with_the_same_result(device):
    cramped, roomy = (train(model=model.to(device), max_epochs=4, batch_size=9) for model in (Cramped(3), Line()))
    assert cramped.history == [pytest.approx(scores, rel=1e-4) for scores in roomy.history]


def test_a_row_that_does_not_fit_gives_a_message():
    with pytest.raises(TracerfieldError, match=r"out of memory. Advice. .*2 GiB.\)$"), gpu_memory_explained("Advice."):
        train(model=Cramped(0))


def test_batches_arrive_in_order_as_float32_on_the_device(device):
    stream = Stream(range(50), lambda rows: (rows.astype(np.float16),), lambda batch, _: [-batch[0]])
    plain, turned = (
        torch.cat([batch[0] for batch in stream.batches(8, device, rng)]) for rng in (None, np.random.default_rng(0))
    )
    assert (plain.dtype, plain.device.type, plain.tolist()) == (torch.float32, device.type, list(range(50)))
    assert (-turned).tolist() == np.random.default_rng(0).permutation(50).tolist()


def test_scaler_takes_statistics_of_float16_in_float32():
    rows = np.random.default_rng(0).lognormal(5, 0.01, size=(30, 50)).astype(np.float16)
    scaler = LogScaler()
    scaler.fit(da.from_array(rows))
    assert scaler.deviation.item() == pytest.approx(np.log10(rows.astype(float)).std(), rel=1e-5)


@pytest.mark.parametrize("rows", [100, 2000])
def test_an_epoch_holds_a_few_batches_however_large_the_set(rows):
    stream = Stream(range(rows), lambda wanted: (np.ones((len(wanted), 10_000), "f4"),))
    tracemalloc.start()
    assert sum(len(batch) for (batch,) in stream.batches(10, torch.device("cpu"), np.random.default_rng(0))) == rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 400_000
