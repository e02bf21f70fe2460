"""Painting and training, on the GPU if there is one."""

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks import plain
from benchmarks.stored import TRACERS, Maps
from benchmarks.timing import OURS, Race, Setup, Times, best, seconds
from tracerfield.emulator.base import Emulator
from tracerfield.emulator.hgl import Hgl, Separate
from tracerfield.emulator.joint import Joint
from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.learning.batches import Reader, Stream
from tracerfield.learning.encoder import MeanPoolEncoder, use_mixed_precision
from tracerfield.learning.loop import fit
from tracerfield.learning.scaling import LogScaler
from tracerfield.learning.statistics import MapStatistics
from tracerfield.machine import has_bfloat16

BOUNDS = np.array([[0.2, 0.4], [0.7, 0.9]])
PLAIN, LOADER, STOCK = "plain torch", "plain torch, DataLoader", "stock sbi"
SPECTRA, FEATURES = 8000, 3 * 37


def painting_races(setup: Setup) -> Iterator[Race]:
    """Host memory to host memory, and the training of an emulator."""
    for grid in setup.sizes(32, 64, 128):
        yield Race("Painting", grid, "map", [partial(entry, grid, setup.device) for entry in (_paint, _paint_plainly)])
    for grid in setup.sizes(32, 64, 128):
        yield Race("Painting both tracers", grid, "box", [partial(_paint_both, grid, setup.device)])
    for grid in setup.sizes(32, 64):
        entries = [partial(_train_emulator, grid, setup.device, name) for name in (OURS, LOADER)]
        yield Race("Emulator training", grid, "box", entries)


def training_races(setup: Setup) -> Iterator[Race]:
    """The encoder and the flow, on two tracers."""
    more = 10 if setup.device == "cuda" else 1
    for grid, count in [(32, 480), (128, 48 * more)][: 1 if setup.quick else 2]:
        ours = Maps(setup.scratch, count, (grid,) * 3, "float16")
        for source, cold in (("memory", False), ("cold Zarr", True)):
            peer = partial(_train_plainly, ours._replace(dtype="float32"), setup, cold)
            yield Race(f"3-D training from {source}", grid, "cube", [partial(_train, ours, setup.device, cold), peer])
        entries = [partial(_statistics, ours, setup.device), partial(_one_epoch, ours, setup.device)]
        yield Race("Statistics from cold Zarr", grid, "cube", entries)
    for grid in setup.sizes(32, 128):
        maps = Maps(setup.scratch, 1280, (grid,) * 2, "float32")
        entries = [partial(_train, maps, setup.device, True), partial(_train_plainly, maps, setup, True)]
        yield Race("2-D training from cold Zarr", grid, "map", entries)


def posterior_races(setup: Setup) -> Iterator[Race]:
    """The flow alone, on spectra. In a study these run on whatever the job has; here, on the CPU."""
    yield Race("Training on spectra", SPECTRA, "epoch", [_train_on_spectra, partial(_train_with_sbi, setup.scratch)])
    yield Race("Testing a posterior", FEATURES, "observation", [partial(_test, name) for name in (OURS, STOCK)])
    entries = [partial(_test, OURS, mixture=True), partial(_test, STOCK)]
    yield Race("Testing a mixture", FEATURES, "observation", entries)


def _emulator(name: str = OURS) -> Hgl:
    emulator = Hgl(16, [0.6], 1e-2, 1e-4)
    if name != OURS:
        emulator.unet = plain.PlainUNet(emulator.unet)
    return emulator


