"""Users' galaxy catalogues, as text, Parquet, FITS or HDF5."""

import csv
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from charset_normalizer import from_bytes

from tracerfield.errors import TracerfieldError
from tracerfield.storage.files import atomic
from tracerfield.textfiles import SEPARATORS, SPREADSHEET_ERROR

MOST_GALAXIES = 10**8
ROWS_AT_ONCE = 2**20
HEADER_BYTES = 2**16
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".fits", ".fit"), "fits"),
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), "hdf5"),
}
Columns = Sequence[Any]


def format_of(path: Path) -> str:
    """By its suffix."""
    if path.suffix.lower() not in FORMATS:
        raise TracerfieldError(f"The name {path} must end in one of {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def read_positions(path: Path, names: Sequence[str]) -> np.ndarray:
    """(rows, 3), from the columns that stand for x, y and z."""
    if len({name.lower() for name in names}) != 3 or len(names) != 3:
        raise TracerfieldError(f"--columns needs three different names, such as x,y,z, not '{','.join(names)}'.")
    return read_columns(path, names)


def read_columns(path: Path, names: Sequence[str]) -> np.ndarray:
    """(rows, names) of finite numbers. The names may have any letter case, and a unit in brackets."""
    return np.concatenate([values for _, values in read_chunks(path, names)])


def read_chunks(path: Path, names: Sequence[str], labels: Sequence[str] = ()) -> Iterator[tuple[Columns, np.ndarray]]:
    """Yield some rows at a time: the columns `labels` as they are stored, and the numbers (rows, names)."""
    readers: dict[str, Callable[..., Iterator[Columns]]] = {
        "text": _text, "parquet": _parquet, "fits": _fits, "hdf5": _hdf5
    }  # fmt: skip
    rows = 0
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            for columns in readers[format_of(path)](path, [*labels, *names]):
                values = _numbers(path, names, columns[len(labels) :], rows)
                _require_few(path, rows := rows + len(values))
                yield columns[: len(labels)], values
    except TracerfieldError:
        raise
    except pd.errors.ParserWarning:
        raise TracerfieldError(f"{path} has rows with more cells than its header has names.") from None
    except (OSError, ValueError, TypeError) as error:
        raise TracerfieldError(f"{path} could not be read as {format_of(path)}: {str(error).strip()}") from None
    if not rows:
        raise TracerfieldError(f"{path} has no rows.")


def write_columns(path: Path | None, columns: Mapping[str, np.ndarray], units: Mapping[str, str]) -> None:
    """In the format of the suffix; without a path, as CSV to the terminal."""
    kind = format_of(path) if path else "text"
    with atomic(path) if path else nullcontext(sys.stdout.buffer) as place:
        if kind == "text":
            from pyarrow.csv import WriteOptions, write_csv

            separator = "\t" if path and path.suffix.lower() == ".tsv" else ","
            write_csv(pa.table(columns), place, WriteOptions(delimiter=separator, quoting_header="none"))
        elif kind == "parquet":
            from pyarrow.parquet import write_table

            write_table(pa.table(columns, metadata=units), place, use_dictionary=False)
        else:
            from astropy.table import Table

            table = Table(columns, copy=False, meta={"comments": [f"{name}: {unit}" for name, unit in units.items()]})
            table.write(str(place), format=kind, **({"path": "galaxies"} if kind == "hdf5" else {}))


def list_written_columns(path: Path) -> list[str]:
    """Return the column names of a file that holds one table and nothing else, as `write_columns` leaves it."""
    kind = format_of(path)
    if kind == "text":
        with path.open(encoding="utf-8") as file:
            return re.split("[,\t]", file.readline(HEADER_BYTES).strip())
    if kind == "parquet":
        from pyarrow.parquet import read_schema

        return read_schema(path).names
    if kind == "fits":
        from astropy.io import fits

        with fits.open(path) as units:
            is_one_table = len(units) == 2 and not units[0].shape and not units[1].is_image
            return units[1].columns.names if is_one_table else []
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        is_one_table = list(file) == ["galaxies"] and isinstance(file["galaxies"], h5py.Dataset)
        return list(file["galaxies"].dtype.names or ()) if is_one_table else []


def _numbers(path: Path, names: Sequence[str], columns: Columns, rows_before: int) -> np.ndarray:
    if len(set(map(len, columns))) > 1:
        raise TracerfieldError(f"In {path}, the columns {', '.join(names)} differ in length.")
    values = np.column_stack([pd.to_numeric(np.asarray(column), errors="coerce") for column in columns]).astype(float)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        cell = np.asarray(columns[column])[row]
        fault = "the cell is empty or NaN" if pd.isna(cell) else f"'{cell}' is not a finite number"
        raise TracerfieldError(f"{path}, data row {rows_before + row + 1}, column {names[column]}: {fault}.")
    return values


def _require_few(path: Path, rows: int) -> None:
    if rows > MOST_GALAXIES:
        raise TracerfieldError(f"{path} has more than the limit of {MOST_GALAXIES:,} rows.")


def _places(path: Path, header: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Those of the names in a header, if it has them all."""
    plain = [re.sub(r"[\[(].*", "", name).strip(" \t#'\ufeff").lower() for name in header]
    counts = [plain.count(name.lower()) for name in names]
    if min(counts) and max(counts) > 1:
        raise TracerfieldError(f"{path} has two columns named {names[counts.index(max(counts))]}.")
    return [plain.index(name.lower()) for name in names] if min(counts) else None


def _the_table(path: Path, tables: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[Any]:
    """The columns of the one table that has them."""
    found = [(list(table.values()), at) for table in tables if (at := _places(path, list(table), names))]
    if len(found) > 1:
        raise TracerfieldError(f"{path} has {len(found)} tables with columns {', '.join(names)}. Keep one.")
    if not found:
        raise _lacking(path, names, [name for table in tables for name in table])
    return [found[0][0][place] for place in found[0][1]]


def _lacking(path: Path, names: Sequence[str], present: Sequence[str]) -> TracerfieldError:
    return TracerfieldError(
        f"{path} needs columns named {', '.join(names)}, with Cartesian positions in Mpc/h, but has "
        f"{', '.join(present[:12])[:200] or 'none'}. Other names can be given with --columns."
    )


class _RowStream(io.TextIOWrapper):
    """Text in which a spreadsheet's error values, such as #N/A, have lost the # that would begin a comment."""

    def read(self, size: int | None = -1) -> str:
        return SPREADSHEET_ERROR.sub("N/A", super().read(size) + self.readline())


def _text(path: Path, names: Sequence[str]) -> Iterator[Columns]:
    with path.open("rb") as file:
        start = from_bytes(file.read(HEADER_BYTES)).best()
    lines = re.split(r"\r\n?|\n", str(start or ""))
    for number, line in enumerate(lines):  # noqa: B007
        separator = next((mark for mark in SEPARATORS if mark in line.strip()), " ")
        words = re.sub(r"\s*[\[(].*?[\])]", "", line.strip(" \ufeff").lstrip("# "))
        header = next(csv.reader([words], delimiter=separator, skipinitialspace=True))
        if places := _places(path, header, names):
            break
    else:
        raise _lacking(path, names, lines[:1])
    # Spreadsheets separate by something else where the decimal mark is a comma.
    first = next((row for row in lines[number + 1 :] if re.search(r"\d[.,]\d", row) and row[0] != "#"), "")
    decimal = "," if separator != "," and re.search(r"\d,\d", first) and not re.search(r"\d\.\d", first) else "."
    layout: dict[str, Any] = {"sep": r"\s+" if separator == " " else separator, "decimal": decimal, "comment": "#"}
    layout |= {"skiprows": number + 1, "names": range(len(header)), "index_col": False, "skipinitialspace": True}
    layout |= {"keep_default_na": False, "na_values": [""], "low_memory": False, "chunksize": ROWS_AT_ONCE}
    # pandas pads a short row, whose cells may then stand under other columns' names.
    name_count = max(index + 1 for index, name in enumerate(header) if name)
    short_rows = f"has fewer cells than the header has names ({name_count}), so it is unclear which column each is in"
    if first and len(next(csv.reader([first.strip(" ")], delimiter=separator, skipinitialspace=True))) < name_count:
        raise TracerfieldError(f"{path}: the row {first[:60]!r} {short_rows}.")
    row_count = 0
    with (
        _RowStream(path.open("rb"), start.encoding if start else None, "replace") as stream,
        pd.read_csv(stream, **layout) as parts,
    ):
        for part in parts:
            rows = part.dropna(how="all")
            if separator == " " and (is_short := rows[name_count - 1].isna()).any():
                raise TracerfieldError(f"{path}, data row {row_count + is_short.argmax() + 1} {short_rows}.")
            row_count += len(rows)
            columns = [column for _, column in rows[places].items()]
            yield [
                each if each.dtype.kind in "fiu" else each.astype("str").str.replace(decimal, ".") for each in columns
            ]


def _parquet(path: Path, names: Sequence[str]) -> Iterator[Columns]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _require_few(path, file.metadata.num_rows)
        wanted = _the_table(path, [{name: name for name in file.schema_arrow.names}], names)
        for batch in file.iter_batches(ROWS_AT_ONCE, columns=wanted):
            yield [batch[name].to_numpy(zero_copy_only=False) for name in wanted]


def _fits(path: Path, names: Sequence[str]) -> Iterator[Columns]:
    from astropy.io import fits
    from astropy.table import Table

    with fits.open(path) as file:
        tables = [Table.read(part).columns for part in file if isinstance(part, fits.BinTableHDU | fits.TableHDU)]
        columns = _the_table(path, tables, names)
        for part in _in_parts(path, columns):
            yield [
                column if column.dtype.kind in "SU" else np.ma.filled(column.astype(float), np.nan) for column in part
            ]


def _hdf5(path: Path, names: Sequence[str]) -> Iterator[Columns]:
    import h5py
    import hdf5plugin  # noqa: F401 (registers the filters)

    tables = []

    def visit(_: str, item: Any) -> None:
        """A table is a group of datasets, or one dataset of records."""
        if isinstance(item, h5py.Group):
            tables.append({name: each for name, each in item.items() if isinstance(each, h5py.Dataset)})
        elif isinstance(item, h5py.Dataset):
            tables.append({name: item.fields(name) for name in item.dtype.names or ()})

    with h5py.File(path, "r", locking=False) as file:
        visit("", file)
        file.visititems(visit)
        yield from _in_parts(path, _the_table(path, tables, names))


def _in_parts(path: Path, columns: Columns) -> Iterator[Columns]:
    _require_few(path, rows := max(map(len, columns)))
    for start in range(0, rows, ROWS_AT_ONCE):
        yield [column[start : start + ROWS_AT_ONCE] for column in columns]
