"""A study as jobs and files. The Snakefile asks; this answers."""

from collections.abc import Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from tracerfield.errors import TracerfieldError, refuse
from tracerfield.parameters import ASTROPHYSICS, CAMELS_RANGES, MIN_TEST_BOXES
from tracerfield.settings import described, jobs, target_split
from tracerfield.settings.base import Section
from tracerfield.settings.config import load, merged
from tracerfield.settings.consistency import can_train, cautions, scenario_problems, training_boxes
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.stores import Stores
from tracerfield.settings.velocity.study import VelocityStudy
from tracerfield.storage import layout

CHECKPOINTS = ("best-loss", "best-pk")
SERIAL_RULES = ("tables", "contours", "maps", "report", "velocity_report", "gpu_trial")
# All else waits for each of these, so even a laptop gives them two cores.
LONE_RULES = ("spectra", "velocity_spectra", "velocity_flow", "velocity_tests")
# The further training that leaves the survey out.
IDEAL = "ideal"
# The further training on boxes of the targets' size, over their whole prior, and the most boxes that it learns from.
COMPANION, MAX_COMPANION_BOXES = "companion", 20_000


class Study(Stores):
    """The jobs that a config asks for. A bad config raises an error that lists its faults."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(settings := load(config))
        self.velocity = VelocityStudy(settings)
        self.folder = layout.RESULTS / settings.name
        self.scenarios = list(dict.fromkeys(settings.scenarios))
        self._config = config
        # Thousands of jobs ask for the same few.
        self.held_out = cache(partial(target_split.select_test_boxes, self))
        self.tuning_targets = cache(partial(target_split.select_tuning_boxes, self))
        mismatches = (text for name in self.scenarios for text in target_split.describe_prior_mismatches(self, name))
        self.cautions = (*cautions(settings), *dict.fromkeys(mismatches))
        # The tables that are also written for people.
        self.pages = ("summary", "fom", "bias", "calibration", "transfer", "emulator") + ("survey",) * bool(self.survey)

    def threads(self, rule: str) -> int:
        """The cores of each job of a rule."""
        if (
            rule in SERIAL_RULES
            or (rule, self.settings.engine) == ("simulate", "fastpm")
            or (rule == "targets" and self.source != "stand-in")
        ):
            return 1
        return max(self.settings.threads_per_job, 2 if rule in LONE_RULES else 1)

    def require_targets(self) -> None:
        """The paper's study needs this to pass, and the velocity study does not."""
        if self.source == "stand-in" and self.settings.targets is None:
            raise TracerfieldError(
                f"targets: size {self.settings.size} needs `camels: DIR` or `targets: stand-in`, so that no allocation "
                "is spent on the stand-in by accident."
            )

    def evaluate_emulator(self, checkpoint: str) -> jobs.EvaluateEmulator:
        """The job that tests one checkpoint."""
        large = self.describe_pairs("large") if self.count("large") else None
        return jobs.EvaluateEmulator(models=self.emulator_files(checkpoint), large=large)

    def train_posterior(self, scenario: str, ideal: bool = False) -> jobs.TrainPosterior:
        """The job that trains one scenario, whether or not the config lists it; if `ideal`, without any survey."""
        settings = self.settings
        refuse(list(scenario_problems(settings, scenario)))
        return jobs.TrainPosterior(
            scenario=scenario,
            training=self._observed(scenario, "training", ideal),
            posterior=settings.posterior(scenario),
            mixed_precision=self.precision != "float32" and SCENARIOS[scenario].data == "3d",
            survey=None if ideal else self.survey,
            bounds=(settings.prior.ranges["omega_m"], settings.prior.ranges["sigma_8"]),
            seed=settings.seed,
            source=self.source,
            tuning=self.tuning_targets(scenario),
        )

    def repeat_training(self, scenario: str, run: str) -> jobs.RepeatTraining:
        """The job that trains one scenario again. `run` is "<boxes>-<seed>", `IDEAL` or `COMPANION`."""
        if run == COMPANION:
            return self._companion.describe_companion_training(scenario)
        job = self.train_posterior(scenario, ideal := run == IDEAL)
        if not ideal:
            boxes, seed = map(int, run.split("-"))
            job = job.model_copy(update={"seed": seed, "training": job.training.model_copy(update={"count": boxes})})
        fiducial, prior = self._observed(scenario, "fiducial", ideal), self._observed(scenario, "prior", ideal)
        return jobs.RepeatTraining(training=job, fiducial=fiducial, prior=prior)

    def repeats(self, scenario: str) -> list[Path]:
        """The results of a scenario's further trainings: from other seeds, then on half its boxes, a quarter, ..."""
        job = self.train_posterior(scenario)
        settings, boxes, per_point = job.posterior, job.training.count, job.training.per_point
        runs = [(boxes, job.seed + more) for more in range(1, settings.trainings)]
        smaller = (boxes // per_point // 2**times for times in range(1, settings.halvings + 1))
        runs += [(points * per_point, job.seed) for points in smaller if can_train(settings, points)]
        return [self._repeat(scenario, f"{count}-{seed}") for count, seed in runs]

    def evaluate_posterior(self, scenario: str) -> jobs.EvaluatePosterior:
        """The job that tests one scenario."""
        return jobs.EvaluatePosterior(
            model=self.folder / "scenarios" / scenario / "posterior.safetensors",
            fiducial=self._observed(scenario, "fiducial"),
            prior=self._observed(scenario, "prior"),
            mislabelled=self._observed(scenario, "audit"),
            emulators=self.emulator_files(),
            held_out=self.held_out(scenario),
            cubes=self._observed(scenario, "prior", ideal=True),
            form=self.form,
            companion=self.find_companion(scenario),
        )

    def find_companion(self, scenario: str) -> Path | None:
        """Return the companion's metrics, if only it has enough real target boxes to test the scenario's method."""
        if scenario not in self._companion_candidates or self._companion.count_test_boxes(scenario) < MIN_TEST_BOXES:
            return None
        return self._repeat(scenario, COMPANION)

    def count_test_boxes(self, scenario: str) -> int:
        """Return how many held-out boxes of the `targets` set lie in the scenario's prior and have its side."""
        return len(held_out.rows) if (held_out := self.held_out(scenario).get("targets")) else 0

    def stored(self, key: str) -> Any:
        """The job whose store has this hash, in this study or in its companion."""
        if key not in self._by_key and self._companion_candidates and key in self._companion._by_key:
            return self._companion.stored(key)
        return super().stored(key)

    def describe_companion_training(self, scenario: str) -> jobs.RepeatTraining:
        """Return the job that trains on emulated maps alone, and tests on this study's held-out targets."""
        return jobs.RepeatTraining(
            training=self.train_posterior(scenario).model_copy(update={"tuning": None}),
            fiducial=self._observed(scenario, "fiducial"),
            prior=self._observed(scenario, "prior"),
            transfer=jobs.TransferTest(
                emulators=self.emulator_files(), held_out=self.held_out(scenario), form=self.form
            ),
        )

    def posterior_inputs(self, job: jobs.TrainPosterior | jobs.RepeatTraining | jobs.EvaluatePosterior) -> list[Path]:
        """The painted blocks and targets that a job reads; and in redshift space, the boxes with their velocities."""
        is_companion = isinstance(job, jobs.RepeatTraining) and job.transfer
        return (self._companion if is_companion else self)._list_posterior_inputs(job)

    def _list_posterior_inputs(self, job: Section) -> list[Path]:
        parts = [*dict(job).values(), *(dict(job.training).values() if isinstance(job, jobs.RepeatTraining) else ())]
        files = []
        for observed in dict.fromkeys(part for part in parts if isinstance(part, jobs.Observed)):
            painted = self.stored(observed.painted.name)
            files += (blocks := self.painted_blocks(observed.painted.name, observed.count))
            if self.survey and self.survey.effects.redshift_space:
                files += [painted.boxes / layout.Span.of(block.name).name() for block in blocks]
        target_sets: list[jobs.SetName] = []
        for part in (job, *parts):
            if isinstance(part, jobs.TransferTest):
                target_sets += part.held_out
            if isinstance(part, jobs.TuningTargets):
                target_sets.append(self.stored(part.pairs.boxes.name).design.name)
        return [*files, *self.pair_files(*target_sets), *(self.emulator_files().values() if target_sets else ())]

    def gpu_trial(self) -> jobs.GpuTrial:
        """The job that tries the site's way of asking for a GPU."""
        return jobs.GpuTrial(cluster=self.settings.cluster)

    def write_tables(self) -> jobs.WriteTables:
        """The job behind the tables."""
        return jobs.WriteTables(
            metrics=tuple(folder / "metrics.json" for folder in self.draw_contours().scenarios),
            repeats=tuple(path for scenario in self.scenarios for path in self.repeats(scenario)),
            ideal=tuple(self._repeat(scenario, IDEAL) for scenario in self.scenarios if self.survey),
            effects=self.settings.effects,
            redshift=self.settings.redshift,
            cautions=self.cautions,
            emulators=tuple(self.folder / "emulators" / f"{checkpoint}.json" for checkpoint in CHECKPOINTS),
            painted_with=self.settings.paint_with,
            size=self.settings.size,
            prior=self.settings.prior,
            source=self.source,
        )

    def draw_contours(self) -> jobs.DrawContours:
        """The job that draws the posteriors."""
        folders = tuple(self.folder / "scenarios" / scenario for scenario in self.scenarios)
        tables, setting = self.folder / "tables", described.setting(self.settings)
        return jobs.DrawContours(scenarios=folders, tables=tables, source=self.source, setting=setting)

    def write_page(self) -> jobs.WritePage:
        """The job that writes report.html."""
        painted = self.painted["training", "free"]
        settings = self.settings.model_copy(update={"precision": painted.precision, "cubes": painted.cubes})
        return jobs.WritePage(
            **dict(self.draw_contours()),
            name=settings.name,
            size=settings.size,
            settings=described.science(settings),
            departures=described.departures(settings),
            pages=self.pages,
            cautions=self.cautions,
        )

    def draw_maps(self) -> jobs.DrawMaps:
        """The job that draws the maps of the checkpoints that paint."""
        evaluation = self.folder / "emulators" / f"{self.settings.paint_with}.json"
        return jobs.DrawMaps(evaluation=evaluation, source=self.source)

    @cached_property
    def _companion_candidates(self) -> list[str]:
        """The free scenarios that lack real test boxes, and whose settings also suit boxes of the targets' side."""
        settings = self.settings
        if self.source == "stand-in" or len(target_split.split_targets(self)[2]) < MIN_TEST_BOXES:
            return []
        if settings.effects.masked and settings.inference_boxes.side != settings.target_boxes.side:
            return []
        return [
            name
            for name in self.scenarios
            if SCENARIOS[name].astrophysics == "free"
            and target_split.observes_single_boxes(self, name)
            and getattr(settings.posterior(name), "k_bins", "all") == "all"
            and self.count_test_boxes(name) < MIN_TEST_BOXES
        ]

    @cached_property
    def _companion(self) -> Study:
        """The same targets and emulators, with inference boxes of the targets' side, over the range of their table."""
        settings, boxes = self.settings, self.settings.inference_boxes
        prior = {}
        for name, (lowest, highest) in CAMELS_RANGES.items():
            values = [getattr(box.parameters, name) for box in self.tables["targets"][: self.count("targets")]]
            own_low, own_high = settings.prior.ranges[name]
            limits = max(lowest, min(own_low, *values)), min(highest, max(own_high, *values))
            prior[name] = {"range": limits, "scale": "log" if name in ASTROPHYSICS else "linear"}
        changes = {
            "prior": prior,
            "scenarios": self._companion_candidates,
            "inference_boxes": {
                "side": settings.target_boxes.side,
                "training": min(boxes.training, MAX_COMPANION_BOXES // boxes.per_point * boxes.per_point),
            },
            "target_boxes": {"large": 0, "transfer": 0},
            "engine": settings.engine,
            "precision": self.precision,
            "cubes": self.painted["training", "free"].cubes,
        }
        return Study(merged(self._config, changes))

    def _repeat(self, scenario: str, run: str) -> Path:
        return self.folder / "scenarios" / scenario / "repeats" / run / "metrics.json"

    def _observed(self, scenario: str, name: jobs.SetName, ideal: bool = False) -> jobs.Observed:
        """Cubes are stored without the survey, which acts on them as they are read."""
        kind = SCENARIOS[scenario]
        return jobs.Observed(
            painted=(self.painted if ideal or kind.data == "3d" else self.surveyed)[name, kind.astrophysics].folder,
            count=training_boxes(self.settings, scenario) if name == "training" else self.count(name),
            per_point=self.settings.inference_boxes.per_point,
        )
