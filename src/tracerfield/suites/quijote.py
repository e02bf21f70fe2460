"""Quijote's Latin hypercube: its table, and the z = 0 snapshots and FoF catalogues, in Mpc/h and km/s."""

from pathlib import Path
from typing import NamedTuple

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import QUIJOTE_RANGES, Cosmology
from tracerfield.textfiles import number, parameter_table

TABLE = "latin_hypercube_params.txt"
SIDE = 1000.0
# Jobs learn of the directory from this variable, so that a moved copy reruns nothing.
LOCATION = "TRACERFIELD_QUIJOTE"
FOLDERS = {
    "snapshot": ("Snapshots/latin_hypercube/{}/snapdir_004/snap_004.0.hdf5",),
    "catalogue": (
        "Halos/FoF/latin_hypercube/{}/groups_004/group_tab_004.0",
        "Halos/latin_hypercube/{}/groups_004/group_tab_004.0",
    ),
}


class QuijoteBox(NamedTuple):
    """What determines one simulation."""

    name: str
    cosmology: Cosmology
    seed: int


def read_table(path: Path) -> list[QuijoteBox]:
    """Row i is box i, and has seed i. Columns are found by name."""
    _, places, rows = parameter_table(path, list(QUIJOTE_RANGES), {"h": "hubble"}, f"Use Quijote's {TABLE}.")
    columns = list(zip(places, QUIJOTE_RANGES.items(), strict=True))
    values = ([number(line, name, fields[at], limits) for at, (name, limits) in columns] for line, fields in rows)
    return [QuijoteBox(f"latin_hypercube_{seed}", Cosmology(*row), seed) for seed, row in enumerate(values)]


def find_table(root: Path) -> Path:
    """At the top of a copy of Quijote, or beside its boxes."""
    for folder in ("", "Snapshots/latin_hypercube", "latin_hypercube"):
        if (root / folder / TABLE).is_file():
            return root / folder / TABLE
    raise TracerfieldError(f"velocity.quijote: {TABLE} is not under {root}. Name it in velocity.table.")


def find(root: Path, kind: str, index: int) -> Path | None:
    """The first piece of a box's snapshot or catalogue."""
    return next((path for pattern in FOLDERS[kind] if (path := root / pattern.format(index)).is_file()), None)
