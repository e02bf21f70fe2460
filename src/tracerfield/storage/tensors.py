"""Models, checkpoints and small tables of numbers: safetensors with a JSON header, never pickles."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tracerfield.errors import TracerfieldError
from tracerfield.storage.files import atomic, check_format, digest, stamp

Arrays = dict[str, np.ndarray]


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray], **facts: Any) -> None:
    """Store named arrays, and facts that JSON can hold."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(contiguous, {"tracerfield": json.dumps(stamp(**facts))}))


def read_tensors(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and facts in a file."""
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {}).get("tracerfield", "{}"))
            check_format(path, facts)
            return {name: file.get_tensor(name) for name in file.offset_keys()}, facts
    except SafetensorError as error:
        raise TracerfieldError(f"{path} is damaged ({error}). Delete it and run again.") from None


def made_by(*networks: Path) -> str:
    """Ties what was measured on some networks to their files."""
    return digest(b"".join(path.read_bytes() for path in networks))


def read_measured(path: Path, *networks: Path) -> tuple[Arrays, dict[str, Any]]:
    """`read_tensors`, for a file that must have been `made_by` these networks."""
    arrays, facts = read_tensors(path)
    if facts["made_by"] != made_by(*networks):
        raise TracerfieldError(f"{path} belongs to another training. Let snakemake finish the study, and then export.")
    return arrays, facts


class CheckpointFile:
    """Where a training keeps its state between attempts. It is no declared output, so it outlives a kill."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint

    def load(self) -> tuple[Arrays, dict[str, Any]] | None:
        """The saved state, unless there is none or it belongs to other settings or data."""
        if not self._path.exists():
            return None
        arrays, facts = read_tensors(self._path)
        return (arrays, facts["progress"]) if facts["fingerprint"] == self._fingerprint else None

    def save(self, arrays: Arrays, progress: dict[str, Any]) -> None:
        """Replace the saved state."""
        write_tensors(self._path, arrays, fingerprint=self._fingerprint, progress=progress)

    def discard(self) -> None:
        """Call once the trained model is safely stored."""
        self._path.unlink(missing_ok=True)
