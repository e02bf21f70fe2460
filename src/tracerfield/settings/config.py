"""From a user's config to validated settings: the paper's recipe, then `size`, the later recipes, and the rest."""

from collections.abc import Iterator, Mapping
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import MAX_REDSHIFT, TRACERS, EngineName
from tracerfield.settings import sections
from tracerfield.settings.base import Section, as_list, require_one_of
from tracerfield.settings.scenarios import DATA, SCENARIOS, restrict_to_tracers
from tracerfield.settings.survey import Survey
from tracerfield.settings.velocity.sections import Velocity
from tracerfield.survey.description import Effects

SIZES = ("demo", "workstation", "full")
# Each is laid over those after it.
RECIPES = ("default", "baseline", "paper")
# A study that asks for few test boxes, or none, is not given a recipe's many boxes for fine-tuning.
MAX_TUNING_BOXES_PER_TEST_BOX = 3
POSTERIORS: dict[str, type[sections.SpectrumPosterior | sections.MapPosterior]] = {
    "pk": sections.SpectrumPosterior,
    "2d": sections.MapPosterior,
    "3d": sections.MapPosterior,
}


def _known_scenario(name: str) -> str:
    require_one_of(name, SCENARIOS, "scenario")
    return name


def _known_data(name: str) -> str:
    require_one_of(name, DATA, "kind of data")
    return name


def _normalise_tracers(names: tuple[str, ...]) -> tuple[str, ...]:
    lower_case_names = [name.lower() for name in names]
    for name in lower_case_names:
        require_one_of(name, TRACERS, "tracer")
    return tuple(name for name in TRACERS if name in lower_case_names)


def _folder_name(name: Any) -> str:
    if isinstance(name, float):
        raise ValueError(f"it was read as the number {name}, which may have lost digits. Put it in quotes.")
    text = str(name)
    if text.lower() == "store" or not text[:1].isalnum() or not all(c.isalnum() or c in "._-" for c in text):
        raise ValueError("use letters, digits, '.', '_' and '-', starting with a letter or digit, and not 'store'.")
    return text


ScenarioName = Annotated[str, AfterValidator(_known_scenario)]


class Settings(Section):
    """Everything that defines a study. docs/reference.py turns these docstrings into the manual's page."""

    size: str
    """`demo`, `workstation` or `full`."""
    recipe: str
    """`default`, `baseline` or `paper`."""
    name: Annotated[str, BeforeValidator(_folder_name)]
    """The folder under `results/`. By default the size, with any other recipe, tracer, targets, redshift and survey."""
    seed: int = Field(ge=0)
    """Sets every parameter, box seed and training."""
    tracers: Annotated[
        tuple[str, ...], BeforeValidator(as_list), Field(min_length=1), AfterValidator(_normalise_tracers)
    ] = TRACERS
    """`galaxies`, `hi` or both."""
    scenarios: Annotated[tuple[ScenarioName, ...], BeforeValidator(as_list), Field(min_length=1)]
    """Any of the 18 named `<pk|2d|3d>-<g|hi|gxhi>-<fixed|free>`. By default the paper's 14, restricted to `tracers`."""
    targets: Literal["stand-in"] | None = None
    """`stand-in`, unless `camels`, `target_catalogs` or `target_cubes` is set. Size `full` needs it spelt out."""
    camels: Annotated[str, BeforeValidator(str)] | None = None
    """A directory or a mirror's URL, with CAMELS' snapshots and catalogues."""
    camels_table: Path | None = None
    """A CAMELS parameter table. Its first rows give the target boxes their parameters and seeds."""
    target_catalogs: Path | None = None
    """The target boxes' galaxies: a table of box, x, y, z in Mpc/h, or a directory with a table for each box."""
    target_cubes: sections.TargetCubes = sections.TargetCubes()
    cluster: sections.Cluster | None = None
    engine: Literal["auto", EngineName]
    """The gravity solver: `cpu`, `cuda` for an NVIDIA GPU, `fastpm`, or `auto`."""
    precision: Literal["auto", sections.Precision]
    """Of painting and the paper's 3-D encoders: `float32`, `bfloat16`, `float16` (GPU only) or `auto`."""
    cubes: Literal["auto", sections.CubeType]
    """How painted 3-D maps are stored: `float16`, `float32` or `auto`."""
    seeds_per_job: sections.Count
    """Boxes in a job's block. Existing blocks are reused whatever their size."""
    targets_per_job: sections.Count
    """A tighter cap on the blocks of the slower target boxes."""
    threads_per_job: int = Field(ge=1, le=1024)
    """Cores for each heavy job."""
    keep_cubes: int = Field(ge=0)
    """How many training boxes keep their cubes, for the 3-D scenarios. It is rounded up to a block."""
    redshift: float = Field(0, ge=0, le=MAX_REDSHIFT)
    """That of the boxes, from 0 to 5. With `camels`, one of its snapshots'."""
    prior: sections.Prior
    fiducial: sections.Fiducial
    spectra: sections.Spectra
    gravity: sections.Gravity
    target_boxes: sections.TargetBoxes
    inference_boxes: sections.InferenceBoxes
    stand_in: sections.StandIn
    maps: sections.TracerMaps
    emulator: sections.Emulator
    paint_with: Literal["best-loss", "best-pk"]
    """The emulators' checkpoint that paints: `best-pk` or `best-loss`."""
    inference: dict[Annotated[str, AfterValidator(_known_data)], dict[str, Any]]
    overrides: dict[ScenarioName, dict[str, Any]] = Field(default_factory=dict)
    """Any key of `inference`, for one scenario: `{3d-gxhi-free: {learning_rate: 3.0e-4}}`."""
    survey: Survey | None = None
    velocity: Velocity

    @property
    def voxel(self) -> float:
        """The side of a voxel in every map, Mpc/h."""
        return self.target_boxes.side / self.target_boxes.grid

    @property
    def source(self) -> str:
        """Where the targets come from. Any real source outranks a size's `targets`."""
        return "+".join(sorted(set(self.tracer_sources.values()))) or "stand-in"

    @property
    def tracer_sources(self) -> dict[str, str]:
        """`catalogs`, `cubes` or `camels`, for each tracer that has a real source."""
        sources = dict.fromkeys(TRACERS, "camels") if self.camels else {}
        sources |= {tracer: "cubes" for tracer, path in self.target_cubes if path}
        sources |= {"galaxies": "catalogs"} if self.target_catalogs else {}
        return {tracer: source for tracer, source in sources.items() if tracer in self.tracers}

    @property
    def effects(self) -> Effects:
        """Those of the survey, if there is one."""
        return (self.survey or Survey()).effects(self.redshift, self.fiducial.omega_m, self.voxel)

    def engine_among(self, begun: Iterator[EngineName]) -> EngineName:
        """`auto` is the engine that a study's boxes were begun with; or else cuda on a cluster with GPUs."""
        if self.engine != "auto":
            return self.engine
        return next(begun, "cuda" if self.cluster and self.cluster.has_gpus else "cpu")

    def posterior(self, scenario: str) -> sections.SpectrumPosterior | sections.MapPosterior:
        """The network and training settings of one scenario, with its overrides."""
        data = SCENARIOS[scenario].data
        return POSTERIORS[data].model_validate({**self.inference[data], **self.overrides.get(scenario, {})})

    @model_validator(mode="after")
    def _valid_posteriors(self) -> Self:
        for data, values in self.inference.items():
            _validate(POSTERIORS[data], values, "inference", data)
        for scenario, values in self.overrides.items():
            data = SCENARIOS[scenario].data
            _validate(POSTERIORS[data], {**self.inference[data], **values}, "overrides", scenario)
        return self


