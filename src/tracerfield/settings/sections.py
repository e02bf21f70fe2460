"""The sections of the settings. Their values come from the YAML files in `recipes/` and `sizes/`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from tracerfield.parameters import CAMELS_RANGES, COSMOLOGY, NAMES, effective_seed
from tracerfield.settings.base import Section, as_list, require_one_of, unwritten
from tracerfield.splits import split, split_consecutively

MAX_BOXES = 10_000_000

Count = Annotated[int, Field(ge=1, le=MAX_BOXES)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Range = tuple[float, float]
Precision = Literal["float32", "bfloat16", "float16"]
CubeType = Literal["float32", "float16"]


def _ordered(edges: Range) -> Range:
    if edges[0] >= edges[1]:
        raise ValueError("give [low, high], with low below high.")
    return edges


def _parameter_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        require_one_of(name, NAMES, "parameter")
    if not names:
        raise ValueError("name at least one parameter.")
    return tuple(name for name in NAMES if name in names)


def _some_bins(bins: int | str) -> int | str:
    if isinstance(bins, int) and bins < 1:
        raise ValueError("give a number of bins above 0, or all.")
    return bins


Interval = Annotated[Range, AfterValidator(_ordered)]


class Cluster(Section):
    """A SLURM site."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    account: str | None = None
    """If empty, the executor takes your last account."""
    partition: str | None = None
    """If empty, the default one."""
    gpu_partition: str | None = None
    """For the jobs that ask for a GPU. If empty, `partition`."""
    gpu_request: Annotated[Literal["gres", "gpus", "none"], BeforeValidator(lambda word: str(word).lower())] = "none"
    """`gres` sends `--gres=gpu:a100:1`, and `gpus` sends `--gpus=a100:1`. `none` is a cluster without GPUs."""
    gpu_model: str | None = None
    """The `a100` in those; empty for any."""
    gpu_constraint: str | None = None
    """Sent as `--constraint` with GPU jobs."""
    max_hours: PositiveFloat = 24
    """No job asks for longer."""

    @property
    def has_gpus(self) -> bool:
        """Whether jobs may ask for one."""
        return self.gpu_request != "none"


class Spectra(Section):
    """The CLASS solves that are splined in Omega_m."""

    k_max: float = Field(gt=0, le=1000)
    """How far CLASS is solved, h/Mpc."""
    nodes: int = Field(ge=4, le=100)
    """At how many values of Omega_m."""


class Dynamics(Section):
    """A FastPM run."""

    particles_per_voxel: PositiveInt
    """Along one side. A run may have at most 1024^3 particles, or 640^3 with `cuda`."""
    steps: int = Field(ge=1, le=1000)
    """FastPM steps, even in the scale factor."""
    a_start: float = Field(ge=0.001, lt=1)
    """The scale factor of the 2LPT start."""


class Gravity(Dynamics):
    """The run behind every dark-matter map."""

    store_velocity: bool
    """Keep the velocity along axis 0, which a survey in redshift space needs."""


class TargetBoxes(Section):
    """The boxes that the emulators learn from."""

    count: Count
    """How many, for training, validation and testing together."""
    side: PositiveFloat
    """Mpc/h."""
    grid: int = Field(ge=16, multiple_of=8)
    """A multiple of 8. `side` over this is the voxel of every map."""
    large: int = Field(ge=0, le=MAX_BOXES)
    """Boxes of twice the side, at the CAMELS fiducial point, that only test the emulators."""
    transfer: int = Field(ge=0, le=MAX_BOXES)
    """Boxes of the inference boxes' side, drawn from the prior, that only test the posteriors."""
    transfer_validation: int = Field(ge=0, le=MAX_BOXES)
    """More such stand-in boxes, which fine-tune and recalibrate the posteriors. Unless set, at most 3 x `transfer`."""


class TargetCubes(Section):
    """A user's own maps of the target boxes."""

    galaxies: Path | None = None
    """A file of ready-made cubes, per voxel."""
    hi: Path | None = None
    """The same, in mK."""


class InferenceBoxes(Section):
    """The boxes that are painted. They share the targets' voxel size."""

    side: PositiveFloat
    """Mpc/h; a multiple of 8 voxels."""
    training: Count
    """Boxes for training, validation and recalibration."""
    per_point: Count
    """Boxes at each parameter point. Their spectra are averaged; each map stands alone."""
    fiducial_points: int = Field(ge=2, le=MAX_BOXES)
    """Test observations at the fiducial cosmology, for FoM and bias."""
    prior_points: int = Field(ge=2, le=MAX_BOXES)
    """Test observations from the prior, for calibration and the check for unfamiliar data."""


