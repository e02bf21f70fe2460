"""What one scenario sees: of a painted set, of target boxes, or of any cubes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.learning.batches import Batch
from tracerfield.learning.neighbours import summarise_catalog
from tracerfield.parameters import COSMOLOGY, TRACERS, Parameters
from tracerfield.settings import jobs
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sections import SpectrumPosterior
from tracerfield.stages.emulators import Pairs, load_emulator
from tracerfield.stages.surveying import build_survey, observed, shifts
from tracerfield.storage.blocks import BoxSet, lazy_rows
from tracerfield.storage.units import FIXED
from tracerfield.survey.description import MapForm
from tracerfield.survey.summaries import projections, spectra

# In (Mpc/h)^3.
LEAST_POWER = 1e-3


class Observations:
    """Rows of (observation, cosmology), an observation being (channels, bins) or (channels, n, n[, n]).

    A map is one box. A spectrum is the mean over all the boxes of a parameter point; with `means`, it ends in one more
    bin, which holds the mean of its map, or for the cross spectrum their product.
    """

    def __init__(self, stored: jobs.Observed, job: jobs.TrainPosterior) -> None:
        self.boxes = BoxSet(stored.painted, stored.count)
        self._kind, self._job, self.boxes_each = SCENARIOS[job.scenario], job, job.boxes_each
        self.survey = build_survey(job.survey, self._kind.tracers) if job.survey else None
        self.points = np.arange(0, stored.count, self.boxes_each) // stored.per_point
        self.firsts = np.unique(self.points, return_index=True)[1].tolist()
        self.cosmology = self.boxes.read("parameters", range(0, stored.count, self.boxes_each))[:, : len(COSMOLOGY)]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """That of one observation."""
        return self.read(np.arange(1))[0].shape[1:]

    def read(self, rows: np.ndarray) -> Batch:
        """The observations in these rows, and their Omega_m and sigma_8. A box has the same noise every time."""
        if self._kind.data == "3d":
            return self.cubes(rows), self.cosmology[rows]
        boxes = self._boxes_of(rows)
        found = self.boxes.read_channels(self._kind.arrays, boxes)
        if isinstance(settings := self._job.posterior, SpectrumPosterior):
            columns = list(map(self.boxes.facts.get("tracers", TRACERS).index, self._kind.tracers))
            means = self.boxes.read("means", boxes)[:, columns] if settings.means else None
            found = _averaged(found, means, settings, self.boxes_each)
        if self._job.takes_logarithms:
            _require_positive(found, self._kind.arrays)
        return found, self.cosmology[rows]

    def cubes(self, rows: np.ndarray) -> np.ndarray:
        """(boxes, tracers, n, n, n): those behind these observations, through the survey."""
        boxes = self._boxes_of(rows)
        cubes = self.boxes.read_channels(self._kind.cubes, boxes)
        return observed(self.survey, cubes, self._matter, boxes) if self.survey else cubes

    def sky(self, rows: np.ndarray) -> Batch:
        """The cosmology, the cubes before the survey and, in redshift space, their shifts."""
        assert self.survey is not None
        cubes = self.boxes.read_channels(self._kind.cubes, rows)
        return self.cosmology[rows], cubes, *shifts(self.survey, self._matter, rows)

    def lazy(self, rows: Sequence[int]) -> Any:
        """Some observations as a dask array."""
        return lazy_rows(lambda chunk: self.read(chunk)[0], rows)

    @cached_property
    def _matter(self) -> BoxSet:
        return BoxSet(Path(self.boxes.facts["job"]["boxes"]), self.boxes.count)

    def _boxes_of(self, rows: np.ndarray) -> np.ndarray:
        return (rows[:, None] * self.boxes_each + np.arange(self.boxes_each)).ravel()


class TargetObservations:
    """The same of target boxes, which pass through all that a painted box does after the emulator's network."""

    def __init__(
        self, stored: jobs.Pairs, emulators: Mapping[str, Path], job: jobs.TrainPosterior, form: MapForm
    ) -> None:
        emulator = load_emulator(emulators)[0]
        self._pairs = Pairs(stored, emulator)
        self._emulator, self._job, self._form = emulator, job, form
        kind = SCENARIOS[job.scenario]
        self._survey = job.survey and build_survey(job.survey, kind.tracers)
        self._columns = list(map(emulator.tracers.index, kind.tracers))
        has_fixed_draw = self._pairs.targets.facts["job"].get("with_fixed")
        self._suffix = FIXED if has_fixed_draw and kind.astrophysics == "fixed" else ""

    def read(self, rows: np.ndarray) -> Batch:
        """The observations in these rows, and their Omega_m and sigma_8."""
        observations = [observation_of(cubes, self._job, self._form) for cubes in self.cubes(rows)[:, None]]
        return np.array(observations), self.read_parameters(rows)[:, : len(COSMOLOGY)]

    def read_parameters(self, rows: np.ndarray) -> np.ndarray:
        """Return the six parameters (rows, 6) with which the tracers were made."""
        parameters = self._pairs.boxes.read("parameters", rows)
        if self._suffix:
            parameters[:, len(COSMOLOGY) :] = Parameters()[len(COSMOLOGY) :]
        return parameters

    def summarise_catalogs(self, rows: np.ndarray, constants: jobs.CatalogSummaries) -> np.ndarray:
        """Return the summaries (rows, summaries) of the boxes' galaxy positions."""
        summaries = []
        for row in rows:
            (padded,) = self._pairs.targets.read("galaxy_positions", [row])
            summaries.append(summarise_catalog(padded[padded[:, 0] > -1], self._form.side, **dict(constants)))
        return np.array(summaries)

    def cubes(self, rows: np.ndarray) -> np.ndarray:
        """(rows, tracers, n, n, n), through the survey."""
        cubes = np.array(list(self._pairs.observed(self._emulator, rows.tolist(), self._suffix)))[:, self._columns]
        return observed(self._survey, cubes, self._pairs.boxes, rows) if self._survey else cubes


