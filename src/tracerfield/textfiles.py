"""The small text files that users supply, and the fields of their tables."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile
from math import inf, isfinite
from pathlib import Path

from charset_normalizer import from_path

from tracerfield.errors import TracerfieldError

MAX_BYTES = 20_000_000
# In order of precedence. A line without any of them is separated by spaces.
SEPARATORS = ";\t|,"
# What a spreadsheet writes in place of a value. A row that begins with one is no comment.
SPREADSHEET_ERROR = re.compile(r"#(N/A|NUM!|DIV/0!|VALUE!|REF!|NAME\?|NULL!|#+(?=[,;\t|]))", re.IGNORECASE)
Line = tuple[int, list[str]]


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """In whatever encoding it has."""
    if not path.is_file():
        raise TracerfieldError(f"There is no file {path}.")
    if path.stat().st_size > max_bytes:
        raise TracerfieldError(f"{path} is larger than the limit of {max_bytes // 10**6} MB for a text file.")
    if (text := from_path(path).best()) is None:
        raise TracerfieldError(f"{path} is not a text file.")
    return str(text)


def read_fields(path: Path, max_bytes: int = MAX_BYTES) -> Iterator[Line]:
    """The number and fields of each line that has any. An empty cell keeps its position."""
    texts = read_text(path, max_bytes).splitlines()
    # Tabs that only align columns come in any number. An unnamed first column shows that they separate cells.
    tab_counts = {text.count("\t") for text in texts if "\t" in text.strip()}
    if len(tab_counts) > 1 and not any(re.match(r"\t[^\W\d].*\t", text) for text in texts):
        texts = [text.replace("\t", " ") for text in texts]
    lines = map(_fields, texts)
    return ((line, fields) for line, fields in enumerate(lines, 1) if any(fields))


def is_comment(fields: Sequence[str]) -> bool:
    """Return whether a line's fields are a comment, and not a row."""
    return fields[0].startswith("#") and not SPREADSHEET_ERROR.match(fields[0] + ",")


def parse_header(fields: Sequence[str]) -> list[str]:
    """Return the column names in a line's fields. An unnamed column, such as pandas' index, keeps its position."""
    first, *others = fields
    names = others if first and not first.strip("#") else [first.lstrip("# "), *others]
    while names and not names[-1]:
        names.pop()
    return names


def rows_under(path: Path, header: Sequence[str], lines: Iterable[Line]) -> Iterator[tuple[str, list[str]]]:
    """The place and the fields of each line that is no comment. Each has one field for each name."""
    for line, fields in lines:
        if is_comment(fields):
            continue
        # Spreadsheets pad every row to the widest.
        if not any(fields[len(header) :]):
            del fields[len(header) :]
        if len(fields) != len(header):
            raise TracerfieldError(
                f"{path}, line {line}: {len(fields)} values under {len(header)} column names. Each column needs a "
                "name, and each cell one value that holds no separator, such as a decimal comma."
            )
        yield f"{path}, line {line}", fields


def plain_names(fields: Iterable[str], aliases: Mapping[str, str] | None = None) -> list[str]:
    """Only their letters, in lower case, and their digits; and in place of an alias, what it stands for."""
    names = (re.sub(r"[^a-z0-9]", "", field.lower()) for field in fields)
    return [(aliases or {}).get(name, name) for name in names]


def parameter_table(
    path: Path, columns: Sequence[str], aliases: Mapping[str, str], advice: str
) -> tuple[list[str], list[int], list[tuple[str, list[str]]]]:
    """The header's plain names, the places of `columns` among them, and the rows. The header follows any title."""
    lines = dropwhile(lambda line: not {"omegam", "sigma8"} <= set(plain_names(line[1], aliases)), read_fields(path))
    fields = parse_header(next(lines, (0, [""]))[1])
    header, wanted = plain_names(fields, aliases), plain_names(columns)
    if unclear := [name for name, key in zip(columns, wanted, strict=True) if header.count(key) != 1]:
        raise TracerfieldError(
            f"{path} needs a header line with each of these columns exactly once: {', '.join(unclear)}. {advice}"
        )
    return plain_names(fields), list(map(header.index, wanted)), list(rows_under(path, header, lines))


def number(place: str, column: str, text: str, limits: tuple[float, float] = (-inf, inf), unit: float = 1) -> float:
    """A cell's value over `unit`, which must be finite and within the limits."""
    try:
        value = float(text) / unit
    except ValueError:
        value = inf
    if not isfinite(value):
        raise TracerfieldError(f"{place}: {column} is {text!r}, which is not a finite number.")
    if not limits[0] <= value <= limits[1]:
        raise TracerfieldError(f"{place}: {column} is {text}, outside its range of {limits[0]} to {limits[1]}.")
    return value


def _fields(line: str) -> list[str]:
    line = re.sub(rf"(?<=\w) +(?!{SPREADSHEET_ERROR.pattern})#.*", "", line.replace("\ufeff", ""))
    line = re.sub(r"\t+# .*", "", line)
    unquoted = re.sub(r'"[^"]*"', "", line)
    separator = next((mark for mark in SEPARATORS if mark in unquoted.strip()), " ")
    if separator != "\t":
        line = line.replace("\t", " ")
    # Spreadsheets separate by semicolons where the decimal mark is a comma.
    if separator == ";" and "." not in line:
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise TracerfieldError(f"The line that begins {line[:40]!r} is not a row of a table: {error}.") from None
    return [cell.strip(" '") for cell in cells]
