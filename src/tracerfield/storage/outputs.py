"""The rule for a command's outputs: they replace only an earlier result of that command, and never an input."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tracerfield.errors import TracerfieldError

# A spreadsheet takes a cell that begins with one of these for a formula.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MAX_HEADER_BYTES = 2**20


def require_writable(
    output: Path | None, inputs: Iterable[Path | None], is_earlier_result: Callable[[Path], bool], overwrite: bool
) -> None:
    """Raise an error if `output` is one of the `inputs`, holds one or lies in one; or if it would replace other data.

    `is_earlier_result` recognises the command's own files. With `overwrite`, any file but an input is replaced.
    """
    if output is None:
        return
    for path in filter(None, inputs):
        source, destination = path.resolve(), output.resolve()
        is_linked = source.exists() and destination.exists() and source.samefile(destination)
        if is_linked or source.is_relative_to(destination) or destination.is_relative_to(source):
            raise TracerfieldError(f"The output {output} would replace the input {path}. Choose another name.")
    if overwrite or not output.exists() or (output.is_file() and not output.stat().st_size):
        return
    try:
        is_replaceable = is_earlier_result(output)
    except OSError, ValueError:  # a file of another format
        is_replaceable = False
    if not is_replaceable:
        raise TracerfieldError(
            f"{output} exists, and is not an earlier result of this command. Choose another name, or add --overwrite."
        )


def format_csv_header(names: Iterable[str]) -> str:
    """Return a CSV header line in which every name stays text, also in a spreadsheet."""
    cells = ("'" + name if name.startswith(FORMULA_PREFIXES) else name for name in names)
    return ",".join('"' + cell.replace('"', '""') + '"' if {",", '"'} & set(cell) else cell for cell in cells)


def has_csv_header(path: Path, *headers: Sequence[str]) -> bool:
    """Return whether the first line of `path` is that of a table with one of these lists of columns."""
    with path.open(encoding="utf-8") as file:
        return file.readline(MAX_HEADER_BYTES).rstrip("\n") in map(format_csv_header, headers)
