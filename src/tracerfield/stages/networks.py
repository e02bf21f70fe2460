"""A scenario's posterior: built from its settings, made ready for its data, and loaded."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tracerfield.design import FIRST_SEED
from tracerfield.fields.symmetries import turned
from tracerfield.inference.familiarity import Familiarity
from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.inference.posterior import Posterior
from tracerfield.learning.batches import CachedReader, Stream, make_noise_augmentation
from tracerfield.learning.count_statistics import CountStatistics
from tracerfield.learning.encoder import MeanPoolEncoder, WithMask, use_mixed_precision
from tracerfield.learning.neighbours import count_summaries
from tracerfield.learning.network import best_device
from tracerfield.learning.scaling import LeadingWhitener, LogScaler, SignedScaler, Whitener
from tracerfield.learning.statistics import MapStatistics
from tracerfield.parameters import LABELS
from tracerfield.settings import jobs
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sections import SpectrumPosterior
from tracerfield.stages.observations import Observations, observation_of
from tracerfield.stages.training import rows_at_once, summarised
from tracerfield.storage.tensors import read_tensors
from tracerfield.survey.description import MapForm
from tracerfield.survey.observing import Survey


class Training(NamedTuple):
    """One of the networks in a scenario's file: what it learnt from, and what it sees of an observation."""

    data: str  # "emulated", "targets" or "final"
    summaries: str  # "maps" or "catalog"

    @property
    def prefix(self) -> str:
        """That of its arrays' names."""
        return "" if self == FINAL else f"{self.data}-{self.summaries}/"


EMULATED, FINAL, CATALOG = Training("emulated", "maps"), Training("final", "maps"), Training("final", "catalog")


def build(job: jobs.TrainPosterior, shape: tuple[int, ...]) -> Posterior:
    """The untrained network for observations of this shape."""
    settings = job.posterior
    summarise: nn.Module = nn.Identity()
    encoder: nn.Module = nn.Identity()
    if settings.encoder == "statistics":
        statistics = (
            nn.Flatten()
            if isinstance(settings, SpectrumPosterior)
            else _statistics(job, shape, settings.count_statistics)
        )
        features = statistics.count if isinstance(statistics, MapStatistics) else shape[0] * shape[1]
        summarise = nn.Sequential(statistics, Whitener(features))
    elif isinstance(settings, SpectrumPosterior):
        features = shape[0] * shape[1]
        encoder = nn.Sequential((LogScaler if job.takes_logarithms else SignedScaler)(shape), nn.Flatten())
    else:
        features, dimensions, tracers = settings.channels[-1], len(shape) - 1, SCENARIOS[job.scenario].tracers
        scaler = SignedScaler if any(map(job.effects.is_signed, tracers)) else LogScaler
        masks = [WithMask(shape[1:])] if job.effects.masked and "galaxies" in tracers else []
        convolutions = MeanPoolEncoder(dimensions, shape[0] + len(masks), settings.channels)
        encoder = nn.Sequential(scaler(shape[:1] + (1,) * dimensions), *masks, convolutions)
    return _build_estimator(job, summarise, encoder, features)


def build_catalog_posterior(job: jobs.TrainPosterior, map_feature_count: int) -> Posterior:
    """Return the untrained network for a catalogue's summaries, followed by the whitened statistics of its map."""
    assert job.tuning is not None and job.tuning.catalog is not None
    summary_count = count_summaries(job.tuning.catalog.radius_count)
    return _build_estimator(job, LeadingWhitener(summary_count), nn.Identity(), summary_count + map_feature_count)


def _build_estimator(job: jobs.TrainPosterior, summarise: nn.Module, encoder: nn.Module, features: int) -> Posterior:
    settings, bounds = job.posterior, np.array(job.bounds)
    posterior: Posterior
    if settings.flow == "mixture":
        sizes = settings.members, settings.components, settings.compressed, settings.hidden_features
        posterior = MixturePosterior(encoder, features, bounds, *sizes)
    else:
        # sbi takes seconds to import.
        from tracerfield.inference.maf import MafPosterior

        flow = settings.transforms, settings.hidden_features, settings.bounded
        posterior = MafPosterior(encoder, features, bounds, *flow)
    posterior.summarise = summarise
    return posterior


def build_familiarity(job: jobs.TrainPosterior, grid: int) -> Familiarity:
    """Not yet fitted. It looks at the cubes, whatever the scenario makes of them."""
    tracers = SCENARIOS[job.scenario].tracers
    return Familiarity([LABELS[name] for name in tracers], _statistics(job, (len(tracers), grid, grid, grid)))


def observe(
    posteriors: Mapping[Training, Posterior],
    training: Training,
    cubes: np.ndarray,
    catalog_summaries: np.ndarray | None,
    job: jobs.TrainPosterior,
    form: MapForm,
) -> Tensor:
    """Return the batch of one observation that `training` takes, from its cubes (boxes, tracers, n, n, n)."""
    final = posteriors[FINAL]
    observation = torch.as_tensor(observation_of(cubes, job, form), device=final.device).float()[None]
    if training.summaries == "maps":
        return observation
    return torch.cat([observation.new_tensor(catalog_summaries)[None], final.summarise(observation)], 1)


