"""What each job is told. A job sees nothing else, so no setting can change a result unnoticed.

Snakemake does not see edits to the package: raise a job's `version` when its output changes.
"""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from tracerfield.parameters import TRACERS, EngineName
from tracerfield.settings import sections
from tracerfield.settings.base import Section, unwritten
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.storage.files import digest
from tracerfield.storage.layout import STORE
from tracerfield.suites.camels_table import Box
from tracerfield.survey.description import Effects, MapForm

# The place of each name gives the set its seeds, so new ones go at the end.
SetName = Literal["targets", "large", "training", "fiducial", "prior", "transfer", "transfer-validation", "audit"]


class Shared(Section):
    """A job whose output studies share, in a folder named by the hash of what determines it."""

    stage: ClassVar[str]

    @property
    def folder(self) -> Path:
        """`results/store/<stage>/<hash>`."""
        return STORE / self.stage / digest(self.model_dump_json(exclude={"rows"}))


class Design(Section):
    """How a set's boxes get their parameters and seeds. A parameter without a range is fiducial."""

    name: SetName
    seed: int
    per_point: int = 1
    ranges: dict[str, sections.Range] = Field(default_factory=dict)
    table: str | None = None  # the digest of a CAMELS table, which then replaces all the above
    log_uniform: tuple[str, ...] = unwritten(())


class SolveSpectra(Shared):
    """CLASS at each node in Omega_m."""

    stage = "spectra"
    version: int = 1
    spectra: sections.Spectra


class Simulate(Shared):
    """Dark-matter boxes."""

    stage = "boxes"
    version: int = 1
    spectra: Path
    design: Design
    side: float
    grid: int
    gravity: sections.Gravity
    engine: EngineName
    redshift: float = unwritten(0.0)
    rows: tuple[Box, ...] = ()  # this block's share of the design's table


class CubeFile(Section):
    """A user's maps or catalogues of one tracer, or their mask."""

    path: Path
    stamp: str


class MakeTargets(Shared):
    """Tracer maps for a set of boxes."""

    stage = "targets"
    version: int = 2
    boxes: Simulate
    source: str
    stand_in: sections.StandIn | None
    cubes: dict[str, CubeFile]
    maps: sections.TracerMaps
    tracers: tuple[str, ...] = unwritten(TRACERS)
    catalogs: CubeFile | None = unwritten(None)
    with_fixed: bool = unwritten(False)  # the stand-in's second draw has the fiducial astrophysics

    @property
    def stores_positions(self) -> bool:
        """Whether each box keeps its galaxies' positions, beside their maps."""
        return bool(self.catalogs) or (self.source == "camels" and self.tracers == ("galaxies",))


class Pairs(Section):
    """The first boxes of a set, with their targets."""

    boxes: Path
    targets: Path
    count: int


class TrainEmulator(Shared):
    """The emulator of one tracer, or of both."""

    stage = "emulators"
    version: int = 1
    tracer: str  # or "joint"
    pairs: Pairs
    voxel: float
    emulator: sections.Emulator
    maps: sections.TracerMaps | None = None  # for a joint emulator, which smooths what it draws
    seed: int
    source: str
    tracers: tuple[str, ...] = unwritten(TRACERS)  # those of a joint emulator


class EvaluateEmulator(Section):
    """One checkpoint of the emulators, on their test split and on larger boxes."""

    version: int = 3
    models: dict[str, Path]
    large: Pairs | None


class Survey(Section):
    """All that turns an emulator's maps into observed ones."""

    form: MapForm
    effects: Effects = Effects()
    mask: CubeFile | None = None


class Paint(Shared):
    """Tracer maps, projections and spectra for a set of boxes; or, through a survey, only the last two."""

    stage = "painted"
    version: int = 2
    boxes: Path
    emulators: dict[str, Path]
    astrophysics: Design  # if it has ranges for the cosmology too, its draws replace the boxes' own
    precision: sections.Precision
    cubes: sections.CubeType = unwritten("float32")
    survey: Survey | None = unwritten(None)

    @property
    def ideal(self) -> Paint:
        """The same boxes without the survey."""
        return self.model_copy(update={"survey": None})


class Observed(Section):
    """The first boxes of a painted set."""

    painted: Path
    count: int
    per_point: int


