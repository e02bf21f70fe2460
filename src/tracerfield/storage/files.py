"""What all stored files share: they appear whole or not at all, and they say what made them."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from tracerfield import __version__
from tracerfield.errors import TracerfieldError

FORMAT_VERSION = 1
# A temporary file that nothing has changed for this long was left by a killed writer.
ABANDONED_SECONDS = 7 * 24 * 3600


def digest(text: str | bytes) -> str:
    """A short, stable name for some content."""
    return sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:12]


def stamp(**facts: Any) -> dict[str, Any]:
    """Metadata, with the versions of the format and the code."""
    return {"format_version": FORMAT_VERSION, "code_version": __version__, **facts}


def check_format(path: Path, metadata: Mapping[str, Any]) -> None:
    """Refuse a file that this version of the code did not, or could not, write."""
    if metadata.get("format_version") != FORMAT_VERSION:
        raise TracerfieldError(
            f"{path} has format version {metadata.get('format_version')}, and this tracerfield reads "
            f"{FORMAT_VERSION}. It is unfinished, from another program, or from a later release."
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write a file or folder under. It replaces `path` if no error is raised.

    Each writer has its own name, so two writers of one path cannot mix their files.
    """
    partial, replaced = (path.with_name(f".partial.{uuid4().hex[:12]}.{path.name}") for _ in range(2))
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".partial.*{escape(path.name)}"):
        with suppress(FileNotFoundError):  # another writer finished, or removed it
            if time.time() - leftover.stat().st_mtime > ABANDONED_SECONDS:
                _remove(leftover)
    try:
        yield partial
        if partial.is_dir():
            # Renamed before it is removed, so that no reader finds a part of it.
            with suppress(FileNotFoundError):
                path.rename(replaced)
        partial.replace(path)
    finally:
        _remove(partial)
        _remove(replaced)


def write_text(path: Path, text: str) -> None:
    """As UTF-8."""
    with atomic(path) as partial:
        partial.write_text(text, "utf-8")


def write_json(path: Path, **facts: Any) -> None:
    """Store results that JSON can hold."""
    write_text(path, json.dumps(stamp(**facts), indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored."""
    try:
        facts = dict(json.loads(path.read_text("utf-8")))
    except (ValueError, TypeError) as error:
        raise TracerfieldError(f"{path} is damaged ({error}). Copy or make it again.") from None
    check_format(path, facts)
    return facts


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
