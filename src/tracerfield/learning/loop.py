"""The training loop of every network: Adam, early stopping, and a state that survives a kill."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from tracerfield.errors import TracerfieldError
from tracerfield.learning.adam import Adam
from tracerfield.learning.batches import Stream
from tracerfield.learning.network import Trainable, Weights

SECONDS_BETWEEN_CHECKPOINTS = 20.0
SECONDS_BETWEEN_UPDATES = 10.0
WARM_UP_STEPS = 15
# A barely trained network can meet another criterion by luck, so only losses this near the best compete.
LOSS_ALLOWANCE = 0.1


class Schedule(Protocol):
    """The settings that the loop reads."""

    @property
    def learning_rate(self) -> float: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def patience(self) -> int: ...
    @property
    def max_epochs(self) -> int: ...
    @property
    def gradient_clip(self) -> float: ...
    @property
    def anneal(self) -> bool: ...
    @property
    def weight_decay(self) -> float: ...
    @property
    def settling_epochs(self) -> int: ...
    @property
    def muon(self) -> float: ...


class Checkpoint(Protocol):
    """Somewhere to keep the loop's state."""

    def load(self) -> tuple[Weights, dict[str, Any]] | None: ...
    def save(self, arrays: Weights, progress: dict[str, Any]) -> None: ...


@dataclass
class Fit:
    """Each epoch's validation scores, and the weights of the epochs that are or may become the best."""

    history: list[dict[str, float]] = field(default_factory=list)
    kept: dict[int, Weights] = field(default_factory=dict)

    def best_epoch(self, criterion: str = "loss") -> int:
        """The kept epoch, counted from 0, with the lowest score."""
        return min(sorted(self.kept), key=lambda epoch: self.history[epoch][criterion])

    def best(self, criterion: str = "loss") -> Weights:
        """The weights of that epoch."""
        return self.kept[self.best_epoch(criterion)]

    def keep(self, weights: Weights, criteria: Collection[str]) -> None:
        """Add the latest epoch, which is the best so far, and drop those that can no longer win."""
        latest = self.history[-1]
        limit = latest["loss"] + LOSS_ALLOWANCE * abs(latest["loss"])
        self.kept = {
            epoch: earlier
            for epoch, earlier in self.kept.items()
            if self.history[epoch]["loss"] <= limit and any(self.history[epoch][c] < latest[c] for c in criteria)
        }
        self.kept[len(self.history) - 1] = weights


def fit(
    model: Trainable,
    training: Stream,
    validation: Stream,
    schedule: Schedule,
    seed: int,
    *,
    checkpoint: Checkpoint | None = None,
    criteria: Mapping[str, Callable[[], float]] | None = None,
    label: str = "training",
) -> Fit:
    """Train until the validation "loss" has not improved for `patience` epochs.

    The further `criteria` (lower is better) are scored whenever the loss improves. An epoch's randomness
    depends on the seed and its number alone, so a resumed training continues as if never stopped.
    """
    criteria = criteria or {}
    optimiser = Adam(model.parameters())
    saved = checkpoint.load() if checkpoint else None
    result = _restore(model, optimiser, *saved) if saved else Fit()
    last_saved = time.monotonic()
    done = len(result.history) * len(training.rows)
    with tqdm(desc=label, unit=" rows", initial=done, mininterval=SECONDS_BETWEEN_UPDATES) as progress:
        while not _finished(result, schedule):
            epoch = len(result.history)
            scores = {"training_loss": _train_epoch(model, optimiser, training, schedule, seed, epoch, progress)}
            scores["loss"] = validation_loss(model, validation, schedule.batch_size)
            if not all(map(math.isfinite, scores.values())):
                raise TracerfieldError(f"{label}: the loss diverged in epoch {epoch + 1}. Lower learning_rate.")
            result.history.append(scores)
            if epoch <= schedule.settling_epochs or scores["loss"] < result.history[result.best_epoch()]["loss"]:
                scores.update({name: score() for name, score in criteria.items()})
                result.keep(model.weights(), criteria)
            best = result.history[result.best_epoch()]["loss"]
            progress.set_postfix(epoch=epoch + 1, validation=scores["loss"], best=best, refresh=False)
            if checkpoint and time.monotonic() - last_saved >= SECONDS_BETWEEN_CHECKPOINTS:
                checkpoint.save(*_snapshot(model, optimiser, result))
                last_saved = time.monotonic()
    return result