def _boxes(grid: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    cube = np.random.default_rng(0).lognormal(size=(grid,) * 3).astype(np.float32)
    return np.stack([cube] * count), np.ones((count, 6), np.float32)


def _paint(grid: int, device: str) -> Times:
    return {OURS: _painting_time(_emulator(), grid, device)}


def _paint_both(grid: int, device: str) -> Times:
    """At the width of the study that has this size."""
    width = 8 if grid == 32 else 16
    joint, separate = Joint(width, 1e-2, (1e-4, 1e-4), 0.5), Separate([Hgl(width, [0.6], 1e-2, 1e-4)] * 2)
    return {
        OURS: _painting_time(joint, grid, device),
        "the paper's two networks": _painting_time(separate, grid, device),
    }


def _painting_time(emulator: Emulator, grid: int, device: str) -> float:
    from tracerfield.emulator.painter import Painter

    precision = "float16" if device == "cuda" else "bfloat16" if has_bfloat16() else "float32"
    density, parameters = _boxes(grid, 64 if device == "cuda" else max(2, 2**19 // grid**3))
    seeds = range(len(density))
    painter = Painter(emulator, precision, torch.device(device))
    return best(lambda: list(painter.paint_all(density.__getitem__, parameters, seeds, grid))) / len(density)


def _paint_plainly(grid: int, device: str) -> Times:
    emulator, boxes = _emulator(PLAIN).to(device), _boxes(grid, 4 if device == "cuda" or grid < 64 else 2)
    return {PLAIN: best(partial(emulator.paint, *boxes)) / len(boxes[0])}


def _epoch(model: Any, count: int, read: Reader, batch_size: int, checked: int = 1) -> None:
    """One epoch of the loop that every stage uses, validated on `checked` rows."""
    settings = {"learning_rate": 1e-4, "patience": 1, "max_epochs": 1, "gradient_clip": 5.0, "anneal": False}
    schedule = SimpleNamespace(batch_size=batch_size, weight_decay=0, settling_epochs=0, muon=0, **settings)
    fit(model, Stream(range(count), read), Stream(range(checked), read), schedule, seed=0)


def _train_emulator(grid: int, device: str, name: str) -> Times:
    density, parameters = _boxes(grid, 64 if device == "cuda" else 8)
    emulator = _emulator(name).to(device)
    if name == OURS:
        work = partial(_epoch, emulator, len(density), lambda r: (density[r], parameters[r], density[r, None]), 8)
    else:
        loader = DataLoader(TensorDataset(*map(torch.tensor, (density, parameters, density[:, None]))), 8, shuffle=True)
        work = partial(plain.train_epoch, emulator, torch.optim.Adam(emulator.parameters(), 1e-4), loader)
    return {name: best(work) / len(density)}


def _posterior(encoder: nn.Module, features: int) -> Any:
    from tracerfield.inference.maf import MafPosterior

    torch.manual_seed(0)
    return MafPosterior(encoder, features, BOUNDS, transforms=5, hidden_features=128, bounded=False)


def _theta(count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(*BOUNDS.T, (count, 2)).astype(np.float32)


def _per_row(maps: Maps, cold: bool, epoch: Callable[[Any], None]) -> float:
    """The faster of two epochs after a first, which may compile."""
    return min([seconds(partial(epoch, maps.cold() if cold else None)) for _ in range(3)][1:]) / maps.count


def _batch_size(maps: Maps) -> int:
    return {2: 128, 3: 16}[len(maps.shape)]


def _train(maps: Maps, device: str, cold: bool) -> Times:
    dimensions, theta = len(maps.shape), _theta(maps.count)
    scaler = LogScaler((2,) + (1,) * dimensions)
    model = _posterior(nn.Sequential(scaler, MeanPoolEncoder(dimensions, 2, [32, 64])), 64).to(device)
    if dimensions == 3:
        use_mixed_precision(model, torch.device(device))
    in_memory = np.stack([maps.pair()] * (1 if cold else maps.count))

    def epoch(boxes: Any) -> None:
        read = partial(boxes.read_channels, TRACERS) if cold else partial(in_memory.take, axis=0)
        _epoch(model, maps.count, lambda rows: (read(rows), theta[rows]), _batch_size(maps))

    return {OURS: _per_row(maps, cold, epoch)}


def _statistics(maps: Maps, device: str) -> Times:
    """All that the default's training does with a cube."""
    from tracerfield.stages.training import rows_at_once

    statistics = MapStatistics((2, *maps.shape)).to(device)
    statistics.fit(torch.tensor(maps.pair()[None], dtype=torch.float32, device=device))
    at_once = rows_at_once(maps.pair().size)

    def once(boxes: Any) -> None:
        stream = Stream(range(maps.count), lambda rows: (boxes.read_channels(TRACERS, rows),))
        torch.cat([statistics(*batch).cpu() for batch in stream.batches(at_once, torch.device(device))])

    return {OURS: _per_row(maps, True, once)}


def _one_epoch(maps: Maps, device: str) -> Times:
    return {"one epoch of the paper's encoder": _train(maps, device, cold=True)[OURS]}


class _ZarrRows(Dataset):
    def __init__(self, maps: Maps) -> None:
        maps.cold()
        self.arrays, self.theta = [maps.with_zarr_python()[tracer] for tracer in TRACERS], _theta(maps.count)

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([array[row] for array in self.arrays]), self.theta[row]


def _train_plainly(maps: Maps, setup: Setup, cold: bool) -> Times:
    model = _posterior(plain.PlainEncoder(len(maps.shape)), 64).to(setup.device)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    if cold:
        rows, options = _ZarrRows(maps), {"num_workers": setup.threads, "persistent_workers": True}
    else:
        rows, options = (
            TensorDataset(*map(torch.tensor, (np.stack([maps.pair()] * maps.count), _theta(maps.count)))),
            {},
        )
    loader = DataLoader(rows, _batch_size(maps), shuffle=True, pin_memory=setup.device == "cuda", **options)
    return {LOADER: _per_row(maps, cold, lambda _: plain.train_epoch(model, optimiser, loader))}


def _spectra() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(SPECTRA, FEATURES)).astype(np.float32)


def _train_on_spectra() -> Times:
    from tracerfield.learning.batches import CachedReader

    model, x, theta = _posterior(nn.Identity(), FEATURES), _spectra(), _theta(SPECTRA)
    read = CachedReader(lambda rows: (x[rows], theta[rows]))
    return {OURS: best(partial(_epoch, model, SPECTRA * 4 // 5, read, 128, SPECTRA // 5))}


def _train_with_sbi(scratch: Path) -> Times:
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn

    os.chdir(scratch)  # for its logs
    warnings.filterwarnings("ignore", "Maximum number of epochs")
    inference = NPE(density_estimator=posterior_nn("maf", hidden_features=128), show_progress_bars=False)
    inference.append_simulations(torch.tensor(_theta(SPECTRA)), torch.tensor(_spectra()))
    with contextlib.redirect_stdout(io.StringIO()):
        inference.train(training_batch_size=128, validation_fraction=0.2, max_num_epochs=5)
    return {STOCK: min(inference.summary["epoch_durations_sec"])}


def _test(name: str, mixture: bool = False) -> Times:
    """1,000 samples, and the density on the grid that gives the FoM."""
    from sbi.inference import DirectPosterior
    from sbi.utils import BoxUniform

    from tracerfield.inference.metrics import measure

    model, x, theta = _posterior(nn.Identity(), FEATURES), _spectra(), _theta(SPECTRA)
    stock = DirectPosterior(model.flow, BoxUniform(*torch.tensor(BOUNDS.T, dtype=torch.float32)))
    if mixture:
        model = MixturePosterior(nn.Identity(), FEATURES, BOUNDS, 4, 1, 8, 64)
    for _ in range(3):
        _epoch(model, SPECTRA, lambda rows: (x[rows], theta[rows]), 128)
    observed, truth = torch.tensor(x[:16]), theta[:16]

    def with_sbi(one: torch.Tensor) -> SimpleNamespace:
        return SimpleNamespace(
            bounds=BOUNDS,
            sample=lambda count: (stock.sample((count,), one, show_progress_bars=False).double().numpy(), 1.0),
            log_density=lambda at: stock.log_prob(torch.tensor(at).float(), one, norm_posterior=False).double().numpy(),
        )

    given = model.given if name == OURS else partial(map, with_sbi)
    return {name: best(lambda: list(map(measure, given(observed), truth, strict=True))) / len(observed)}
