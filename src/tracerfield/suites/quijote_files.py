"""Particles from Quijote's snapshots, and haloes from its FoF catalogues."""

from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc)
import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.suites.camels_files import LENGTH_UNIT, header_faults
from tracerfield.suites.quijote import SIDE, QuijoteBox, find

DARK_MATTER = 1
FOF_HEADER = np.dtype([("here", "<i4"), ("total", "<i4"), ("ids", "<i4"), ("all_ids", "<u8"), ("pieces", "<u4")])
BYTES_PER_HALO = 84


def read_particles(root: Path, box: QuijoteBox) -> tuple[np.ndarray, np.ndarray]:
    """Positions in [0, 1000] Mpc/h and velocities in km/s, each (n, 3) in float32."""
    path = first = _first(root, "snapshot", box)
    expected = {"BoxSize": SIDE / LENGTH_UNIT, "Omega0": box.cosmology.omega_m, "HubbleParam": box.cosmology.hubble}
    try:
        with h5py.File(first, "r", locking=False) as file:
            header = dict(file["Header"].attrs)
        if faults := header_faults({name: header[name] for name in (*expected, "Redshift")}, expected):
            raise _error(box, f"in {first}, {'; '.join(faults)}")
        both, done = np.empty((2, int(header["NumPart_Total"][DARK_MATTER]), 3), np.float32), 0
        for piece in range(int(header["NumFilesPerSnapshot"])):
            path = first.with_name(f"snap_004.{piece}.hdf5")
            with h5py.File(path, "r", locking=False) as file:
                columns = [file[f"PartType{DARK_MATTER}/{name}"] for name in ("Coordinates", "Velocities")]
                for room, column in zip(both, columns, strict=True):
                    room[done : done + len(column)] = column
                done += len(column)
    except TracerfieldError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise _error(box, f"{path} is missing, truncated or damaged ({error})") from None
    if done != both.shape[1] or not np.isfinite(both).all():
        raise _error(box, f"its snapshot {first} has {done} of {both.shape[1]} particles, or one that is not finite")
    both[0] *= LENGTH_UNIT
    both[0] %= SIDE
    return both[0], both[1]


def read_haloes(root: Path, box: QuijoteBox, count: int) -> np.ndarray:
    """The `count` heaviest, as rows of x, y, z, vx, vy, vz."""
    first, masses, pieces = _first(root, "catalogue", box), [], 1
    rows: list[np.ndarray] = []
    while len(rows) < pieces:
        path = first.with_suffix(f".{len(rows)}")
        data = path.read_bytes() if path.is_file() else b""
        header = np.frombuffer(data.ljust(FOF_HEADER.itemsize, b"\0"), FOF_HEADER, 1)[0]
        haloes, pieces = int(header["here"]), int(header["pieces"])
        if len(data) != FOF_HEADER.itemsize + BYTES_PER_HALO * haloes:
            raise _error(box, f"{path} is missing, truncated or not a FoF catalogue")
        # Whole arrays in turn: length, offset, mass, position, velocity, and two by type.
        values = np.frombuffer(data, "<f4", offset=FOF_HEADER.itemsize)
        _, mass, position, velocity, _ = np.split(values, haloes * np.array([2, 3, 6, 9]))
        masses.append(mass)
        rows.append(np.hstack([LENGTH_UNIT * position.reshape(-1, 3) % SIDE, velocity.reshape(-1, 3)]))
    mass, catalog = np.concatenate(masses), np.concatenate(rows)
    if len(mass) != header["total"] or not np.isfinite(catalog).all():
        raise _error(box, f"{first} has {len(mass)} of {header['total']} haloes, or one that is not finite")
    if len(mass) < count:
        raise _error(box, f"it has {len(mass)} haloes. Lower velocity.density to {0.99 * len(mass) / SIDE**3:.2g}")
    return catalog[np.argsort(-mass, kind="stable")[:count]]


def _first(root: Path, kind: str, box: QuijoteBox) -> Path:
    if not (path := find(root, kind, box.seed)):
        raise _error(box, f"its {kind} is not under {root}")
    return path


def _error(box: QuijoteBox, cause: str) -> TracerfieldError:
    return TracerfieldError(f"Box {box.name}: {cause}.")
