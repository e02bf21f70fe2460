"""What each of the velocity study's jobs is told, as in `settings/jobs.py`."""

from pathlib import Path
from typing import Any

from tracerfield.parameters import EngineName
from tracerfield.settings.base import Section
from tracerfield.settings.jobs import Shared
from tracerfield.settings.sections import Dynamics, Range
from tracerfield.settings.velocity import sections
from tracerfield.suites.quijote import QuijoteBox

# The tables that are also written for people.
PAGES = ("velocity", "velocity_parameters", "velocity_calibration", "velocity_galaxies", "velocity_checks")


class SolveSpectra(Shared):
    """CLASS over Quijote's hypercube."""

    stage = "velocity-spectra"
    version: int = 1
    k_max: float
    nodes: int


class Run(Section):
    """How our own boxes are run."""

    spectra: Path
    gravity: Dynamics
    engine: EngineName


class MakeBoxes(Shared):
    """Velocity fields, and both kinds of galaxy."""

    stage = "velocity-boxes"
    version: int = 1
    run: Run | None  # without one, Quijote's snapshots are read
    haloes: bool
    seed: int
    table: str | None  # the digest of Quijote's table, which then gives the cosmologies and seeds
    side: float
    grid: int
    bias: Range
    galaxy_count: int
    rows: tuple[QuijoteBox, ...] = ()  # this block's share of the table


class Data(Section):
    """The boxes that a network learns from, and is tested on."""

    boxes: Path
    count: int
    split: tuple[float, float, float, float]
    side: float
    grid: int
    galaxies: sections.GalaxyKind
    galaxy_count: int
    bias: Range
    source: str


class TrainPosterior(Section):
    """One scenario's posterior, and its test."""

    version: int = 2
    scenario: str
    data: Data
    distances: sections.Distances | None
    posterior: sections.Posterior
    seed: int


class TrainFlow(Section):
    """The model of the velocity field."""

    version: int = 1
    data: Data
    flow: sections.Flow
    seed: int


class TestFlow(Section):
    """The joint posterior: calibrated for single galaxies, and tested."""

    version: int = 1
    flow: Path
    posterior: Path
    sampling: sections.Sampling


class WriteReport(Section):
    """The tables, the figures and velocity.html."""

    version: int = 2
    posteriors: tuple[Path, ...]
    flow: Path
    fields: Path
    name: str
    size: str
    settings: dict[str, Any]
