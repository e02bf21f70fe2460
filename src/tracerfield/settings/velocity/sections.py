"""The `velocity` section of the settings."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tracerfield.settings.base import Section
from tracerfield.settings.sections import Count, Dynamics, Interval, Training

# What a posterior sees: spectra or the field, of galaxies alone or with their velocities.
SCENARIOS = ("pk-g", "pk-gv", "3d-g", "3d-gv")
# The p(parameters | galaxies) of the joint posterior.
JOINT_SCENARIO = "3d-g"
PARTS = ("training", "validation", "calibration", "test")

Channels = Annotated[tuple[Annotated[int, Field(ge=8, le=1024, multiple_of=8)], ...], Field(min_length=1)]
GalaxyKind = Literal["weights", "sampled", "haloes"]


class Boxes(Section):
    """One set, which is split by seed."""

    count: Count
    """How many."""
    side: float = Field(ge=100, le=10_000)
    """Mpc/h."""
    grid: int = Field(ge=16, le=512, multiple_of=8)
    """Voxels along a side."""
    split: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    """The relative sizes of the training, validation, calibration and test parts."""
    per_job: Count
    """How many a job makes."""


class Distances(Section):
    """What is known of the galaxies' velocities."""

    kind: Literal["exact", "sparse"]
    """The velocities that the `gv` posteriors see: `exact`, or those of a `sparse` survey."""
    share: float = Field(gt=0, le=1)
    """The survey's share of the galaxies."""
    depth: PositiveFloat
    """Its reach from the centre of the box, Mpc/h."""
    error: float = Field(ge=0, le=1)
    """Its relative error in distance."""


class Posterior(Training):
    """p(Omega_m, sigma_8, b | data)."""

    encoder: Literal["resnet", "statistics"]
    """`resnet`, or fixed `statistics`."""
    flow: Literal["spline", "mixture"]
    """`spline`, or `mixture`."""
    multipoles: bool
    """Add the quadrupoles and hexadecapoles to the spectra."""
    channels: Channels
    """The blocks of a `resnet`."""
    latent: int = Field(ge=1, le=4096)
    """Its outputs."""
    transforms: int = Field(ge=1, le=100)
    """The couplings of a `spline`."""
    hidden_features: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(min_length=1)
    """The layers of each. A `mixture` is as wide as the first."""
    members: int = Field(ge=1, le=100)
    """The networks of a `mixture`."""


class Inference(Section):
    """By the kind of data."""

    spectra: Posterior
    fields: Posterior


class Flow(Training):
    """p(v | galaxies, v_lin, parameters)."""

    linear: Literal["smoothed", "wiener"]
    """The linear theory that it is given: `smoothed` or `wiener`."""
    width: int = Field(ge=4, le=256, multiple_of=4)
    """The U-Net's first channels."""
    guided: bool
    """Run the U-Net once for a sample, and not at every step."""


class Sampling(Section):
    """How fields are drawn, and on how many boxes they are tested."""

    steps: int = Field(ge=1, le=1000)
    """Of the midpoint rule. A sample takes twice as many network evaluations, and one more if `guided`."""
    samples: int = Field(ge=4, le=1024, multiple_of=2)
    """The draws for each test box."""
    boxes: int = Field(ge=2)
    """The most boxes on which fields are calibrated, and tested."""


class Velocity(Section):
    """The second study, which `snakemake velocity` runs."""

    quijote: Path | None = None
    """A copy of Quijote, whose particles then replace our runs."""
    table: Path | None = None
    """Quijote's `latin_hypercube_params.txt`. Our boxes then take its cosmologies and seeds."""
    boxes: Boxes
    spectrum_nodes: int = Field(ge=10, le=200)
    """CLASS solves over the hypercube."""
    gravity: Dynamics
    bias: Interval
    """The prior of b. A change makes new boxes."""
    galaxies: GalaxyKind
    """`weights`, `sampled`, or Quijote's heaviest `haloes`."""
    density: float = Field(gt=0, le=1)
    """Of the catalogues, (h/Mpc)^3. Haloes need far less. A change makes new boxes."""
    distances: Distances
    inference: Inference
    flow: Flow
    sampling: Sampling

    @property
    def galaxy_count(self) -> PositiveInt:
        """In each box's catalogue."""
        return round(self.density * self.boxes.side**3)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.galaxies == "haloes" and not self.quijote:
            raise ValueError("galaxies: haloes are read from Quijote's catalogues. Set `quijote: DIR`.")
        if not 0.5 <= self.bias[0] < self.bias[1] <= 5:
            raise ValueError("bias: keep it within [0.5, 5].")
        if not 100 <= self.galaxy_count <= 10**8:
            raise ValueError(f"density: a box would have {self.galaxy_count} galaxies, and may have 100 to 1e8.")
        return self