class StandIn(Section):
    """The finer run in which the stand-in finds its haloes."""

    refinement: int = Field(ge=2)
    """How many times finer it is, along one side."""


class TracerMaps(Section):
    """From catalogues to maps."""

    smoothing: float = Field(ge=0, le=10)
    """The Gaussian's radius, Mpc/h."""
    galaxy_floor: PositiveFloat
    """The least galaxies per voxel."""
    min_stellar_mass: float = Field(ge=0, le=1e12)
    """The joint emulator's galaxies have more than this in stars, Msun/h. The paper's maps have no such cut."""


class Training(Section):
    """The one training loop."""

    learning_rate: PositiveFloat
    """Adam's."""
    batch_size: PositiveInt
    """Rows in a step."""
    patience: PositiveInt
    """A training ends after this many epochs without a better validation loss."""
    max_epochs: PositiveInt
    """Or after this many in all."""
    gradient_clip: PositiveFloat
    """The largest norm of a gradient."""
    anneal: bool
    """Ramp the rate up, and let it fall as a cosine to zero at `max_epochs`. Short trainings need that."""
    weight_decay: float = unwritten(0.0, ge=0, lt=1)
    """The share by which the weights shrink in an epoch at the full rate."""
    settling_epochs: int = unwritten(0, ge=0)
    """These first epochs are never chosen over a later one."""
    muon: float = unwritten(0.0, ge=0)
    """If not 0, 3-D convolutions take Muon's orthogonalised step, at this multiple of the rate."""


class Quantiles(Section):
    """Quantile levels of the emulators' losses."""

    galaxies: tuple[Fraction, ...] = Field(min_length=1)
    """The levels of the paper's loss."""
    hi: tuple[Fraction, ...] = Field(min_length=1)
    """The same."""


class Floors(Section):
    """Where each field is clipped before its logarithm is taken."""

    density: PositiveFloat
    """Where 1 + delta is clipped before its logarithm is taken."""
    galaxies: PositiveFloat
    """The same, per voxel."""
    hi: PositiveFloat
    """The same, in mK."""

    @property
    def fit_float16(self) -> bool:
        """Whether painted maps stay above 2^-14, where float16 begins to lose digits."""
        return min(self.galaxies, self.hi) >= 2**-14


class Emulator(Training):
    """The networks that paint the tracers."""

    # Stored models may lack the settings that have a default.
    kind: Literal["separate", "joint"] = "separate"
    """`joint`, one network that draws both tracers, or `separate`, the paper's two."""
    conditions: Annotated[tuple[str, ...], BeforeValidator(as_list), AfterValidator(_parameter_names)] = NAMES
    """The parameters that it is told."""
    shifts: bool = False
    """Augment by shifting each box a random number of voxels."""
    width: int = Field(ge=4, le=256, multiple_of=4)
    """Channels of the first block."""
    quantiles: Quantiles
    floors: Floors
    symmetries: Annotated[Literal[1, 24, 48], BeforeValidator(lambda text: int(str(text)))]
    """Augment with 24 rotations, 48 with mirrors, or 1 for none."""
    split: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """The relative sizes of the targets' training, validation and test parts, for the posteriors too."""
    consecutive: bool = unwritten(False)
    """Make those parts consecutive ranges of boxes. Interleaved parts keep their boxes when the set grows."""
    max_training_boxes: int = unwritten(0, ge=0)
    """If not 0, the emulators and posteriors learn from only this many boxes of the training part."""

    def split_boxes(self, seeds: Iterable[int]) -> list[list[int]]:
        """Return the training, validation and test rows of the target boxes. Boxes of equal phases share a part."""
        phases = list(map(effective_seed, seeds))
        training, validation, test = (split_consecutively if self.consecutive else split)(phases, self.split)
        return [training[: self.max_training_boxes or None], validation, test]


