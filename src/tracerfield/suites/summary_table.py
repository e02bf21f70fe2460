"""A user's table of simulations: a header, then one row each, with its parameters and summaries among the columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import numpy as np

from tracerfield.errors import TracerfieldError
from tracerfield.textfiles import Line, number, parse_header, read_fields, rows_under

MAX_BYTES = 200_000_000
MAX_TITLE_LINES = 100


def read_simulations(
    path: Path, summaries: Sequence[str], parameters: Sequence[str]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The summaries' names and values, and the parameters' values. A parameter is never taken as a summary."""
    names, values = read_columns(path, [*parameters, *summaries])
    count = len(parameters)
    if [name.lower() for name in names[:count]] != [name.lower() for name in parameters]:
        raise TracerfieldError(f"Each parameter must be the name of one column of {path}, and be given once.")
    return names[count:], values[:, count:], values[:, :count]


def read_columns(path: Path, patterns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The names and values (rows, columns) of the columns that each pattern matches in turn, in any letter case."""
    lines = read_fields(path, MAX_BYTES)
    header, matches = _header(path, lines, patterns)
    places = list(dict.fromkeys(place for found in matches for place in found))
    names = [header[place] for place in places]
    if twice := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise TracerfieldError(f"{path} has two columns named {twice[0]}.")
    rows = [
        np.array([number(line, header[place], fields[place]) for place in places])
        for line, fields in rows_under(path, header, lines)
    ]
    if not rows:
        raise TracerfieldError(f"{path} has no rows under its header.")
    return names, np.array(rows)


def _header(path: Path, lines: Iterator[Line], patterns: Sequence[str]) -> tuple[list[str], list[list[int]]]:
    """Takes lines up to the first that has a match for every pattern. Returns it, and the places of the matches."""
    fewest = patterns
    for _, fields in islice(lines, MAX_TITLE_LINES):
        header = parse_header(fields)
        lowered = [name.lower() for name in header]
        matches = [_matching(lowered, pattern.lower()) for pattern in patterns]
        missing = [pattern for pattern, found in zip(patterns, matches, strict=True) if not found]
        if not missing:
            return header, matches
        fewest = min(fewest, missing, key=len)
    raise TracerfieldError(f"{path} has no column named {fewest[0]}. It needs a header line with the columns' names.")


def _matching(names: Sequence[str], pattern: str) -> list[int]:
    """A name that is there is no pattern, whatever brackets it has."""
    exact = [place for place, name in enumerate(names) if name == pattern]
    return exact or [place for place, name in enumerate(names) if name and fnmatchcase(name, pattern)]