def learning_rate(schedule: Schedule, step: int, total: int) -> float:
    """Constant or, if annealed, a short ramp up and half a cosine that reaches zero after `total` steps."""
    if not schedule.anneal:
        return schedule.learning_rate
    return schedule.learning_rate * min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / total)) / 2


def _finished(result: Fit, schedule: Schedule) -> bool:
    epochs = len(result.history)
    return epochs >= schedule.max_epochs or (epochs > 0 and epochs - result.best_epoch() > schedule.patience)


def _train_epoch(
    model: Trainable,
    optimiser: Adam,
    training: Stream,
    schedule: Schedule,
    seed: int,
    epoch: int,
    progress: tqdm,
) -> float:
    model.train()
    total = torch.zeros((), device=model.device)
    steps = math.ceil(len(training.rows) / schedule.batch_size)
    # The setting is for an epoch, so that a larger set is regularised less.
    decay = schedule.weight_decay / (schedule.learning_rate * steps)
    batches = training.batches(schedule.batch_size, model.device, np.random.default_rng([seed, epoch]))
    for step, batch in enumerate(batches, epoch * steps):
        total += model.in_pieces(partial(_set_gradients, model, optimiser, len(batch[0])), batch)
        nn.utils.clip_grad_norm_(optimiser.weights, schedule.gradient_clip, foreach=True)
        optimiser.step(learning_rate(schedule, step, schedule.max_epochs * steps), decay, schedule.muon)
        progress.update(len(batch[0]))
    return total.item() / len(training.rows)


def _set_gradients(model: Trainable, optimiser: Adam, rows: int, pieces: Iterator[tuple[Tensor, ...]]) -> Tensor:
    """Those of the whole batch's mean loss. Returns its summed loss."""
    optimiser.zero_grad()
    losses = []
    for piece in pieces:
        loss = model.loss(*piece) * (len(piece[0]) / rows)
        loss.backward()
        losses.append(loss.detach())
    return rows * torch.stack(losses).sum()


@torch.no_grad()
def validation_loss(model: Trainable, validation: Stream, batch_size: int) -> float:
    """The mean loss over a stream, without augmentation."""

    def summed(pieces: Iterator[tuple[Tensor, ...]]) -> Tensor:
        return torch.stack([model.loss(*piece).double() * len(piece[0]) for piece in pieces]).sum()

    model.eval()
    losses = [model.in_pieces(summed, batch) for batch in validation.batches(batch_size, model.device)]
    return torch.stack(losses).sum().item() / len(validation.rows)


def _snapshot(model: Trainable, optimiser: Adam, result: Fit) -> tuple[Weights, dict[str, Any]]:
    parts = {"model": model.weights(), **{f"kept-{epoch}": weights for epoch, weights in result.kept.items()}}
    for index, moments in enumerate(optimiser.state):
        parts[f"adam-{index}"] = {name: value.cpu().numpy() for name, value in moments.items()}
    arrays = {f"{part}/{name}": value for part, values in parts.items() for name, value in values.items()}
    return arrays, {"history": result.history}


def _restore(model: Trainable, optimiser: Adam, arrays: Weights, progress: dict[str, Any]) -> Fit:
    result = Fit(progress["history"])
    current = {}
    for key, value in arrays.items():
        part, name = key.split("/", 1)
        kind, _, which = part.partition("-")
        if kind == "adam":
            optimiser.state[int(which)][name].copy_(torch.tensor(value))
        elif kind == "kept":
            result.kept.setdefault(int(which), {})[name] = value
        else:
            current[name] = value
    model.load_weights(current)
    return result
