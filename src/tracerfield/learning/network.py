"""What all trainable networks share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tracerfield.machine import has_bfloat16

Weights = dict[str, np.ndarray]

# Two pairs of 128^3 cubes. More at once takes gigabytes, and is a fifth slower.
CPU_VALUES_AT_ONCE = 2**23


def best_device() -> torch.device:
    """The GPU if there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a while, and leave the caller's random state on the CPU as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device convolves in this precision in hardware. Emulation is many times slower than float32."""
    if device.type == "cuda":
        return precision != "bfloat16" or torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "float32" or (precision == "bfloat16" and has_bfloat16())


class Trainable(nn.Module):
    """A network that knows its loss, and in which the rows of a batch do not affect one another."""

    rows_at_once: int | None = None

    def loss(self, *batch: Any) -> Tensor:
        """The mean loss of a batch."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def weights(self) -> Weights:
        """A copy of the state, in host memory."""
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        """Restore what `weights` returned."""
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def in_pieces[Result](
        self, work: Callable[[Iterator[tuple[Tensor, ...]]], Result], batch: Sequence[Tensor]
    ) -> Result:
        """`work(pieces of the batch)`. Out of GPU memory, it starts again with smaller pieces, and remembers."""
        rows = min(self.rows_at_once or len(batch[0]), len(batch[0]))
        if batch[0].is_cpu:
            rows = min(rows, max(2, CPU_VALUES_AT_ONCE // batch[0][0].numel()))
        while True:
            try:
                return work(zip(*(array.split(rows) for array in batch), strict=True))
            except torch.OutOfMemoryError:
                if rows == 1:
                    raise
                logging.warning("The GPU cannot hold %d rows at once. Taking each batch %d at a time.", rows, rows // 2)
                self.rows_at_once = rows = rows // 2
