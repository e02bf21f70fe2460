"""Galaxies and neutral hydrogen from CAMELS' Subfind catalogues and snapshots, in Mpc/h and Msun/h."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isclose
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc and the other filters)
import numpy as np

from tracerfield.cosmology.background import scale_factor
from tracerfield.errors import TracerfieldError
from tracerfield.parameters import HUBBLE, OMEGA_B, effective_seed
from tracerfield.suites.camels_archive import FIRST_PIECE, REDSHIFT_TOLERANCE, Archive, Kind
from tracerfield.suites.camels_table import Box
from tracerfield.textfiles import read_fields

LENGTH_UNIT, MASS_UNIT = 1e-3, 1e10
MIN_SUBHALO_MASS = 1e9
HYDROGEN_SHARE = 0.76
STARS = 4  # a column of SubhaloMassType
HI_PRESCRIPTION = "0.76 x gas mass x neutral share, which is 1 in star-forming gas"
ROWS_AT_ONCE = 2**20
# Tables round to five decimals, and 2LPT.param to four.
TOLERANCE = 2e-4


class Contents(NamedTuple):
    """What a kind of file must hold, and the names in its header that count its rows and pieces."""

    group: str
    fields: tuple[str, ...]
    header: tuple[str, ...]
    total: str
    pieces: str


CONTENTS = {
    "catalogue": Contents(
        "Subhalo", ("SubhaloPos", "SubhaloMass", "SubhaloMassType"), (), "Nsubgroups_Total", "NumFiles"
    ),
    "snapshot": Contents(
        "PartType0",
        ("Coordinates", "Masses", "NeutralHydrogenAbundance", "StarFormationRate"),
        ("BoxSize", "Redshift", "Omega0"),
        "NumPart_Total",
        "NumFilesPerSnapshot",
    ),
}


class CamelsBox:
    """One box's files. Every error names the box. A mirror's files pass through `scratch`, one at a time."""

    def __init__(self, archive: Archive, box: Box, side: float, scratch: Path = Path()) -> None:
        self._archive, self._box, self._side, self._scratch = archive, box, side, scratch

    def galaxies(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions (n, 3) and stellar masses of the subhaloes above 1e9 Msun/h that have stars."""
        positions, masses = [np.empty((0, 3))], [np.empty(0)]
        for position, mass, by_type in self._slices("catalogue"):
            chosen = (mass > MIN_SUBHALO_MASS / MASS_UNIT) & (by_type[:, STARS] > 0)
            positions.append(LENGTH_UNIT * position[chosen].astype(float))
            masses.append(MASS_UNIT * by_type[chosen, STARS].astype(float))
        return np.concatenate(positions), np.concatenate(masses)

    def hydrogen(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions and HI masses of the gas cells, a slice at a time."""
        for position, mass, neutral, star_formation in self._slices("snapshot"):
            if mass.min() < 0 or neutral.min() < -TOLERANCE or neutral.max() > 1 + TOLERANCE:
                raise self._error("its gas has a negative mass, or a NeutralHydrogenAbundance outside 0 to 1")
            share = np.where(star_formation > 0, 1, neutral.clip(0, 1))
            yield (
                np.multiply(position, LENGTH_UNIT, dtype=float),
                HYDROGEN_SHARE * MASS_UNIT * share * mass.astype(float),
            )

    def inspect(self, kind: Kind) -> None:
        """Raise what the header and the list of fields show to be wrong, without reading any data."""
        with self._opened(kind, self._find(kind)):
            pass

    def check_initial_conditions(self) -> None:
        """Compare the table with 2LPT.param, if that is there: no header holds sigma_8 or the seed."""
        if path := self._archive.find("initial conditions", self._box.name, self._side):
            with self._archive.local(path, self._scratch) as local:
                given = {fields[0]: fields[1] for _, fields in read_fields(local) if len(fields) > 1}
            expected = {"Omega": self._box.parameters.omega_m, "Sigma8": self._box.parameters.sigma_8}
            faults = _contradictions(given, expected)
            if effective_seed(int(given.get("Seed", self._box.seed))) != effective_seed(self._box.seed):
                faults.append(f"Seed is {given['Seed']}, but the table has {self._box.seed}")
            if faults:
                raise self._error(f"in {path}, {'; '.join(faults)}")

    def _find(self, kind: Kind) -> str:
        if not (path := self._archive.find(kind, self._box.name, self._side)):
            raise self._error(f"its {kind} is not under {self._archive.root}")
        return path

    def _slices(self, kind: Kind) -> Iterator[list[np.ndarray]]:
        contents, rows, pieces, first = CONTENTS[kind], 0, 0, self._find(kind)
        for path in self._archive.pieces(first):
            with self._opened(kind, path, split=first.endswith(FIRST_PIECE)) as (header, columns):
                for start in range(0, len(columns[0]) if columns else 0, ROWS_AT_ONCE):
                    values = [column[start : start + ROWS_AT_ONCE] for column in columns]
                    for name, column in zip(contents.fields, values, strict=True):
                        if not np.isfinite(column).all():
                            raise self._error(f"in {path}, {name} has a value that is not finite")
                    rows += len(values[0])
                    yield values
            pieces += 1
        # A single file may have been joined from pieces, and kept their header.
        for name, found in [(contents.pieces, pieces)] * first.endswith(FIRST_PIECE) + [(contents.total, rows)]:
            if (expected := np.ravel(header.get(name, found))[0]) != found:
                raise self._error(f"its {kind} {first} is incomplete: {name} is {expected}, but there are {found}")

    @contextmanager
    def _opened(self, kind: Kind, path: str, split: bool = False) -> Iterator[tuple[dict[str, Any], list[Any]]]:
        """The header, and the datasets; a piece of a split file may have none."""
        contents, split = CONTENTS[kind], split or path.endswith(FIRST_PIECE)
        with self._archive.local(path, self._scratch) as local:
            try:
                with h5py.File(local, "r", locking=False) as file:
                    header, group = dict(file["Header"].attrs) if "Header" in file else {}, file.get(contents.group, {})
                    fields = () if split and not len(group) else contents.fields
                    missing = [f"Header/{name}" for name in contents.header if name not in header]
                    missing += [f"{contents.group}/{name}" for name in fields if name not in group]
                    faults = [f"{', '.join(missing)} missing"] if missing else []
                    if not missing and len({len(group[name]) for name in fields}) > 1:
                        faults.append(f"{', '.join(fields)} differ in length")
                    if faults := faults + header_faults(header, self._expected_header(), self._archive.redshift):
                        raise self._error(f"in {path}, {'; '.join(faults)}")
                    yield header, [group[name] for name in fields]
            except OSError as error:
                raise self._error(f"{path} is truncated or damaged ({error})") from None

    def _expected_header(self) -> dict[str, float]:
        cosmology = {"Omega0": self._box.parameters.omega_m, "HubbleParam": HUBBLE, "OmegaBaryon": OMEGA_B}
        return {"BoxSize": self._side / LENGTH_UNIT, **cosmology}

    def _error(self, cause: str) -> TracerfieldError:
        return TracerfieldError(f"Box {self._box.name}: {cause}.")


def header_faults(header: dict[str, Any], expected: dict[str, float], redshift: float = 0.0) -> list[str]:
    """Where a Gadget header differs from these values."""
    found = float(header.get("Redshift", 1 / float(header.get("Time", scale_factor(redshift))) - 1))
    wrong = not abs(found - redshift) < REDSHIFT_TOLERANCE
    return _contradictions(header, expected) + [f"the redshift is {found:.4g}, not {redshift:g}"] * wrong


def _contradictions(given: dict[str, Any], expected: dict[str, float]) -> list[str]:
    return [
        f"{name} is {float(given[name]):g}, but the table and settings have {value:g}"
        for name, value in expected.items()
        if name in given and not isclose(float(given[name]), value, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    ]
