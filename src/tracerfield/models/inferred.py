"""The posterior of a user's data, and its files."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from tabulate import tabulate

from tracerfield.errors import TracerfieldError
from tracerfield.inference.familiarity import Verdict
from tracerfield.inference.regions import DensityGrid
from tracerfield.inference.validation import Validation
from tracerfield.models.gate import MARK_COLUMN
from tracerfield.parameters import COSMOLOGY, LABELS
from tracerfield.storage.files import atomic, write_json

QUANTILES = {"median": 0.5, "low_68": 0.16, "high_68": 0.84, "low_95": 0.025, "high_95": 0.975}
# As CosmoMC's chains name them.
CHAIN_NAMES = {"omegam": r"\Omega_m", "sigma8": r"\sigma_8"}
MARK = "(!) This result is unvalidated: do not quote it."
FILES = {
    "samples.csv",
    "result.json",
    "posterior.png",
    "posterior.pdf",
    "chain.txt",
    "chain.paramnames",
    "chain.ranges",
}


@dataclass(frozen=True)
class Inferred:
    """Parameters are in the order Omega_m, sigma_8."""

    samples: np.ndarray  # (count, 2)
    log_density: np.ndarray  # (count,), normalised inside the prior
    acceptance: float  # the share of the flow's draws that fell inside the prior
    grid: DensityGrid
    check: Verdict
    notes: tuple[str, ...]  # what was done to the data, and what to know about the model
    model: dict[str, Any]  # its name, prior, maps, survey and test results
    validation: Validation  # of the posterior that gave the samples
    unvalidated: tuple[str, ...]  # the reasons not to trust this result; empty unless those were allowed

    @property
    def intervals(self) -> dict[str, dict[str, float]]:
        """For each parameter: its `mean`, `std` and `median`, and the ends of its central 68% and 95%."""
        return {
            name: {"mean": float(draws.mean()), "std": float(draws.std())}
            | {key: float(np.quantile(draws, level)) for key, level in QUANTILES.items()}
            for name, draws in zip(COSMOLOGY, self.samples.T, strict=True)
        }

    def __str__(self) -> str:
        rows = [
            [LABELS[name], f"{row['mean']:.4f} +- {row['std']:.4f}"]
            + [f"{row[f'low_{level}']:.4f} to {row[f'high_{level}']:.4f}" for level in (68, 95)]
            + ["{:g} to {:g}".format(*self.model["prior"][name])]
            for name, row in self.intervals.items()
        ]
        status = f"Validation: {self.validation.status}, as {self.validation.reason}."
        lines = [tabulate(rows, ["", "Mean", "68%", "95%", "Prior"]), "", *self.notes, status, str(self.check)]
        return "\n".join([*lines, MARK] if self.unvalidated else lines)

    def save(self, folder: Path | str, inputs_digest: str = "") -> None:
        """Write the samples, also as a GetDist chain; the intervals and the check; and the plot.

        The command recognises the result of the same input files by `inputs_digest`.
        """
        # Slow to import.
        from tracerfield.report.contours import corner
        from tracerfield.storage.figures import save_figures

        require_replaceable(folder := Path(folder))
        check = self.check._asdict() | {"familiar": self.check.familiar, "off": self.check.off}
        bounds = np.array(list(self.model["prior"].values()))
        with atomic(folder.resolve()) as partial:
            metadata: dict[str, Any] = {
                "check": check,
                "notes": self.notes,
                "acceptance": self.acceptance,
                "model": self.model,
            }
            metadata |= self.validation.as_columns() | {MARK_COLUMN: self.unvalidated, "inputs_digest": inputs_digest}
            write_json(partial / "result.json", intervals=self.intervals, **metadata)
            ones = np.ones(len(self.samples))
            columns = dict(zip(COSMOLOGY, self.samples.T, strict=True))
            if self.unvalidated:
                columns[MARK_COLUMN] = ones
            table = np.column_stack(list(columns.values()))
            np.savetxt(partial / "samples.csv", table, "%.7g", ",", header=",".join(columns), comments="")
            mark = MARK if self.unvalidated else ""
            np.savetxt(partial / "chain.txt", np.c_[ones, -self.log_density, self.samples], "%.7g", header=mark)
            # GetDist takes every line of this file for a parameter, so a comment has to follow a label.
            names = np.array(list(CHAIN_NAMES.items()))
            np.savetxt(partial / "chain.paramnames", names, f"%s %s #{mark}" if mark else "%s")
            np.savetxt(partial / "chain.ranges", np.c_[list(CHAIN_NAMES), bounds], "%s", header=mark)
            save_figures({"posterior": corner(self.grid, bounds, self._title())}, partial)

    def _title(self) -> str:
        lines = [f"{self.model['name']}, {self.model['targets']} targets: 68% and 95%"]
        if self.unvalidated:
            lines.append(f"(!) Unvalidated; the model's validation status is {self.validation.status}")
        if not self.check.familiar:
            lines.append(fill(f"(!) Unlike the simulations in: {', '.join(self.check.off)}", 60))
        return "\n".join(lines)


def require_replaceable(folder: Path) -> None:
    """Refuse to write over anything but an earlier result."""
    if folder.suffix.lower() in {".npy", *(Path(name).suffix for name in FILES)} or folder.resolve() == Path.cwd():
        raise TracerfieldError(f"The result is a folder of its own, with several files. Name one, and not {folder}.")
    if folder.is_file() or (folder.is_dir() and {entry.name for entry in folder.iterdir()} not in (set(), FILES)):
        raise TracerfieldError(f"{folder} exists, and is not just an earlier result. Choose another folder.")
