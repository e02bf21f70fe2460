"""Painting many boxes, on a chosen device and in a chosen precision."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np
import torch

from tracerfield.emulator.base import Emulator
from tracerfield.errors import TracerfieldError
from tracerfield.fields.spectra import overdensity, power_spectra
from tracerfield.learning.batches import Batch, Stream
from tracerfield.learning.network import is_native
from tracerfield.learning.unet import UNet

VOXELS_AT_ONCE = {"cpu": 2**18, "cuda": 2**23}
# torch convolves a single small cube by a slower method.
MIN_BOXES_AT_ONCE, MAX_BOXES_AT_ONCE = 2, 32
CHECK_BOXES, CHECK_SIDE = 4, 32
SPECTRUM_TOLERANCE = 0.01


class Painter:
    """A copy of an emulator, which comes in float32 on the CPU, made ready for painting."""

    def __init__(self, emulator: Emulator, precision: str, device: torch.device) -> None:
        if not is_native(precision, device):
            raise TracerfieldError(
                f"This study paints in {precision}, which this machine's {device.type} lacks. Run the job on a GPU, "
                "or set `precision: float32` to paint all the boxes in that."
            )
        torch.backends.cudnn.allow_tf32 = False  # float32 is to mean float32
        torch.backends.cudnn.benchmark = True  # every batch has the same shape
        self._original, self._precision, self._device = emulator, precision, device
        self._emulator = deepcopy(emulator).to(device)
        for module in self._emulator.modules():
            if isinstance(module, UNet):
                module.round_convolutions(getattr(torch, precision))

    def paint_all(
        self, read: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray, seeds: Sequence[int], grid: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of (rows, maps), for boxes of `grid`^3 voxels that `read` gives by row."""

        def inputs(rows: np.ndarray) -> Batch:
            density = read(rows)
            return density, parameters[rows], self._emulator.noise([seeds[row] for row in rows], density.shape[1:])

        count = len(parameters)
        size = int(np.clip(VOXELS_AT_ONCE[self._device.type] // grid**3, MIN_BOXES_AT_ONCE, MAX_BOXES_AT_ONCE))
        # The last box fills up the last batch: torch picks its arithmetic by the size of a batch.
        rows = np.minimum(np.arange(count + -count % size), count - 1).tolist()
        for start, batch in zip(range(0, count, size), Stream(rows, inputs).batches(size, self._device), strict=True):
            maps = self._emulator.paint_on_device(*batch)[: count - start]
            yield np.arange(start, start + len(maps)), maps.cpu().numpy()

    def require_faithful(self, read: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> None:
        """Refuse to paint if, around the first boxes' highest peaks, P(k) is not that of float32 on the CPU.

        The check uses no noise: rounding would tip some draws, which changes a map but not what it is drawn from.
        """
        if (self._precision, self._device.type) == ("float32", "cpu"):
            return
        rows = np.arange(CHECK_BOXES) % len(parameters)
        crops = np.stack([_around_the_peak(density) for density in read(rows)])
        painted = (
            emulator.paint(crops, parameters[rows]).swapaxes(0, 1) for emulator in (self._original, self._emulator)
        )
        for tracer in zip(*painted, strict=True):
            spectra = [power_spectra(*map(overdensity, maps), box=1.0) for maps in zip(*tracer, strict=True)]
            ratio = np.mean([box.pk_b / box.pk_a for box in spectra], axis=0)[: crops.shape[1] // 2]
            if not (error := np.abs(ratio - 1).max()) <= SPECTRUM_TOLERANCE:
                raise TracerfieldError(
                    f"Painting in {self._precision} on the {self._device.type} changes P(k) by {error:.1%}, and "
                    f"{SPECTRUM_TOLERANCE:.0%} is the most allowed. Set `precision: float32`."
                )


def _around_the_peak(density: np.ndarray) -> np.ndarray:
    side, peak = min(CHECK_SIDE, len(density)), np.unravel_index(density.argmax(), density.shape)
    return density[np.ix_(*((at + np.arange(side) - side // 2) % len(density) for at in peak))]
