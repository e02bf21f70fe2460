"""One box's maps as `.npy` files or a Zarr group: what `tracerfield simulate` writes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.storage.files import atomic, stamp
from tracerfield.storage.units import UNITS

# A .npy file has no metadata, and its readers ignore what follows the array.
SIGNATURE = b"\ntracerfield simulate\n"


def is_zarr(path: Path) -> bool:
    """Whether a map's path names a Zarr store and not a `.npy` file."""
    if path.suffix.lower() not in (".npy", ".zarr"):
        raise TracerfieldError(f"{path}: a map's name must end in .npy or .zarr.")
    return path.suffix.lower() == ".zarr"


def is_simulated_box(path: Path) -> bool:
    """Return whether `path` is what `write_maps` stored, and holds nothing else."""
    if path.is_file():
        with path.open("rb") as file:
            file.seek(-len(SIGNATURE), os.SEEK_END)
            return file.read() == SIGNATURE
    import zarr

    names = {entry.name for entry in path.iterdir()}
    has_our_names = {"zarr.json", "density"} <= names <= {"zarr.json", "density", "velocity"}
    return not names or (has_our_names and "settings" in zarr.open(path, mode="r").attrs)


def write_maps(path: Path, arrays: Mapping[str, np.ndarray], **settings: Any) -> None:
    """A Zarr group gets every array, its unit and the settings. A `.npy` file gets the one array given."""
    with atomic(path) as partial:
        if is_zarr(path):
            import zarr

            group = zarr.create_group(partial, attributes=stamp(settings=settings))
            for name, values in arrays.items():
                group.create_array(name, data=values, fill_value=np.nan, attributes={"units": UNITS[name]})
        else:
            (values,) = arrays.values()
            with partial.open("wb") as file:
                np.save(file, values)
                file.write(SIGNATURE)
