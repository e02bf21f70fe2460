"""An exported posterior of the first study, on a user's cubes or catalogue."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from tracerfield.errors import TracerfieldError
from tracerfield.inference.regions import DensityGrid
from tracerfield.learning.neighbours import summarise_catalog
from tracerfield.learning.network import seeded
from tracerfield.models.cubes import Preparation, Source
from tracerfield.models.gate import read_validation, require_validated
from tracerfield.models.inferred import Inferred
from tracerfield.parameters import COSMOLOGY, LABELS
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.stages.networks import (
    CATALOG,
    FINAL,
    Training,
    build_familiarity,
    load_posteriors,
    observe,
    select_checked_features,
)
from tracerfield.storage.tensors import read_measured
from tracerfield.suites.positions import AXES, axis_order
from tracerfield.survey.description import MapForm
from tracerfield.survey.observing import Survey

# The first is enough for the ends of a 95% interval.
LEAST_SAMPLES, MOST_SAMPLES = 100, 10**6
PLOTTED_CELLS = 200
STAND_IN_NOTE = "The model learnt from a stand-in halo model. Its result describes that, and not the sky."


class CosmologyModel:
    """It needs its `tracers`. `form` has its box and grid, `prior` the ranges, and `validation` its status."""

    def __init__(self, posterior: Path, familiarity: Path, tested: Mapping[str, Any]) -> None:
        self._posteriors, self._job, _ = load_posteriors(posterior)
        arrays, facts = read_measured(familiarity, posterior)
        self.tracers, self.form = SCENARIOS[self._job.scenario].tracers, MapForm(**facts["form"])
        self.prior = dict(zip(COSMOLOGY, self._job.bounds, strict=True))
        self.validation = read_validation(tested)
        self._validations = {FINAL: self.validation}
        if CATALOG in self._posteriors:
            self._validations[CATALOG] = read_validation(tested["catalog"])
        self._checks = {
            training: build_familiarity(self._job, self.form.grid).load(
                {
                    name.removeprefix(training.prefix): arrays[name]
                    for name in arrays
                    if name.startswith(training.prefix)
                }
            )
            for training in self._validations
        }
        mask = torch.tensor(arrays["mask"]) if "mask" in arrays else None
        self._survey = Survey(self.form, self._job.effects, self.tracers, mask)
        self._described: dict[str, Any] = {
            "name": self._job.scenario,
            "digest": facts["made_by"],
            "targets": self._job.source,
        }
        self._described |= {"prior": self.prior, "maps": facts["form"], "hi": facts["hi"], "tested": tested}
        self._described["survey"] = self._job.survey and asdict(self._job.effects)

    def infer(
        self,
        *,
        box: float,
        galaxies: Source | None = None,
        hi: Source | None = None,
        catalog: Source | None = None,
        hi_unit: str | None = None,
        columns: Sequence[str] = tuple(AXES),
        line_of_sight: Literal["x", "y", "z"] = "x",
        samples: int = 10_000,
        seed: int = 1,
        allow_unvalidated: bool = False,
    ) -> Inferred:
        """The posterior of one periodic box of side `box` (Mpc/h).

        `galaxies` (per voxel) and `hi` are cubes, and `catalog` is positions (n, 3) in Mpc/h, in place of the first.
        Each is an array or a file. HI is in `hi_unit`, or else the unit that its file records, or else mK.
        Without `allow_unvalidated`, a model that has not passed validation and out-of-distribution data are errors.
        """
        if not LEAST_SAMPLES <= samples <= MOST_SAMPLES:
            raise TracerfieldError(f"samples must be {LEAST_SAMPLES} to {MOST_SAMPLES:,}, not {samples}.")
        self._require_tracers({"galaxies": galaxies, "hi": hi}, catalog)
        preparation, cubes = Preparation(self._survey, self._job.boxes_each, axis_order(line_of_sight)), []
        positions = None if catalog is None else _positions(catalog, columns)
        for tracer, usual in zip(self.tracers, self._checks[FINAL].rms_ranges, strict=True):
            if (source := hi if tracer == "hi" else galaxies) is None:
                given = preparation.gridded(np.asarray(positions), box)
            else:
                given = preparation.cubes(source, tracer, box, hi_unit)
            cubes.append(preparation.maps(given, tracer, usual))
        training, catalog_summaries = self._select_posterior(positions, preparation.notes)
        maps, network = np.stack(cubes, 1), self._posteriors[training]
        observation = observe(self._posteriors, training, maps, catalog_summaries, self._job, self.form)
        verdict = self._checks[training].check(*select_checked_features(network, maps, observation))
        validation = self._validations[training]
        unvalidated = require_validated(validation, verdict.faults, allow_unvalidated)
        if self._job.source == "stand-in":
            preparation.notes.append(STAND_IN_NOTE)
        with seeded(seed):
            (posterior,) = network.given(observation)
            draws, acceptance = posterior.sample(samples)
        margin = np.ptp(draws, axis=0) / 5
        low, high = np.clip([draws.min(0) - margin, draws.max(0) + margin], *posterior.bounds.T)
        grid = DensityGrid.tabulate(posterior.log_density, np.linspace(low, high, PLOTTED_CELLS + 1).T)
        log_density = posterior.log_density(draws) - np.log(acceptance)
        description = self._described | {"summaries": training.summaries}
        notes = tuple(preparation.notes)
        return Inferred(draws, log_density, acceptance, grid, verdict, notes, description, validation, unvalidated)

    def _select_posterior(self, positions: np.ndarray | None, notes: list[str]) -> tuple[Training, np.ndarray | None]:
        """Return the posterior for these data and any catalogue summaries, and say in `notes` which it is."""
        if positions is None or CATALOG not in self._posteriors:
            return FINAL, None
        if self._validations[CATALOG].status != "passed" and self.validation.status == "passed":
            notes.append("Only their map was used, since the posterior for catalogues has not passed validation.")
            return FINAL, None
        assert self._job.tuning is not None and self._job.tuning.catalog is not None
        notes.append("Their neighbour counts, which resolve the inside of a voxel, were used too.")
        return CATALOG, summarise_catalog(positions, self.form.side, **dict(self._job.tuning.catalog))

    def _require_tracers(self, cubes: Mapping[str, Source | None], catalog: Source | None) -> None:
        given = [tracer for tracer, cube in cubes.items() if cube is not None]
        if catalog is not None:
            if "galaxies" in given:
                raise TracerfieldError("Give the galaxies as a cube or as a catalogue, but not as both.")
            given.insert(0, "galaxies")
        if tuple(given) != self.tracers:
            needed, had = (" and ".join(LABELS[name] for name in names) for names in (self.tracers, given))
            raise TracerfieldError(
                f"The model {self._job.scenario} expects {needed}, but was given {had or 'nothing'}."
            )


def _positions(catalog: Any, columns: Sequence[str]) -> np.ndarray:
    if not isinstance(catalog, str | Path):
        return catalog
    # Slow to import.
    from tracerfield.suites.catalog_file import read_positions

    return read_positions(Path(catalog), columns)
