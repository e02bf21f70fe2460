"""From a user's cubes or catalogue to the maps that a posterior learnt from."""

import re
from math import exp, isclose
from pathlib import Path

import numpy as np
import torch

from tracerfield.errors import TracerfieldError
from tracerfield.fields.deposit import deposit, deposit_nearest
from tracerfield.inference.familiarity import rms
from tracerfield.parameters import LABELS
from tracerfield.storage.units import UNITS
from tracerfield.suites.cubes import ROUNDED_REDSHIFT_TOLERANCE
from tracerfield.suites.map_file import Map, read_map
from tracerfield.suites.positions import inside_box
from tracerfield.survey.observing import Survey

Source = np.ndarray | Path | str
# In mK.
TEMPERATURES = {"k": 1e3, "kelvin": 1e3, "mk": 1.0, "uk": 1e-3, "muk": 1e-3, "\N{GREEK SMALL LETTER MU}k": 1e-3}
# A temperature, an overdensity or a number density.
NOT_COUNTS = re.compile(r"^\W*.?K\W*(T_?b\W*)?$|delta|[kM]pc", re.IGNORECASE)
# A cube may be this many times the size that is wanted, and still be read for its message.
OVERSIZE = 64
# An rms this many times beyond any simulation's is in another unit.
ANOTHER_UNIT = 10
# Of the brighter voxels of a map that is not smoothed, more than this share have neighbours too faint for that.
SHARP_SHARE = 0.25


