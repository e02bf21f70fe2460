"""Users' maps, as .npy, Zarr, HDF5 or FITS."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from math import isclose, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import HUBBLE, MAX_GRID

FORMATS = {
    ".npy": "npy",
    ".zarr": "zarr",
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), "hdf5"),
    **dict.fromkeys((".fits", ".fit"), "fits"),
}
# The names, in lower case, under which files record these.
UNIT_KEYS = ("units", "unit", "bunit")
SIDE_KEYS = ("box", "side", "boxsize", "box_size", "lbox")
REDSHIFT_KEYS = ("redshift",)
# In Mpc/h.
LENGTH_UNITS = {"mpc/h": 1.0, "kpc/h": 1e-3, "gpc/h": 1e3, "mpc": HUBBLE, "kpc": 1e-3 * HUBBLE, "gpc": 1e3 * HUBBLE}
# Gadget's BoxSize has no unit, and is in kpc/h or Mpc/h. No box of a study has a side of this many Mpc/h.
MIN_SIDE_IN_KPC = 10_000
NOT_A_MAP = "A table of positions is no map, and goes in --catalog."


class Map(NamedTuple):
    """With what its file says of it, if anything."""

    values: np.ndarray
    unit: str | None = None
    side: float | None = None  # Mpc/h
    redshift: float | None = None


def split_map_path(path: Path) -> tuple[Path, str]:
    """Return the file and the array's name in `file.h5:group/name`. A plain path has an empty name."""
    file, _, name = str(path).rpartition(":") if ":" in str(path) and not path.exists() else (path, "", "")
    return Path(file), name


def read_map(path: Path, preferred: str = "density", most_values: int = MAX_GRID**3) -> Map:
    """The one array of a file, or else the one named `preferred`. `file.h5:group/name` chooses any other."""
    path, name = split_map_path(path)
    if path.suffix.lower() not in FORMATS:
        raise TracerfieldError(f"{path}: a map's name must end in one of {', '.join(FORMATS)}. {NOT_A_MAP}")
    if not path.exists():
        raise TracerfieldError(f"There is no file {path}.")
    try:
        with ExitStack() as stack:
            arrays = _READERS[FORMATS[path.suffix.lower()]](path, stack)
            array, attributes = arrays[_chosen(path, arrays, name.strip("/"), preferred)]
            if prod(array.shape) > most_values:
                raise TracerfieldError(f"{path} has the shape {array.shape}, and {most_values:,} values are the most.")
            facts = {key.lower(): value for key, value in {**attributes, **attributes.get("settings", {})}.items()}
            unit = next((facts[key] for key in UNIT_KEYS if key in facts), None)
            values = np.asarray(array[...]).squeeze()
            native = values.astype(values.dtype.newbyteorder("="), copy=False)
            _warn_of_absent_chunks(path, array)
            unit = unit and np.asarray(unit).astype(str).item()
            return Map(native, unit, _read_side(path, facts, values.shape), _read_number(facts, REDSHIFT_KEYS))
    except TracerfieldError:
        raise
    except (OSError, ValueError, TypeError, RuntimeError, EOFError) as error:
        raise TracerfieldError(f"{path} cannot be read as a {path.suffix} map: {error}") from None


def read_mask(path: Path, grid: int) -> np.ndarray:
    """A survey's completeness in each of `grid`^3 voxels. A map of the sky holds for every plane along axis 0."""
    mask = read_map(path, "mask").values
    if mask.shape not in ((grid,) * 2, (grid,) * 3):
        raise TracerfieldError(f"The mask {path} must have the shape {(grid,) * 2} or {(grid,) * 3}, not {mask.shape}.")
    if mask.dtype.kind not in "fiub" or not (mask.min() >= 0 and 0 < mask.max() <= 1):
        raise TracerfieldError(f"The mask {path} must hold numbers from 0 (unseen) to 1, not all of them 0.")
    return np.broadcast_to(mask, (grid,) * 3).astype(np.float32)


def _read_number(metadata: Mapping[str, Any], keys: Sequence[str]) -> float | None:
    values = np.asarray(next((metadata[key] for key in keys if key in metadata), None))
    return float(values.flat[0]) if values.dtype.kind in "fiu" and values.size else None