class CatalogSummaries(Section):
    """The constants of `learning/neighbours.py`."""

    smallest_radius: float = 0.0125  # Mpc/h
    radius_count: int = 19  # each is sqrt(2) times the last


class TuningTargets(Section):
    """The target boxes that fine-tune and recalibrate a posterior, and the schedule of that training."""

    pairs: Pairs
    training_rows: tuple[int, ...]
    validation_rows: tuple[int, ...]
    emulators: dict[str, Path]
    form: MapForm
    catalog: CatalogSummaries | None  # for a second posterior, which also sees inside the voxels
    relative_learning_rate: float = 0.1
    batch_size: int = 64
    min_epochs: int = 10
    min_steps: int = 40
    total_weight_decay: float = 0.1
    input_noise: float = 0.12  # the deviation that is added to each whitened statistic


class TrainPosterior(Section):
    """One scenario's posterior."""

    version: int = 1
    scenario: str
    training: Observed
    posterior: sections.SpectrumPosterior | sections.MapPosterior
    mixed_precision: bool = unwritten(False)
    survey: Survey | None = unwritten(None)
    bounds: tuple[sections.Range, sections.Range]
    seed: int
    source: str
    tuning: TuningTargets | None = unwritten(None)

    @property
    def effects(self) -> Effects:
        """Those of its survey, if it has one."""
        return self.survey.effects if self.survey else Effects()

    @property
    def boxes_each(self) -> int:
        """The boxes in one observation."""
        return self.training.per_point if isinstance(self.posterior, sections.SpectrumPosterior) else 1

    @property
    def has_fresh_noise(self) -> bool:
        """Whether its survey gives each epoch other maps. Spectra and projections are stored with their noise."""
        kind = SCENARIOS[self.scenario]
        return kind.data == "3d" and any(map(self.effects.is_random, kind.tracers))

    @property
    def takes_logarithms(self) -> bool:
        """Whether its spectra have to be positive."""
        own = self.posterior
        return (
            isinstance(own, sections.SpectrumPosterior) and own.encoder == "paper" and not (own.signed or self.survey)
        )


class HeldOut(Section):
    """Target boxes that nothing learns from."""

    pairs: Pairs
    rows: tuple[int, ...]


class TransferTest(Section):
    """The held-out target boxes of a scenario, by set, and how they become its maps."""

    emulators: dict[str, Path]
    held_out: dict[SetName, HeldOut]
    form: MapForm


class RepeatTraining(Section):
    """A scenario's training from another seed, on fewer boxes, without the survey, or as its companion."""

    version: int = 1
    training: TrainPosterior
    fiducial: Observed
    prior: Observed
    transfer: TransferTest | None = unwritten(None)  # for the companion


class EvaluatePosterior(TransferTest):
    """One scenario's FoM, bias and coverage; its label audit; its transfer test; and its check of new data."""

    version: int = 4
    model: Path
    fiducial: Observed
    prior: Observed
    mislabelled: Observed
    cubes: Observed  # those of the boxes from the prior
    companion: Path | None  # its metrics


class WriteTables(Section):
    """The tables."""

    version: int = 4
    metrics: tuple[Path, ...]
    repeats: tuple[Path, ...]
    ideal: tuple[Path, ...]  # with a survey, each scenario's results without it
    effects: Effects
    redshift: float
    cautions: tuple[str, ...]
    emulators: tuple[Path, ...]
    painted_with: str
    size: str
    prior: sections.Prior
    source: str


class DrawContours(Section):
    """The figures of the posteriors at the fiducial cosmology."""

    version: int = 2
    scenarios: tuple[Path, ...]
    tables: Path
    source: str
    setting: str


class WritePage(DrawContours):
    """The other figures of the posteriors, and report.html."""

    name: str
    size: str
    settings: dict[str, Any]
    departures: tuple[dict[str, str], ...]
    pages: tuple[str, ...]
    cautions: tuple[str, ...]


class DrawMaps(Section):
    """The figures of target and emulated maps."""

    version: int = 4
    evaluation: Path
    source: str


class GpuTrial(Section):
    """A check of the site's settings. It runs again when they change."""

    cluster: sections.Cluster | None
