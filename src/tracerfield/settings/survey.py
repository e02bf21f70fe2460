"""The `survey` section of the settings, and its effects in the units of the box."""

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tracerfield.errors import TracerfieldError
from tracerfield.settings.base import Section
from tracerfield.survey.description import Effects
from tracerfield.survey.instrument import Patch

WHOLE_SKY = 41_253  # square degrees


class Radiometer(Section):
    """An intensity-mapping survey in single-dish mode, with two polarisations."""

    temperature: PositiveFloat
    """The system temperature, K."""
    hours: PositiveFloat
    """The whole observing time."""
    area: float = Field(gt=0, le=WHOLE_SKY)
    """Square degrees."""
    dishes: PositiveInt = 1
    """How many observe at once."""
    beams: PositiveInt = 1
    """Those of each dish."""


class Hi(Section):
    """The 21 cm map."""

    dish: PositiveFloat | None = None
    """The dish's diameter in m, which sets the beam."""
    beam: float = Field(default=0, ge=0)
    """Or the beam itself: the standard deviation of a Gaussian across the line of sight, Mpc/h."""
    radiometer: Radiometer | None = None
    noise: float = Field(default=0, ge=0)
    """In place of `radiometer`: the standard deviation of the white noise in a voxel, mK."""
    foreground_cut: float = Field(default=0, ge=0)
    """Modes with less k than this along the line of sight, in h/Mpc, are removed."""
    wedge: float = Field(default=0, ge=0, le=90)
    """For interferometers: so is the wedge of foregrounds that lie within this many degrees."""

    @model_validator(mode="after")
    def _said_once(self) -> Self:
        for instrument, effect in (("dish", "beam"), ("radiometer", "noise")):
            if getattr(self, instrument) and getattr(self, effect):
                raise ValueError(f"`{instrument}` sets the {effect}. Give only one of the two.")
        return self


class Galaxies(Section):
    """The galaxy catalogue."""

    selection: float = Field(default=1, gt=0, le=1)
    """The chance that a galaxy is seen."""
    mask: Path | None = None
    """A file of factors from 0 to 1 on that chance: (n, n) for each line of sight, or (n, n, n) for each voxel."""
    redshift_error: float = Field(default=0, ge=0, le=1)
    """The standard deviation of a redshift, over 1 + z."""


class Survey(Section):
    """What stands between the boxes and the data."""

    redshift: float | None = Field(default=None, ge=0, le=30)
    """Where the box is taken to lie, for the instrument's sake. By default the boxes' own."""
    redshift_space: bool = False
    """Move both tracers along the line of sight by their peculiar velocities."""
    smoothing: float = Field(default=0, ge=0)
    """The standard deviation of a Gaussian that is applied last, to both tracers, Mpc/h."""
    hi: Hi = Hi()
    galaxies: Galaxies = Galaxies()

    def effects(self, box_redshift: float, omega_m: float, voxel: float) -> Effects:
        """As an observer finds them who assumes this Omega_m, for voxels of this side in Mpc/h."""
        patch, hi = Patch(box_redshift if self.redshift is None else self.redshift, omega_m), self.hi
        if not patch.redshift and (hi.dish or hi.radiometer or hi.wedge):
            raise TracerfieldError("survey.redshift: `dish`, `radiometer` and `wedge` need a distance. Set it above 0.")
        noise = hi.noise
        if radio := hi.radiometer:
            noise = patch.noise(voxel, radio.temperature, radio.hours * radio.dishes * radio.beams, radio.area)
        return Effects(
            redshift_space=self.redshift_space,
            smoothing=self.smoothing,
            # To six digits, so that another machine's rounding gives the store the same name.
            beam=_rounded(patch.beam(hi.dish) if hi.dish else hi.beam),
            noise=_rounded(noise),
            foreground_cut=hi.foreground_cut,
            wedge=_rounded(patch.wedge(hi.wedge)),
            selection=self.galaxies.selection,
            masked=self.galaxies.mask is not None,
            redshift_scatter=_rounded(patch.depth(self.galaxies.redshift_error)),
        )


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