def load(config: Mapping[str, Any]) -> Settings:
    """Validate a user's config, laid over the recipe and size that it names."""
    chosen = merged({"size": "demo", "recipe": "default"}, config)
    for key, choices in (("size", SIZES), ("recipe", RECIPES)):
        try:
            require_one_of(chosen[key], choices, key)
        except ValueError as error:
            raise TracerfieldError(f"{key}: {error}") from None
    size, recipe = chosen["size"], chosen["recipe"]
    layers = [_preset("recipes", "paper"), _preset("sizes", size)]
    for name in reversed(RECIPES[RECIPES.index(recipe) : -1]):
        changes = _preset("recipes", name)
        layers += [changes, changes.pop("sizes").get(size, {})]
    named = {"name": size if recipe == "default" else f"{size}-{recipe}"}
    settings = _validate(Settings, reduce(merged, [*layers, chosen], named))
    if settings.source != "stand-in" and "targets" in chosen:
        raise TracerfieldError(
            "targets: stand-in contradicts `camels`, `target_catalogs` and `target_cubes`. Keep one source of targets."
        )
    if "scenarios" not in chosen:
        settings = settings.model_copy(update={"scenarios": restrict_to_tracers(settings.scenarios, settings.tracers)})
    if "transfer_validation" not in chosen.get("target_boxes", {}):
        boxes = settings.target_boxes
        tuning_count = min(boxes.transfer_validation, MAX_TUNING_BOXES_PER_TEST_BOX * boxes.transfer)
        settings = settings.model_copy(
            update={"target_boxes": boxes.model_copy(update={"transfer_validation": tuning_count})}
        )
    marks = {
        settings.tracers[0]: settings.tracers != TRACERS,
        settings.source.replace("+", "-"): settings.source != "stand-in",
        f"z{settings.redshift:g}": settings.redshift,
        "survey": settings.survey,
    }
    name = "-".join([settings.name, *(mark for mark, holds in marks.items() if holds and "name" not in chosen)])
    return settings.model_copy(update={"name": name})


def _preset(folder: str, name: str) -> dict[str, Any]:
    return yaml.safe_load(files(__package__).joinpath(folder, f"{name}.yaml").read_text("utf-8")) or {}


def merged(base: Any, changes: Any) -> Any:
    """Lay `changes` over `base`. A key that is given no value keeps the one it had."""
    if not isinstance(changes, Mapping):
        return changes
    kept = base if isinstance(base, Mapping) else {}
    return {**kept, **{key: merged(kept.get(key), new) for key, new in changes.items() if new is not None}}


def _validate(model: Any, values: Mapping[str, Any], *place: str) -> Any:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (*place, *problem["loc"]) if not str(part).startswith("["))
            ours = problem["type"] == "value_error"
            cause = problem["ctx"]["error"] if ours else f"{problem['msg']}, not {problem['input']!r}."
            lines.append(f"{key}: {cause}" if key else str(cause))
        raise TracerfieldError("\n".join(lines)) from None