def observation_of(cubes: np.ndarray, job: jobs.TrainPosterior, form: MapForm) -> np.ndarray:
    """The one that a scenario makes of its boxes (boxes, tracers, n, n, n)."""
    kind, settings = SCENARIOS[job.scenario], job.posterior
    if kind.data == "3d":
        return cubes[0]
    boxes = [dict(zip(kind.tracers, box.astype(np.float32, copy=False), strict=True)) for box in cubes]
    if not isinstance(settings, SpectrumPosterior):
        return np.array(list(projections(boxes[0]).values()))
    found = [spectra(box, form.side, form.cic, job.effects) for box in boxes]
    power = np.array([[each[name] for name in kind.arrays] for each in found])
    means = np.array([each["means"] for each in found]) if settings.means else None
    (observation,) = _averaged(power, means, settings, len(boxes))
    # A cross spectrum can be negative where no emulated one is. That has to be counted or flagged, and stop nothing.
    return observation.clip(LEAST_POWER) if job.takes_logarithms else observation


def _averaged(power: np.ndarray, means: np.ndarray | None, settings: SpectrumPosterior, boxes_each: int) -> np.ndarray:
    """From spectra (boxes, channels, bins), and the means (boxes, tracers) of their maps."""
    power = power if settings.k_bins == "all" else power[..., : settings.k_bins]
    if means is not None:
        power = np.dstack([power, np.column_stack([means, means.prod(axis=1)])[:, : power.shape[1]]])
    return power.reshape(-1, boxes_each, *power.shape[1:]).mean(axis=1)


def _require_positive(power: np.ndarray, names: Sequence[str]) -> None:
    if (power <= 0).any():
        row, channel, index = np.argwhere(power <= 0)[0]
        raise TracerfieldError(
            f"{names[channel]} is {power[row, channel, index]:.3g} in bin {index + 1} of an observation, and has no "
            "logarithm. Set inference.pk.signed, lower k_bins, or average more boxes with inference_boxes.per_point."
        )
