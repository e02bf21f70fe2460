"""Multi-fidelity training: a posterior of emulated maps is fine-tuned and recalibrated on target boxes."""

from collections.abc import Sequence
from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracerfield.emulator.base import condition
from tracerfield.inference.calibration import needed_widening
from tracerfield.inference.posterior import Posterior
from tracerfield.inference.summary_emulator import emulate_summaries
from tracerfield.learning.batches import CachedReader, Stream, make_array_reader, make_noise_augmentation
from tracerfield.learning.loop import fit, validation_loss
from tracerfield.learning.network import best_device
from tracerfield.settings import jobs, sections
from tracerfield.stages.networks import build, build_catalog_posterior
from tracerfield.stages.observations import Observations, TargetObservations
from tracerfield.stages.training import rows_at_once

# The weight decays and input noises that the training on targets alone chooses from, on the validation boxes.
BASELINE_REGULARISATIONS = ((0.6, 0.0), (0.6, 0.1), (0.2, 0.1), (0.2, 0.2), (0.05, 0.2))
BASELINE_BATCH_SIZE = 32


class FineTuner:
    """The trainings of one scenario on its target boxes. Each returns a recalibrated posterior."""

    def __init__(self, pretrained: Posterior, job: jobs.TrainPosterior, emulated: Observations) -> None:
        assert job.tuning is not None
        self._pretrained, self._job, self._tuning, self._emulated = pretrained, job, job.tuning, emulated
        self._targets = TargetObservations(job.tuning.pairs, job.tuning.emulators, job, job.tuning.form)
        self._rows = np.array([*job.tuning.training_rows, *job.tuning.validation_rows])
        self._training_count = len(job.tuning.training_rows)
        self._parameters = self._targets.read_parameters(self._rows)
        # With the paper's encoder there are no fixed statistics, and the maps themselves are streamed.
        self._statistics = None
        if job.posterior.encoder == "statistics":
            self._statistics = _compute_statistics(pretrained, Stream(self._rows.tolist(), self._targets.read))

    def train_final(self) -> Posterior:
        """Fine-tune the pretrained posterior, after removing the mean offset of the targets' statistics."""
        posterior = deepcopy(self._pretrained)
        if self._statistics is not None:
            _get_whitener(posterior).recentre(self._statistics[: self._training_count])
        return self._fine_tune(posterior, self._whiten(posterior))

    def train_on_targets_alone(self) -> Posterior:
        """Train the same network from scratch, with its scalers fitted to the target boxes."""
        torch.manual_seed(self._job.seed)
        posterior = build(self._job, self._emulated.shape).to(best_device())
        posterior.load_state_dict(
            {name: value for name, value in self._pretrained.state_dict().items() if not _is_trained(posterior, name)},
            strict=False,
        )
        if self._statistics is not None:
            _get_whitener(posterior).fit(self._statistics[: self._training_count])
        return self._train_from_scratch(posterior, self._whiten(posterior))

    def train_for_catalogs(self, final: Posterior, emulated_streams: Sequence[Stream]) -> tuple[Posterior, Posterior]:
        """Return the final posterior for catalogues, and that from the targets alone.

        `final` is the posterior for maps, and `emulated_streams` give its training and validation data. The emulator
        paints no positions, so the emulated boxes get their catalogue summaries from `emulate_summaries`.
        """
        map_features = self._whiten(final)
        assert map_features is not None and self._tuning.catalog is not None
        summaries = self._targets.summarise_catalogs(self._rows, self._tuning.catalog)
        torch.manual_seed(self._job.seed)
        posterior: Any = build_catalog_posterior(self._job, map_features.shape[1])
        posterior.summarise.whitener.fit(torch.tensor(summaries[: self._training_count]))
        features = posterior.summarise(torch.tensor(np.hstack([summaries, map_features]))).numpy()
        baseline = self._train_from_scratch(posterior.to(best_device()), features)

        training = slice(self._training_count)
        fitted = features[training, : summaries.shape[1]], _scale(self._parameters[training]), map_features[training]
        rng = np.random.default_rng(self._job.seed)
        streams = []
        for stream in emulated_streams:
            rows = np.asarray(stream.rows)
            emulated_maps, cosmology = stream.read(rows)
            parameters = _scale(self._emulated.boxes.read("parameters", rows))
            drawn = emulate_summaries(*fitted, parameters, emulated_maps, rng)
            read = make_array_reader(np.hstack([drawn, emulated_maps]), cosmology)
            streams.append(Stream(range(len(rows)), read, make_noise_augmentation(self._tuning.input_noise)))
        self._fit(posterior, streams, self._job.posterior)
        return self._fine_tune(posterior, features), baseline

    def _whiten(self, posterior: Posterior) -> np.ndarray | None:
        return None if self._statistics is None else _get_whitener(posterior)(self._statistics).cpu().numpy()

    def _make_streams(self, features: np.ndarray | None, input_noise: float) -> tuple[Stream, Stream]:
        if features is None:
            read = CachedReader(self._targets.read)
            return Stream(self._tuning.training_rows, read), Stream(self._tuning.validation_rows, read)
        read_features = make_array_reader(features, self._parameters[:, :2])
        return (
            Stream(range(self._training_count), read_features, make_noise_augmentation(input_noise)),
            Stream(range(self._training_count, len(features)), read_features),
        )

    def _fine_tune(self, posterior: Posterior, features: np.ndarray | None) -> Posterior:
        tuning, settings = self._tuning, self._job.posterior
        batch_size = settings.batch_size if features is None else tuning.batch_size
        epochs = max(tuning.min_epochs, ceil(tuning.min_steps / ceil(self._training_count / batch_size)))
        changes = {
            "learning_rate": tuning.relative_learning_rate * settings.learning_rate,
            "batch_size": batch_size,
            "weight_decay": tuning.total_weight_decay / epochs,
            "max_epochs": epochs,
            "patience": epochs,
            "settling_epochs": 0,
            "anneal": True,
        }
        streams = self._make_streams(features, tuning.input_noise)
        self._fit(posterior, streams, settings.model_copy(update=changes))
        return self._recalibrate(posterior, streams[1])

    def _train_from_scratch(self, untrained: Posterior, features: np.ndarray | None) -> Posterior:
        """Return a trained copy of `untrained`, with the regularisation that suits the validation boxes best."""
        settings = self._job.posterior
        candidates = []
        for weight_decay, input_noise in (
            ((settings.weight_decay, 0),) if features is None else BASELINE_REGULARISATIONS
        ):
            changes = {"weight_decay": weight_decay, "batch_size": min(settings.batch_size, BASELINE_BATCH_SIZE)}
            posterior = deepcopy(untrained)
            streams = self._make_streams(features, input_noise)
            self._fit(posterior, streams, settings.model_copy(update=changes | {"settling_epochs": 0}))
            candidates.append((validation_loss(posterior, streams[1], settings.batch_size), posterior))
        return self._recalibrate(min(candidates, key=lambda candidate: candidate[0])[1], streams[1])

    def _fit(self, posterior: Posterior, streams: Sequence[Stream], schedule: sections.Training) -> None:
        training, validation = streams
        label = f"{self._job.scenario}, for targets"
        posterior.load_weights(fit(posterior, training, validation, schedule, self._job.seed, label=label).best())

    def _recalibrate(self, posterior: Posterior, validation: Stream) -> Posterior:
        """Set the widening under which the validation boxes are likeliest. Their features are summarised already."""
        torch.manual_seed(self._job.seed)
        on_features = deepcopy(posterior)
        on_features.summarise, on_features.widening = torch.nn.Identity(), 1.0
        tests = list(on_features.given_each(validation, self._job.posterior.batch_size))
        posterior.widening = needed_widening(tests, slack=0)
        return posterior


def _compute_statistics(posterior: Any, stream: Stream) -> Tensor:
    values_per_row = stream.read(np.array(stream.rows[:1]))[0].size
    batches = stream.batches(rows_at_once(values_per_row), posterior.device)
    return torch.cat([posterior.summarise[0](observations) for observations, _ in batches])


def _get_whitener(posterior: Any) -> Any:
    return posterior.summarise[1]


def _is_trained(posterior: Posterior, name: str) -> bool:
    return name in dict(posterior.named_parameters()) or name.startswith("flow.")


def _scale(parameters: np.ndarray) -> np.ndarray:
    return condition(torch.tensor(parameters)).numpy()
