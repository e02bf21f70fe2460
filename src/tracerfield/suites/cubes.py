"""Ready-made target cubes: one array (boxes, n, n, n) for each tracer, as .npy or Zarr."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracerfield.errors import TracerfieldError

# Grids_<field>_<suite>_<set>_<n>_z=<redshift>.npy
MULTIFIELD = re.compile(r"Grids_(?P<field>[^_]+)_.*_z=(?P<redshift>\d+(\.\d+)?)\.npy")
# Those names round their snapshots' redshifts: 0.5 stands for 0.47, and 1.0 for 0.95 or 1.05.
ROUNDED_REDSHIFT_TOLERANCE = 0.051


class Cubes:
    """One tracer's file, for a study with `grid`^3 voxels. Only the boxes that are asked for are read."""

    def __init__(self, path: Path, tracer: str, grid: int, redshift: float = 0.0) -> None:
        self.path, named = path, MULTIFIELD.fullmatch(path.name)
        self.is_multifield = named is not None
        if named and (
            (tracer, named["field"]) != ("hi", "HI")
            or abs(float(named["redshift"]) - redshift) > ROUNDED_REDSHIFT_TOLERANCE
        ):
            raise TracerfieldError(
                f"{path}: of the Multifield Dataset, only the HI grids at z = {redshift:g} serve, as `hi`."
            )
        self._array = _open(path)
        shape = self._array.shape
        if len(shape) != 4 or len(set(shape[1:])) != 1 or self._array.dtype.kind not in "fiu":
            raise TracerfieldError(f"{path} must hold numbers of shape (boxes, n, n, n), not {shape}.")
        # Our voxels are centred on the mesh points and theirs lie between them, so theirs must be finer.
        if shape[1] % (2 * grid) if named else shape[1] != grid:
            wanted = f"a multiple of {2 * grid}" if named else grid
            raise TracerfieldError(f"{path} has {shape[1]} voxels a side, and target_boxes.grid needs {wanted}.")

    def __len__(self) -> int:
        return self._array.shape[0]

    def cube(self, row: int) -> np.ndarray:
        """As it is stored."""
        values = np.asarray(self._array[row])
        if not (values.min() >= 0 and np.isfinite(values.max())):
            raise TracerfieldError(
                f"{self.path}, row {row}: a value is negative or not finite. Overdensities do not serve."
            )
        return values

    def as_points(self, row: int, side: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A Multifield grid, in (Msun/h) / (Mpc/h)^3, as a mass at the centre of each voxel; some planes at a time."""
        cube = self.cube(row)
        size, voxel = len(cube), side / len(cube)
        step = max(1, 2**20 // size**2)
        for start in range(0, size, step):
            planes = cube[start : start + step]
            centres = np.indices(planes.shape).reshape(3, -1).T + np.array([start, 0, 0]) + 0.5
            yield voxel * centres, voxel**3 * planes.ravel().astype(float)


def _open(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        import zarr

        return zarr.open_array(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise TracerfieldError(f"{path} cannot be read as a .npy file or a Zarr array: {error}") from None