class Posterior(Training):
    """What the posteriors of all scenarios share."""

    # Stored models may lack the settings that have a default.
    encoder: Literal["paper", "statistics"] = "paper"
    """`statistics`, which are fixed and whitened, or the `paper`'s."""
    flow: Literal["maf", "mixture"] = "maf"
    """`mixture`, or the paper's `maf`."""
    hidden_features: int = Field(ge=1, le=4096)
    """The width of either."""
    transforms: int = Field(ge=1, le=100)
    """The depth of a `maf`."""
    bounded: bool
    """Whether a logit transform keeps a `maf` inside the prior."""
    members: int = Field(4, ge=1, le=100)
    """The networks of a `mixture`."""
    components: int = Field(1, ge=1, le=100)
    """The Gaussians of each."""
    compressed: int = Field(8, ge=1, le=4096)
    """The numbers to which each compresses its input."""
    validation_fraction: Fraction
    """The share of the parameter points that choose the epoch."""
    calibration_fraction: float = Field(0, ge=0, lt=1)
    """The share that recalibrate. With 0, no posterior is widened."""
    input_noise: float = unwritten(0.0, ge=0)
    """The deviation of the Gaussian noise that is added to each whitened statistic in training."""
    fine_tune: bool = unwritten(False)
    """Continue the training on target boxes, and recalibrate on others, if enough lie in the prior."""
    # These two add jobs, and change none.
    trainings: int = Field(1, ge=1, le=100, exclude=True)
    """How many seeds give the spread of the FoM. The first is the scenario's posterior."""
    halvings: int = Field(0, ge=0, le=20, exclude=True)
    """Further trainings on half the boxes, a quarter, and so on, for the learning curve."""

    @property
    def shares(self) -> tuple[float, float, float]:
        """Of the parameter points: for training, validation and recalibration."""
        held_out = self.validation_fraction, self.calibration_fraction
        return 1 - sum(held_out), *held_out


class SpectrumPosterior(Posterior):
    """A posterior on spectra."""

    k_bins: Annotated[int | Literal["all"], AfterValidator(_some_bins)]
    """Spectra use bins 1 to this, or `all`, to the corner of the grid."""
    means: bool = False
    """Add the maps' means to the spectra."""
    signed: bool = False
    """The `paper` encoder takes asinh of the spectra, which may then be negative. With a survey it always does."""


class MapPosterior(Posterior):
    """A posterior on 2-D or 3-D maps."""

    channels: tuple[Annotated[int, Field(ge=8, le=1024, multiple_of=8)], ...] = Field(min_length=1)
    """The layers of the `paper` encoder of maps, each a multiple of 8."""
    count_statistics: bool = unwritten(False)
    """Add statistics of the occupied voxels and their neighbours to the `statistics` of galaxy cubes."""


class ScaledRange(Section):
    """The range of a parameter that is uniform in its value or in its logarithm."""

    range: Interval
    scale: Annotated[Literal["linear", "log"], BeforeValidator(lambda word: str(word).lower())] = "linear"


def _select_range_form(value: Any) -> str:
    return "[scaled]" if isinstance(value, dict | ScaledRange) else "[plain]"


PriorRange = Annotated[
    Annotated[Interval, Tag("[plain]")] | Annotated[ScaledRange, Tag("[scaled]")], Discriminator(_select_range_form)
]


class Prior(Section):
    """`[low, high]` is uniform. A feedback parameter is log-uniform as `{range: [low, high], scale: log}`."""

    omega_m: PriorRange
    """Within CAMELS' 0.1 to 0.5."""
    sigma_8: PriorRange
    """At z = 0; within 0.6 to 1."""
    a_sn1: PriorRange
    """Within 0.25 to 4."""
    a_agn1: PriorRange
    """Within 0.25 to 4."""
    a_sn2: PriorRange
    """Within 0.5 to 2."""
    a_agn2: PriorRange
    """Within 0.5 to 2."""

    @property
    def ranges(self) -> dict[str, Range]:
        """Each parameter's (low, high)."""
        return {name: value.range if isinstance(value, ScaledRange) else value for name, value in self}

    @property
    def log_uniform(self) -> tuple[str, ...]:
        """The parameters that are uniform in their logarithm."""
        return tuple(name for name, value in self if isinstance(value, ScaledRange) and value.scale == "log")

    @model_validator(mode="after")
    def _inside_training_range(self) -> Self:
        for name, (low, high) in self.ranges.items():
            lowest, highest = CAMELS_RANGES[name]
            if low < lowest or high > highest:
                raise ValueError(
                    f"{name} = [{low}, {high}] leaves the emulators' training range. "
                    f"Keep it within [{lowest}, {highest}]."
                )
            if name in COSMOLOGY and name in self.log_uniform:
                raise ValueError(
                    f"{name} cannot have `scale: log`: the FoM and the validation assume a uniform prior on omega_m "
                    f"and sigma_8. Give it as [{low}, {high}]."
                )
        return self


class Fiducial(Section):
    """The cosmology at which FoM and bias are measured."""

    omega_m: float
    """It also turns a survey's angles and redshifts into Mpc/h."""
    sigma_8: float
    """At z = 0."""
