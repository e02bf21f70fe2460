"""The part of a study that others share: its sets of boxes, targets, emulators and painted maps."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, get_args

from tracerfield.errors import TracerfieldError, refuse
from tracerfield.machine import has_bfloat16
from tracerfield.parameters import ASTROPHYSICS, COSMOLOGY, TRACERS, EngineName
from tracerfield.settings import jobs, sources
from tracerfield.settings.config import Settings
from tracerfield.settings.consistency import problems, source_problems
from tracerfield.settings.sections import CubeType, Precision
from tracerfield.storage import layout
from tracerfield.storage.files import digest
from tracerfield.survey.description import MapForm

TRANSFER_SETS: tuple[jobs.SetName, ...] = ("transfer", "transfer-validation")
TARGET_SETS: tuple[jobs.SetName, ...] = ("targets", "large", *TRANSFER_SETS)
BOX_SETS: tuple[jobs.SetName, ...] = (*TARGET_SETS, "training", "fiducial", "prior")
# The audit paints the boxes from the prior again, under other labels.
PAINTED_SETS: dict[jobs.SetName, jobs.SetName] = {
    "training": "training",
    "fiducial": "fiducial",
    "prior": "prior",
    "audit": "prior",
}
PaintJobs = dict[tuple[jobs.SetName, str], jobs.Paint]


class Stores:
    """The jobs that write to `results/store`, and their blocks."""

    def __init__(self, settings: Settings) -> None:
        refuse(list(source_problems(settings)))
        self.settings, self.tables, self.source = settings, sources.tables(settings), settings.source
        self.spectra = jobs.SolveSpectra(spectra=settings.spectra)
        engine = settings.engine_among(self._engines_begun())
        self.has_gpus = settings.cluster.has_gpus if settings.cluster else engine == "cuda"
        self.settings = settings = settings.model_copy(update={"engine": engine})
        refuse(list(problems(settings, self.tables.get("targets"))))
        # Thousands of jobs ask for the same few lists.
        self.blocks = cache(self._blocks)
        self.painted_blocks = cache(self._painted_blocks)

        self.boxes = {name: self._boxes(name, engine) for name in BOX_SETS}
        self.targets = self._describe_targets()
        networks = ("joint",) if settings.emulator.kind == "joint" else settings.tracers
        self.emulators = {tracer: self._emulator(tracer) for tracer in networks}
        painted = {numbers: self._painted(*numbers) for numbers in product(get_args(Precision), get_args(CubeType))}
        self.precision, cubes = self._settle(painted)
        self.painted = painted[self.precision, cubes]
        self.form = self._form()
        survey = jobs.Survey(form=self.form, effects=settings.effects, mask=sources.mask(settings))
        self.survey = survey if settings.survey else None
        self.surveyed = {key: job.model_copy(update={"survey": self.survey}) for key, job in self.painted.items()}
        shared: list[Mapping[Any, Any]] = [self.boxes, self.targets, self.emulators, self.surveyed, *painted.values()]
        self._by_key: dict[str, Any] = {job.folder.name: job for group in shared for job in group.values()}

    def stored(self, key: str) -> Any:
        """The job whose store has this hash."""
        if key not in self._by_key:
            raise TracerfieldError(f"The store {key} is not part of this study. Did the config change?")
        return self._by_key[key]

    def simulate(self, key: str, block: str) -> jobs.Simulate:
        """The job for one block of boxes, with its rows of the CAMELS table if the set has one."""
        job, span = self.stored(key), layout.Span.of(block)
        rows = self.tables[job.design.name][span.start : span.stop] if job.design.table else ()
        return job.model_copy(update={"rows": tuple(rows)})

    def count(self, name: jobs.SetName) -> int:
        """The boxes in a set. Real targets have the test sets that their source has."""
        targets, boxes = self.settings.target_boxes, self.settings.inference_boxes
        wanted = {
            "targets": targets.count,
            "large": targets.large,
            "transfer": targets.transfer,
            "transfer-validation": targets.transfer_validation,
            "training": boxes.training,
            "fiducial": boxes.fiducial_points * boxes.per_point,
            "prior": boxes.prior_points * boxes.per_point,
        }[PAINTED_SETS.get(name, name)]
        real = name in TARGET_SETS and self.source != "stand-in"
        return min(wanted, len(self.tables.get(name, ()))) if real else wanted

    def dark_matter(self, key: str, block: str) -> list[Path]:
        """The blocks of boxes behind one block of targets."""
        job, wanted = self.stored(key).boxes, layout.Span.of(block)
        blocks = self.blocks(job.design.name, self.count(job.design.name))
        return [job.folder / span.name() for span in blocks if span.start < wanted.stop and wanted.start < span.stop]

    def describe_pairs(self, name: jobs.SetName) -> jobs.Pairs:
        """Return where a target set's boxes and tracers are stored, and how many there are."""
        return jobs.Pairs(boxes=self.boxes[name].folder, targets=self.targets[name].folder, count=self.count(name))

    def pair_files(self, *sets: jobs.SetName) -> list[Path]:
        """The blocks of boxes and targets in some of the target sets."""
        files = []
        for name in sets:
            pairs = self.describe_pairs(name)
            # A real box's gas takes minutes to fetch and read, so each is a job.
            per_job = 1 if "hi" in self.settings.tracer_sources else self._per_job(name)
            targets = layout.plan(pairs.count, per_job, layout.blocks_in(pairs.targets))
            files += [pairs.boxes / span.name() for span in self.blocks(name, pairs.count)]
            files += [pairs.targets / span.name() for span in targets]
        return files

    def emulator_files(self, checkpoint: str | None = None) -> dict[str, Path]:
        """The trained emulators; by default those that paint."""
        name = f"{checkpoint or self.settings.paint_with}.safetensors"
        return {tracer: job.folder / name for tracer, job in self.emulators.items()}

    def paint_inputs(self, key: str, block: str) -> list[Path]:
        """What one painted block is made from. A survey takes the cubes that are kept, and paints only the others."""
        job, span = self.stored(key), layout.Span.of(block)
        kept = [job.ideal.folder / span.name()] if job.survey and self.has_cubes(job.ideal, span) else []
        return [job.boxes / span.name(), *job.emulators.values(), *kept]

    def has_cubes(self, job: jobs.Paint, span: layout.Span) -> bool:
        """Whether a painted block keeps them."""
        wanted = job.astrophysics.name != "training" or span.start < self.settings.keep_cubes
        return not job.survey and (wanted or (job.folder / span.name()).exists())

    def _per_job(self, name: jobs.SetName) -> int:
        most = self.settings.seeds_per_job
        return min(most, self.settings.targets_per_job) if name in TARGET_SETS else most

    def _blocks(self, name: jobs.SetName, count: int) -> list[layout.Span]:
        """The blocks that hold a set's first `count` boxes."""
        existing = layout.blocks_in(self.boxes[name].folder)
        return [span for span in layout.plan(self.count(name), self._per_job(name), existing) if span.start < count]

    def _painted_blocks(self, key: str, count: int) -> list[Path]:
        job = self.stored(key)
        spans = self.blocks(PAINTED_SETS[job.astrophysics.name], count)
        return [job.folder / span.name(self.has_cubes(job, span)) for span in spans]

    def _form(self) -> MapForm:
        settings, boxes = self.settings, self.boxes["training"]
        floors = {"galaxies": max(settings.emulator.floors.galaxies, settings.maps.galaxy_floor)}
        floors["hi"], cic = settings.emulator.floors.hi, settings.emulator.kind == "separate"
        return MapForm(boxes.side, boxes.grid, settings.redshift, cic, settings.maps.smoothing, floors)

    def _design(self, name: jobs.SetName, free: tuple[str, ...]) -> jobs.Design:
        settings = self.settings
        if self.tables.get(name):
            return jobs.Design(name=name, seed=0, table=digest(repr(self.tables[name])))
        prior = settings.prior
        if name in TRANSFER_SETS:
            return jobs.Design(name=name, seed=settings.seed, ranges=prior.ranges, log_uniform=prior.log_uniform)
        if name in TARGET_SETS:
            return jobs.Design(name=name, seed=settings.seed)
        free = COSMOLOGY + free if name == "audit" else free
        ranges = {parameter: prior.ranges[parameter] for parameter in free}
        if name == "fiducial" and free == COSMOLOGY:
            ranges = {parameter: (value, value) for parameter, value in settings.fiducial}
        return jobs.Design(
            name=name,
            seed=settings.seed,
            per_point=settings.inference_boxes.per_point,
            ranges=ranges,
            log_uniform=tuple(parameter for parameter in prior.log_uniform if parameter in free),
        )

    def _boxes(self, name: jobs.SetName, engine: EngineName) -> jobs.Simulate:
        settings = self.settings
        target_side = settings.target_boxes.side
        side = {"targets": target_side, "large": 2 * target_side}.get(name, settings.inference_boxes.side)
        return jobs.Simulate(
            spectra=self.spectra.folder / "spectra.safetensors",
            design=self._design(name, COSMOLOGY),
            side=side,
            grid=round(side / settings.voxel),
            gravity=settings.gravity,
            engine=engine,
            redshift=settings.redshift,
        )

    def _describe_targets(self) -> dict[jobs.SetName, jobs.MakeTargets]:
        settings, is_stand_in = self.settings, self.source == "stand-in"
        cubes, catalogs = sources.cube_files(settings), sources.stamp_catalogs(settings)
        return {
            name: jobs.MakeTargets(
                boxes=self.boxes[name],
                source=self.source,
                stand_in=settings.stand_in if is_stand_in else None,
                cubes=cubes,
                maps=settings.maps,
                # The stand-in's cost is its haloes, so studies of either tracer share a store of both.
                tracers=TRACERS if is_stand_in else settings.tracers,
                catalogs=catalogs,
                with_fixed=is_stand_in and name in TRANSFER_SETS,
            )
            for name in TARGET_SETS
        }

    def _emulator(self, tracer: str) -> jobs.TrainEmulator:
        return jobs.TrainEmulator(
            tracer=tracer,
            pairs=self.describe_pairs("targets"),
            voxel=self.settings.voxel,
            emulator=self.settings.emulator,
            maps=self.settings.maps if tracer == "joint" else None,
            seed=self.settings.seed,
            source=self.source,
            tracers=self.settings.tracers if tracer == "joint" else TRACERS,
        )

    def _painted(self, precision: Precision, cubes: CubeType) -> PaintJobs:
        emulators = self.emulator_files()
        return {
            (name, astrophysics): jobs.Paint(
                boxes=self.boxes[boxes].folder,
                emulators=emulators,
                astrophysics=self._design(name, free),
                precision=precision,
                cubes=cubes,
            )
            for name, boxes in PAINTED_SETS.items()
            for astrophysics, free in (("fixed", ()), ("free", ASTROPHYSICS))
        }

    def _engines_begun(self) -> Iterator[EngineName]:
        for engine in get_args(EngineName):
            if any(layout.blocks_in(self._boxes(name, engine).folder) for name in BOX_SETS):
                yield engine

    def _settle(self, painted: Mapping[tuple[Precision, CubeType], PaintJobs]) -> tuple[Precision, CubeType]:
        """`auto` is what painting has begun with, so a study keeps it on another machine; or else the fastest."""
        settings = self.settings
        for (precision, cubes), sets in painted.items():
            allowed = settings.precision in ("auto", precision) and settings.cubes in ("auto", cubes)
            if allowed and any(layout.blocks_in(job.folder) for job in sets.values()):
                return precision, cubes
        # A cluster's nodes need not have this machine's processor.
        precision = "float16" if self.has_gpus else "bfloat16" if not settings.cluster and has_bfloat16() else "float32"
        cubes = "float16" if settings.emulator.floors.fit_float16 else "float32"
        return (
            precision if settings.precision == "auto" else settings.precision,
            cubes if settings.cubes == "auto" else settings.cubes,
        )