def _read_side(path: Path, metadata: Mapping[str, Any], shape: Sequence[int]) -> float | None:
    """Return the side in Mpc/h that a file records, directly or as FITS' voxel size. All its records must agree."""
    sides = {}
    for key in SIDE_KEYS:
        if side := _read_number(metadata, [key]):
            sides[key] = side / 1000 if key == "boxsize" and side >= MIN_SIDE_IN_KPC else side
    for axis in (1, 2, 3):
        unit = re.sub(r"\s", "", str(metadata.get(f"cunit{axis}", "")).lower())
        if unit in LENGTH_UNITS and (voxel := _read_number(metadata, [f"cdelt{axis}"])):
            sides[f"cdelt{axis}"] = abs(voxel) * LENGTH_UNITS[unit] * metadata.get(f"naxis{axis}", shape[-1])
    if sides and not isclose(min(sides.values()), max(sides.values()), rel_tol=1e-3):
        listed = ", ".join(f"{side:.4g} by {key.upper()}" for key, side in sides.items())
        raise TracerfieldError(f"{path} records several sides of its box, in Mpc/h: {listed}.")
    return next(iter(sides.values()), None)


def _warn_of_absent_chunks(path: Path, array: Any) -> None:
    """Zarr leaves out a chunk that holds only the fill value, so a lost chunk cannot be told from an empty one."""
    if absent_count := getattr(array, "nchunks", 0) - getattr(array, "nchunks_initialized", 0):
        warnings.warn(
            f"{path} lacks {absent_count} of its {array.nchunks} chunks, which were read as {array.fill_value}. "
            "If those parts of the map are not empty, its copy is incomplete.",
            stacklevel=3,
        )


# By name: an array that is not yet read, and its attributes.
Arrays = dict[str, tuple[Any, Mapping[str, Any]]]


def _chosen(path: Path, arrays: Arrays, name: str, preferred: str) -> str:
    maps = [each for each, (array, _) in arrays.items() if len(array.shape) > 1]
    if name:
        found = [each for each in arrays if each.lower() == name.lower()]
    else:
        found = list(arrays) if len(arrays) == 1 else maps if len(maps) == 1 else []
        found = found or [each for each in maps if each.lower().rpartition("/")[2] in (preferred, f"{preferred}_3d")]
    if len(found) != 1:
        advice = f"Choose one as {path}:{maps[0]}." if maps else NOT_A_MAP
        raise TracerfieldError(f"{path} has these maps: {', '.join(maps[:12]) or 'none'}. {advice}")
    return found[0]


def _npy(path: Path, _: ExitStack) -> Arrays:
    return {"": (np.lib.format.open_memmap(path, mode="r"), {})}


def _zarr(path: Path, _: ExitStack) -> Arrays:
    import zarr

    root = zarr.open(path, mode="r")
    members = root.members(max_depth=None) if isinstance(root, zarr.Group) else [("", root)]
    return {name: (each, {**root.attrs, **each.attrs}) for name, each in members if isinstance(each, zarr.Array)}


def _hdf5(path: Path, stack: ExitStack) -> Arrays:
    import h5py
    import hdf5plugin  # noqa: F401 (registers the filters)

    file, names = stack.enter_context(h5py.File(path, "r", locking=False)), list[str]()
    file.visit(names.append)
    datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
    header = file["Header"].attrs if "Header" in file else {}
    return {
        name: (each, {**header, **file.attrs, **each.parent.attrs, **each.attrs}) for name, each in datasets.items()
    }


def _fits(path: Path, stack: ExitStack) -> Arrays:
    from astropy.io import fits

    images = [(index, part) for index, part in enumerate(stack.enter_context(fits.open(path))) if part.is_image]
    primary = images[0][1].header if not images[0][1].shape else {}
    return {part.name or str(index): (part.section, {**primary, **part.header}) for index, part in images if part.shape}


_READERS = {"npy": _npy, "zarr": _zarr, "hdf5": _hdf5, "fits": _fits}
