"""Linear spectra as CAMB, CLASS, CAMELS and Quijote write them: rows of k and P."""

import re
from pathlib import Path

import numpy as np

from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.errors import TracerfieldError
from tracerfield.textfiles import is_comment, read_fields

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# As in the header of CLASS' files: "... at redshift z=2".
REDSHIFT = re.compile(rf"\b(?:z|redshift)\s*=\s*({NUMBER.pattern})", re.IGNORECASE)


def read_spectrum(path: Path, is_rescaled: bool = False) -> LinearSpectrum:
    """Two columns, k in h/Mpc and P at z = 0 in (Mpc/h)^3, under any title or header. Not rescaled.

    A header that states another redshift is an error, unless the caller says that the spectrum `is_rescaled`.
    """
    lines = [(number, " ".join(fields).split()) for number, fields in read_fields(path)]
    header_length = next((index for index, (_, fields) in enumerate(lines) if _is_row(fields)), len(lines))
    stated = REDSHIFT.search(" ".join(field for _, fields in lines[:header_length] for field in fields))
    if stated and float(stated[1]) != 0 and not is_rescaled:
        raise TracerfieldError(
            f"{path} states z = {stated[1]}, and the spectrum must be that of z = 0. Give sigma8 to rescale it."
        )
    rows = []
    for number, fields in lines[header_length:]:
        if is_comment(fields):
            continue
        try:
            k, power = map(float, fields)
        except ValueError:
            raise TracerfieldError(
                f"{path}, line {number}: expected two numbers, k and P, written with decimal points, "
                f"but found {fields}."
            ) from None
        rows.append((k, power))
    try:
        return LinearSpectrum(*np.reshape(rows, (-1, 2)).T)
    except TracerfieldError as error:
        raise TracerfieldError(f"{path}: {error}") from None


def _is_row(fields: list[str]) -> bool:
    """Return whether a line begins with two numbers, or is two cells of which one is a number: a damaged row."""
    is_number = [bool(NUMBER.fullmatch(field)) for field in fields[:2]]
    return not is_comment(fields) and (all(is_number) if len(fields) != 2 else is_number[0] or "#" in fields[0])
