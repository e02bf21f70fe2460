"""A study's maps and its survey, in the units of the box. The settings use this, so it imports nothing heavy."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, log, pi, sqrt

FWHM_PER_SIGMA = sqrt(8 * log(2))
# Spectra stop at this k times the smoothing's radius. A network could otherwise undo the smoothing, bin by bin.
LAST_K_RADIUS = 2.0


@dataclass(frozen=True)
class MapForm:
    """How sources become the maps that a posterior sees."""

    side: float  # Mpc/h
    grid: int
    redshift: float
    cic: bool  # or else each source is whole in its nearest voxel
    smoothing: float  # the radius of the Gaussian, Mpc/h
    floors: dict[str, float]  # by tracer

    @property
    def voxel(self) -> float:
        """Its side, Mpc/h."""
        return self.side / self.grid


@dataclass(frozen=True)
class Effects:
    """The defaults leave a map as it is. Lengths are standard deviations, in Mpc/h."""

    redshift_space: bool = False
    smoothing: float = 0
    beam: float = 0
    noise: float = 0  # mK in a voxel
    foreground_cut: float = 0  # the least |k| along the line of sight, h/Mpc
    wedge: float = 0  # the least ratio of that to k across it
    selection: float = 1  # the chance that a galaxy is seen
    masked: bool = False
    redshift_scatter: float = 0

    def is_signed(self, tracer: str) -> bool:
        """Whether its maps can be negative. They are then never divided by their mean."""
        return tracer == "hi" and any((self.beam, self.noise, self.foreground_cut, self.wedge))

    def is_random(self, tracer: str) -> bool:
        """Whether two observations of one box differ. Galaxies are moved and chosen one by one."""
        chosen = self.selection < 1 or self.masked
        return bool(self.noise if tracer == "hi" else chosen or self.redshift_space or self.redshift_scatter)

    @property
    def has_line_of_sight(self) -> bool:
        """Whether axis 0 differs from the others."""
        return any((self.redshift_space, self.beam, self.foreground_cut, self.wedge, self.redshift_scatter))

    def last_mode(self, side: float) -> float:
        """The largest k that is used, over the fundamental of a box of this side."""
        return max(2, LAST_K_RADIUS / self.smoothing * side / (2 * pi)) if self.smoothing else inf

    def too_large(self, side: float) -> Iterator[str]:
        """A warning for each effect that wraps around a box of this side."""
        lengths = {"The beam": self.beam, "The redshift error": self.redshift_scatter, "The smoothing": self.smoothing}
        for name, length in lengths.items():
            if (width := FWHM_PER_SIGMA * length) > side / 2:
                yield (
                    f"{name} is {width:.3g} Mpc/h wide at half maximum, too large for a box of {side:g} Mpc/h: it "
                    "erases nearly all of the box's modes along it, and a real survey would have longer ones."
                )
