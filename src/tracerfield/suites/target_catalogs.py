"""The galaxy catalogues of target boxes: one table with a `box` column, or a directory with a table for each box."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tracerfield.errors import TracerfieldError, refuse
from tracerfield.suites.catalog_file import FORMATS, read_chunks, read_positions
from tracerfield.suites.positions import AXES, inside_box

MAX_NAMES_SHOWN = 10


def read_target_catalogs(path: Path, numbers: Mapping[str, int], side: float) -> dict[str, np.ndarray]:
    """Return the positions (galaxies, 3) in Mpc/h of each box in `numbers`, which maps names to row numbers.

    A `box` cell, or the stem of a file, is the box's name in any letter case, or its row number.
    """
    names = {str(number): name for name, number in numbers.items()} | {name.casefold(): name for name in numbers}
    catalogs = _read_directory(path, names) if path.is_dir() else _read_table(path, names)
    if missing := [name for name in numbers if name not in catalogs]:
        listed = ", ".join(missing[:MAX_NAMES_SHOWN]) + (", ..." if len(missing) > MAX_NAMES_SHOWN else "")
        raise TracerfieldError(
            f"target_catalogs: {path} has no galaxies for {len(missing)} of the boxes: {listed}. "
            "Leave them out of camels_table, or lower target_boxes.count."
        )
    for name, positions in catalogs.items():
        try:
            inside_box(positions, side)
        except TracerfieldError as error:
            raise TracerfieldError(f"target_catalogs: {path}, among the rows of box {name}. {error}") from None
    return catalogs


def _read_directory(directory: Path, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    files = defaultdict(list)
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() in FORMATS and path.stem.casefold() in names:
            files[names[path.stem.casefold()]].append(path)
    refuse(
        [
            f"target_catalogs: {paths[0]} and {paths[1]} are both tables of box {name}. Keep one."
            for name, paths in files.items()
            if len(paths) > 1
        ]
    )
    return {name: read_positions(path, AXES) for name, (path,) in files.items()}


def _read_table(path: Path, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    chunks = defaultdict(list)
    row_count = 0
    for (labels,), positions in read_chunks(path, AXES, ["box"]):
        codes, distinct_labels = pd.factorize(np.asarray(labels).astype(object), use_na_sentinel=False)
        for code, rows in pd.Series(codes).groupby(codes).indices.items():
            label = _normalise_label(distinct_labels[code])
            if label in names:
                chunks[names[label]].append(positions[rows])
            elif not re.fullmatch(r"[\w.-]+", label):  # rows of other boxes are ignored, but this may be a damaged name
                cause = f"{label!r} is not the name of a box" if label else "the cell is empty"
                raise TracerfieldError(f"{path}, data row {row_count + rows[0] + 1}, column box: {cause}.")
        row_count += len(positions)
    return {name: np.concatenate(parts) for name, parts in chunks.items()}


def _normalise_label(label: object) -> str:
    if pd.isna(label):
        return ""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return text.strip().casefold().removesuffix(".0")
