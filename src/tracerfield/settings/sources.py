"""Where a study's targets come from, and the tables that list their boxes."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from tracerfield.errors import TracerfieldError
from tracerfield.settings import jobs
from tracerfield.settings.config import Settings
from tracerfield.storage.files import atomic, digest
from tracerfield.storage.layout import STORE
from tracerfield.suites.camels_archive import VOLUMES, Archive, table_name
from tracerfield.suites.camels_table import Box, read_table

# Jobs learn of `camels` from this variable: in their description, a moved copy would have them all run again.
LOCATION = "TRACERFIELD_CAMELS"


def cube_row(name: str, index: int) -> int:
    """LH_17 is row 17 of a file of cubes, wherever it stands in the table. Other boxes go by their place there."""
    numbered = re.fullmatch(r"LH_(\d+)", name)
    return int(numbered[1]) if numbered else index


def cube_files(settings: Settings) -> dict[str, jobs.CubeFile]:
    """By tracer. A file that changes gets another stamp, and so its targets another store."""
    return {
        tracer: _cube_file(f"target_cubes.{tracer}", path, _get_size_and_time)
        for tracer, path in settings.target_cubes
        if path and tracer in settings.tracers
    }


def stamp_catalogs(settings: Settings) -> jobs.CubeFile | None:
    """Return `target_catalogs`, stamped as a file of cubes is, if the study uses it."""
    path = settings.target_catalogs
    return _cube_file("target_catalogs", path, _get_size_and_time) if path and "galaxies" in settings.tracers else None


def _get_size_and_time(file: Path) -> tuple[int, int]:
    return file.stat().st_size, int(file.stat().st_mtime)


def mask(settings: Settings) -> jobs.CubeFile | None:
    """The survey's. It is small, and so known by its contents."""
    path = settings.survey and settings.survey.galaxies.mask
    return _cube_file("survey.galaxies.mask", path, lambda file: digest(file.read_bytes())) if path else None


def _cube_file(key: str, path: Path, state: Callable[[Path], object]) -> jobs.CubeFile:
    """The file or Zarr folder that a setting names, stamped with the state of all its parts."""
    if not (path := path.expanduser()).exists():
        raise TracerfieldError(f"{key}: there is no file {path}.")
    states = [state(file) for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    return jobs.CubeFile(path=path, stamp=digest(repr(states)))


def tables(settings: Settings) -> dict[jobs.SetName, list[Box]]:
    """The boxes of each set that is read from a table. Real targets have no other sets."""
    side, given = settings.target_boxes.side, settings.camels_table and settings.camels_table.expanduser()
    if not settings.camels:
        return {"targets": read_table(given)} if given else {}
    archive = Archive(settings.camels, settings.redshift)
    if not (main := read_table(given) if given else _table(archive, side, "LH")):
        raise TracerfieldError(
            f"camels: {table_name(side, 'LH')} is not under {archive.root}. Name it in camels_table."
        )
    found: dict[jobs.SetName, list[Box]] = {"targets": main}
    # The CV sets only test, and a user's cubes or catalogues do not cover them.
    if settings.source == "camels":
        if settings.target_boxes.large and 2 * side in VOLUMES:
            found["large"] = _table(archive, 2 * side, "CV", given)
        if settings.target_boxes.transfer and settings.inference_boxes.side == side:
            found["transfer"] = _table(archive, side, "CV", given)
    for name, boxes in found.items():
        if not boxes:
            test_side = 2 * side if name == "large" else side
            raise TracerfieldError(
                f"target_boxes.{name}: the CV set of {test_side:g} Mpc/h, with {table_name(test_side, 'CV')}, is not "
                f"under {archive.root}. Give `camels` a directory above that set too, or set target_boxes.{name} to 0."
            )
    return found


def _table(archive: Archive, side: float, of_set: str, neighbour: Path | None = None) -> list[Box]:
    """Empty if the archive lacks the set. A mirror's table is fetched once, since every cluster job comes here."""
    kept = STORE / "tables" / digest(archive.root) / table_name(side, of_set)
    if archive.is_mirror and kept.exists() and kept.stat().st_size:
        return read_table(kept)
    beside = neighbour and neighbour.with_name(kept.name)
    present = of_set == "LH" or archive.find("catalogue", f"{of_set}_0", side)
    path = present and (str(beside) if beside and beside.is_file() else archive.find_table(side, of_set))
    if not path:
        return []
    if not archive.is_mirror:
        return read_table(Path(path))
    with atomic(kept) as partial:
        if path != str(beside):
            with archive.local(path, kept.with_name(".download")) as copy:
                shutil.copyfile(copy, partial)
        else:
            shutil.copyfile(path, partial)
    return _table(archive, side, of_set)