def select_checked_features(posterior: Posterior, cubes: np.ndarray, observation: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `Familiarity` takes: the cubes, and the latent vector or a catalogue's whitened summaries."""
    if isinstance(posterior.summarise, LeadingWhitener):
        vector = posterior.summarise(observation)[0, : posterior.summarise.features]
    else:
        vector = posterior.latents(observation)[0]
    return torch.as_tensor(cubes, device=posterior.device).float(), vector


def prepare(
    posterior: Any, job: jobs.TrainPosterior, observations: Observations, training: list[int], validation: list[int]
) -> tuple[Stream, Stream]:
    """Fit its scalers to the training rows. Returns the streams of what its loss takes."""
    survey = observations.survey
    if job.posterior.encoder == "statistics":
        streams = summarised(posterior, observations.read, training, validation)
        streams = replace(streams[0], augment=make_noise_augmentation(job.posterior.input_noise)), streams[1]
    else:
        posterior.encoder[0].fit(observations.lazy(training))
        if survey and survey.mask is not None and isinstance(channel := posterior.encoder[1], WithMask):
            channel.mask.copy_(survey.mask if channel.mask.ndim == 3 else survey.mask.mean(-1))
        if job.mixed_precision:
            use_mixed_precision(posterior, best_device())
        read = CachedReader(observations.read)
        streams = Stream(training, read), Stream(validation, read)
    if not (survey and job.has_fresh_noise):
        return streams
    # The statistics notice a turn or a shift of the sky only under a mask.
    turns = survey.effects.masked or job.posterior.encoder == "paper"
    return Stream(training, CachedReader(observations.sky), partial(_afresh, posterior, survey, turns)), streams[1]


def _afresh(
    posterior: Posterior, survey: Survey, turns: bool, batch: list[Tensor], rng: np.random.Generator
) -> list[Tensor]:
    """From `Observations.sky` to what the loss takes, with new noise."""
    (cosmology, *sky), tracers, seen = batch, len(survey.tracers), []
    for cubes, *shift in zip(*(each.split(rows_at_once(sky[0][0].numel())) for each in sky), strict=True):
        if turns:
            both = turned(
                torch.cat([cubes, *(each[:, None] for each in shift)], 1), tracers, survey.symmetries, True, rng
            )
            cubes, shift = both[:, :tracers], list(both[:, tracers:].unbind(1))
        seeds = rng.integers(FIRST_SEED, size=len(cubes)).tolist()
        seen.append(posterior.summarise(survey.observe(cubes, seeds, *shift)))
    return [torch.cat(seen), cosmology]


def _statistics(job: jobs.TrainPosterior, shape: tuple[int, ...], count_statistics: bool = False) -> MapStatistics:
    kind = SCENARIOS[job.scenario]
    has_counts = count_statistics and kind.data == "3d" and "galaxies" in kind.tracers
    statistics = CountStatistics if has_counts else MapStatistics
    if not job.survey:
        return statistics(shape)
    effects = job.survey.effects
    signed = list(map(effects.is_signed, kind.tracers))
    return statistics(shape, signed, effects.has_line_of_sight, effects.last_mode(job.survey.form.side))


def pack_posteriors(posteriors: Mapping[Training, Posterior]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the weights and the metadata under which one file holds all of a scenario's networks."""
    weights = {
        training.prefix + name: values
        for training, posterior in posteriors.items()
        for name, values in posterior.weights().items()
    }
    trainings = [{**training._asdict(), "widening": posterior.widening} for training, posterior in posteriors.items()]
    return weights, {"widening": posteriors[FINAL].widening, "trainings": trainings}


def load_posteriors(path: Path) -> tuple[dict[Training, Posterior], jobs.TrainPosterior, dict[str, Any]]:
    """A scenario's networks, on the best device; the job that trained them; and all else that their file says."""
    weights, facts = read_tensors(path)
    job = jobs.TrainPosterior.model_validate(facts["job"])
    shape = facts.get("shape")
    if shape is None:  # before 0.3.0; the scaler has all that the paper's encoders need of it
        shape = weights["encoder.0.mean"].shape
    posteriors = {}
    for entry in facts.get("trainings", [{**FINAL._asdict(), "widening": facts.get("widening", 1.0)}]):
        training = Training(entry["data"], entry["summaries"])
        if training.summaries == "catalog":
            posterior = build_catalog_posterior(job, len(weights["summarise.1.mean"]))
        else:
            posterior = build(job, tuple(shape))
        posterior.load_weights({name: weights[training.prefix + name] for name in posterior.state_dict()})
        posterior.widening = entry["widening"]
        posteriors[training] = posterior.to(best_device())
    return posteriors, job, facts
