"""The velocity study's networks: built from their jobs, and loaded."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from tracerfield.inference.familiarity import Familiarity
from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.inference.posterior import Posterior
from tracerfield.learning.resnet import ResNet
from tracerfield.learning.scaling import Standardiser, Whitener
from tracerfield.learning.statistics import MapStatistics
from tracerfield.parameters import COSMOLOGY, QUIJOTE_RANGES
from tracerfield.settings.velocity import jobs
from tracerfield.storage.tensors import read_tensors
from tracerfield.velocity.flow import GuidedFlow, PlainFlow, VelocityFlow
from tracerfield.velocity.linear import LinearTheory
from tracerfield.velocity.summaries import Compressed, Spectra, Statistics

# The numbers to which each member of a mixture compresses its input.
COMPRESSED = 12


def build_flow(job: jobs.TrainFlow) -> VelocityFlow:
    """Untrained."""
    data, settings = job.data, job.flow
    theory = LinearTheory(data.side / data.grid, 0 if data.galaxies == "weights" else data.side**3 / data.galaxy_count)
    return (GuidedFlow if settings.guided else PlainFlow)(theory, settings.linear, settings.width)


def build_posterior(job: jobs.TrainPosterior) -> Posterior:
    """Untrained. Whatever the scenario, it is given maps: `summarise` is (what is taken of them, its scaler)."""
    settings, field, grid = job.posterior, job.scenario.startswith("3d"), job.data.grid
    bounds = np.array([*(QUIJOTE_RANGES[name] for name in COSMOLOGY), job.data.bias])
    taken: nn.Module = Compressed() if field else Spectra(settings.multipoles)
    if settings.encoder == "statistics":
        taken = Statistics(grid, settings.multipoles, field)
    shape = taken(torch.ones(1, 2 if job.distances else 1, grid, grid, grid)).shape[1:]
    scaler: nn.Module
    encoder: nn.Module
    if settings.encoder == "statistics":
        scaler, encoder, features = Whitener(shape[0]), nn.Identity(), shape[0]
    else:
        scaler, features = nn.Identity() if field else Standardiser(shape), settings.latent
        encoder = ResNet(len(shape) - 1, shape[0], settings.channels, features)
    posterior: Posterior
    if settings.flow == "mixture":
        sizes = settings.members, 1, COMPRESSED, settings.hidden_features[0]
        posterior = MixturePosterior(encoder, features, bounds, *sizes)
    else:
        from tracerfield.inference.spline import SplinePosterior

        posterior = SplinePosterior(encoder, features, bounds, settings.transforms, settings.hidden_features)
    posterior.summarise = nn.Sequential(taken, scaler)
    return posterior


def build_familiarity(job: jobs.TrainPosterior) -> Familiarity:
    """Not yet fitted. It takes `lifted` maps."""
    names, grid = ["galaxies", "velocities"][: 2 if job.distances else 1], job.data.grid
    signed = [name == "velocities" for name in names]
    return Familiarity(names, MapStatistics((len(names), grid, grid, grid), signed, line_of_sight=True))


def load_flow(path: Path) -> tuple[VelocityFlow, jobs.TrainFlow]:
    """On the CPU, with the job that trained it."""
    weights, facts = read_tensors(path)
    job = jobs.TrainFlow.model_validate(facts["job"])
    flow = build_flow(job)
    flow.load_weights(weights)
    return flow.eval(), job


def load_posterior(path: Path) -> tuple[Posterior, jobs.TrainPosterior]:
    """On the CPU, with the job that trained it."""
    weights, facts = read_tensors(path)
    job = jobs.TrainPosterior.model_validate(facts["job"])
    posterior = build_posterior(job)
    posterior.load_weights(weights)
    posterior.widening = facts["widening"]
    return posterior.eval(), job
