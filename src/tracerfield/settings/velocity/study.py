"""The velocity study as jobs and files."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from tracerfield.errors import TracerfieldError, refuse
from tracerfield.parameters import MAX_PARTICLES, EngineName, effective_seed, mesh_corner
from tracerfield.settings.config import Settings
from tracerfield.settings.velocity import jobs
from tracerfield.settings.velocity.sections import JOINT_SCENARIO, SCENARIOS
from tracerfield.splits import split
from tracerfield.storage import layout
from tracerfield.storage.files import digest
from tracerfield.suites import quijote

# In h/Mpc. It is enough for every size, so that they share their spectra.
LEAST_K_MAX = 6.0
# A posterior's coverage and the galaxies' scatter need at least this many boxes.
LEAST_IN_A_PART = 2


class VelocityStudy:
    """The jobs behind `snakemake velocity`."""

    def __init__(self, settings: Settings) -> None:
        self._study = settings
        self.settings = own = settings.velocity
        self.folder = layout.RESULTS / settings.name / "velocity"
        self.root = own.quijote and own.quijote.expanduser()
        table = own.table.expanduser() if own.table else self.root and quijote.find_table(self.root)
        self.table = quijote.read_table(table) if table else []
        self._particles = own.boxes.grid * own.gravity.particles_per_voxel
        k_max = max(LEAST_K_MAX, round(mesh_corner(self._particles, own.boxes.side)) + 1)
        self.spectra = jobs.SolveSpectra(k_max=k_max, nodes=own.spectrum_nodes)
        begun = (engine for engine in get_args(EngineName) if layout.blocks_in(self._boxes(engine).folder))
        self.engine = settings.engine_among(begun)
        self.boxes = self._boxes(self.engine)
        refuse(list(self._problems()))

    @property
    def blocks(self) -> list[Path]:
        """Those of all the boxes."""
        boxes, folder = self.settings.boxes, self.boxes.folder
        return [folder / span.name() for span in layout.plan(boxes.count, boxes.per_job, layout.blocks_in(folder))]

    def make_boxes(self, block: str) -> jobs.MakeBoxes:
        """The job for one block, with its rows of the table."""
        return self.boxes.model_copy(update={"rows": tuple(self.table[slice(*layout.Span.of(block))])})

    def train_posterior(self, scenario: str) -> jobs.TrainPosterior:
        """The job for one of `SCENARIOS`."""
        own = self.settings
        return jobs.TrainPosterior(
            scenario=scenario,
            data=self._data,
            distances=own.distances if scenario.endswith("v") else None,
            posterior=own.inference.spectra if scenario.startswith("pk") else own.inference.fields,
            seed=self._study.seed,
        )

    def train_flow(self) -> jobs.TrainFlow:
        """The job that trains the model of the field."""
        return jobs.TrainFlow(data=self._data, flow=self.settings.flow, seed=self._study.seed)

    def test_flow(self) -> jobs.TestFlow:
        """The job that calibrates and tests the joint posterior."""
        return jobs.TestFlow(
            flow=self.folder / "flow.safetensors",
            posterior=self.folder / JOINT_SCENARIO / "posterior.safetensors",
            sampling=self.settings.sampling,
        )

    def write_report(self) -> jobs.WriteReport:
        """The job behind the tables and velocity.html, which is passed on and so holds no paths."""
        described = self.settings.model_dump(mode="json", exclude={"quijote", "table"})
        return jobs.WriteReport(
            posteriors=tuple(self.folder / scenario / "posterior.safetensors" for scenario in SCENARIOS),
            flow=self.test_flow().flow,
            fields=self.folder / "tests.safetensors",
            name=self._study.name,
            size=self._study.size,
            settings=described | {"seed": self._study.seed, "engine": self.engine, "quijote_table": bool(self.table)},
        )

    def require_today(self) -> None:
        """`redshift` moves the paper's boxes, and must not seem to move these."""
        if self._study.redshift:
            raise TracerfieldError("redshift: the velocity study is at z = 0. Run it with `--config redshift=0`.")

    def missing_files(self) -> Iterator[str]:
        """Those of Quijote, among the boxes that are still to be made."""
        if not self.root:
            return
        made = layout.boxes_made(self.boxes.folder)
        left = [index for index in range(self.settings.boxes.count) if index not in made]
        for kind in ["snapshot"] + ["catalogue"] * self.boxes.haloes:
            if missing := [str(index) for index in left if not quijote.find(self.root, kind, index)]:
                place = self.root / quijote.FOLDERS[kind][0].format("<box>")
                yield f"velocity.quijote: {len(missing)} boxes lack {place}: {', '.join(missing[:20])}."

    @property
    def _data(self) -> jobs.Data:
        own = self.settings
        return jobs.Data(
            boxes=self.boxes.folder,
            **own.boxes.model_dump(exclude={"per_job"}),
            **own.model_dump(include={"galaxies", "bias"}),
            galaxy_count=own.galaxy_count,
            source="Quijote N-body" if self.root else "particle-mesh",
        )

    def _boxes(self, engine: EngineName) -> jobs.MakeBoxes:
        own = self.settings
        run = jobs.Run(spectra=self.spectra.folder / "spectra.safetensors", gravity=own.gravity, engine=engine)
        return jobs.MakeBoxes(
            run=None if self.root else run,
            haloes=own.galaxies == "haloes",
            seed=self._study.seed,
            table=digest(repr(self.table)) if self.table else None,
            side=own.boxes.side,
            grid=own.boxes.grid,
            bias=own.bias,
            galaxy_count=own.galaxy_count,
        )

    def _problems(self) -> Iterator[str]:
        own, boxes = self.settings, self.settings.boxes
        if self.root and boxes.side != quijote.SIDE:
            yield "velocity.boxes.side: Quijote's boxes are 1000 Mpc/h. Use size: full, or `table` without `quijote`."
        if (own.table or self.root) and len(self.table) < boxes.count:
            yield f"velocity.boxes.count: {boxes.count} are asked for, but the table has {len(self.table)}. Lower it."
        phases = range(min(boxes.count, 10_000))
        if min(map(len, split(map(effective_seed, phases) if self.table else phases, boxes.split))) < LEAST_IN_A_PART:
            yield f"velocity.boxes.count: each part of the split needs {LEAST_IN_A_PART} boxes or more. Raise it."
        if not self.root and self._particles > (limit := min(MAX_PARTICLES[self.engine], MAX_PARTICLES["cpu"])):
            yield f"velocity.gravity.particles_per_voxel: the {self.engine} engine takes {limit}^3 particles at most."