class Preparation:
    """Cubes are (boxes, n, n, n). `notes` says what was done to them."""

    def __init__(self, survey: Survey, boxes: int, order: list[int]) -> None:
        """`order` lists the user's axes, beginning with the line of sight."""
        self._survey, self._form, self._boxes, self._order = survey, survey.form, boxes, order
        self.notes: list[str] = []

    def cubes(self, source: Source, tracer: str, side: float, unit: str | None = None) -> np.ndarray:
        """One tracer's, read and checked, in the model's unit and order of axes."""
        grid, label = self._form.grid, LABELS[tracer]
        if isinstance(source, str | Path):
            given = read_map(Path(source), tracer, OVERSIZE * self._boxes * grid**3)
        else:
            own = getattr(source, "unit", None)  # astropy's
            values = np.where(np.ma.getmask(source), np.nan, source) if np.ma.is_masked(source) else source
            given = Map(np.asarray(values), None if own is None else str(own))
        if given.side and not isclose(given.side, side, rel_tol=1e-4):
            raise TracerfieldError(f"{source} records a box of {given.side:g} Mpc/h, but the box given is {side:g}.")
        if given.redshift is not None and abs(given.redshift - self._form.redshift) > ROUNDED_REDSHIFT_TOLERANCE:
            raise TracerfieldError(
                f"{source} records z = {given.redshift:g}, but the model's boxes are at z = {self._form.redshift:g}."
            )
        if tracer == "galaxies" and NOT_COUNTS.search(given.unit or ""):
            raise TracerfieldError(f"The galaxies cube is in '{given.unit}'. The model expects {UNITS['galaxies_3d']}.")
        values = given.values.squeeze()
        self._require_geometry(values, label, side)
        if not np.isfinite(values).all():
            voxel = np.unravel_index(np.isfinite(values).argmin(), values.shape)
            raise TracerfieldError(
                f"The {label} cube has {values[voxel]} at voxel {tuple(map(int, voxel))}. Every voxel must be finite."
            )
        if not self._survey.effects.is_signed(tracer) and values.min() < -1e-3 * self._form.floors[tracer]:
            raise TracerfieldError(
                f"The {label} cube goes down to {values.min():.3g}. The model expects {UNITS[f'{tracer}_3d']}, never "
                "negative. An overdensity does not serve, and a noisy HI map needs a model with that `survey`."
            )
        cubes = values.reshape(-1, grid, grid, grid).transpose(0, *(1 + axis for axis in self._order))
        return np.multiply(cubes, _millikelvin(given.unit, unit) if tracer == "hi" else 1, dtype="f4", order="C")

    def gridded(self, positions: np.ndarray, side: float) -> np.ndarray:
        """A catalogue (n, 3) in Mpc/h, as the emulator's targets were gridded."""
        form = self._form
        if self._boxes > 1:
            raise TracerfieldError(f"This model averages {self._boxes} boxes. Give their cubes, and not a catalogue.")
        if not isclose(side, form.side, rel_tol=1e-4):
            raise TracerfieldError(f"The box is {side:g} Mpc/h, and the model expects {form.side:g} Mpc/h.")
        positions = inside_box(positions, form.side)[:, self._order]
        cloud = form.cic and not self._survey.effects.is_random("galaxies")
        self.notes.append(f"{len(positions):,} galaxies were gridded by {'CIC' if cloud else 'nearest voxel'}.")
        return (deposit if cloud else deposit_nearest)(positions, form.side, form.grid).astype(np.float32)[None]

    def maps(self, cubes: np.ndarray, tracer: str, usual_rms: np.ndarray) -> np.ndarray:
        """With the mask, smoothing, floor and foreground cut that they still lack."""
        survey, maps, label = self._survey, torch.from_numpy(cubes), LABELS[tracer]
        size = rms(survey.reduce(maps, tracer)[:, None])[0]
        if not usual_rms[0] / ANOTHER_UNIT <= size <= usual_rms[1] * ANOTHER_UNIT:
            raise TracerfieldError(
                f"The {label} cube has an rms of {size:.3g} {UNITS[f'{tracer}_3d']}, and the model's simulations have "
                f"{usual_rms[0]:.3g} to {usual_rms[1]:.3g}. Is it in another unit?"
            )
        if not survey.effects.is_signed(tracer):
            if self._is_sharp(maps):
                maps = survey.as_maps(self._masked(maps) if tracer == "galaxies" else maps, tracer)
                self.notes.append(
                    f"The {label} cube was smoothed by {self._form.smoothing:g} Mpc/h, as the model's are."
                )
            maps = maps.clamp(min=self._form.floors[tracer])
        return survey.reduce(maps, tracer).numpy()

    def _require_geometry(self, values: np.ndarray, label: str, side: float) -> None:
        form = self._form
        shape = (self._boxes,) * (self._boxes > 1) + (form.grid,) * 3
        wanted = f"the shape {shape}, with voxels of {form.voxel:.4g} Mpc/h in a box of {form.side:g}"
        if values.dtype.kind not in "fiub":
            raise TracerfieldError(
                f"The {label} cube holds {values.dtype}. The model expects real numbers of {wanted}."
            )
        if values.shape != shape or not isclose(side, form.side, rel_tol=1e-4):
            cubic = values.ndim >= 3 and len(set(values.shape[-3:])) == 1
            voxel = f", with voxels of {side / values.shape[-1]:.4g} Mpc/h in a box of {side:g}" if cubic else ""
            raise TracerfieldError(f"The {label} cube has the shape {values.shape}{voxel}. The model expects {wanted}.")

    def _is_sharp(self, maps: torch.Tensor) -> bool:
        """After a Gaussian, the product of a voxel's two neighbours is at least a known share of its square."""
        if not self._form.smoothing:
            return True
        share = exp(-((self._form.voxel / self._form.smoothing) ** 2))
        products = torch.stack([maps.roll(1, axis) * maps.roll(-1, axis) for axis in (1, 2, 3)]).amin(0)
        return bool((products <= share / 2 * maps**2)[maps > maps.mean()].float().mean() > SHARP_SHARE)

    def _masked(self, counts: torch.Tensor) -> torch.Tensor:
        if (mask := self._survey.mask) is None:
            return counts
        if lost := float((counts * (mask == 0)).sum()):
            self.notes.append(f"{lost:,.0f} galaxies lie under the survey's mask, and were left out.")
        return counts * (mask > 0)


def _millikelvin(recorded: str | None, given: str | None) -> float:
    """What turns an HI cube into mK, which it is taken to be if no unit is known."""
    # A unit may have a qualifier, as in "K (Tb)".
    factors = {
        name: TEMPERATURES.get(re.sub(r"\s*[(\[]T_?b[)\]]", "", name, flags=re.IGNORECASE).strip().casefold())
        for name in (recorded, given)
        if name
    }
    for name, factor in factors.items():
        if factor is None:
            raise TracerfieldError(f"The HI cube is in '{name}'. The model expects a temperature in K, mK or uK.")
    if len(set(factors.values())) > 1:
        raise TracerfieldError(f"The HI cube records its unit as {recorded}, but the unit given is {given}.")
    return next(iter(factors.values()), None) or 1.0
