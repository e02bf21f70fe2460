"""The table of what a survey costs."""

from collections.abc import Sequence

import pandas as pd

from tracerfield.report.pages import FAILED, Grid, Record, Table, failure_note, marked
from tracerfield.survey.description import Effects

COMPARED = ["fom", "fom_low", "fom_high", "log_prob", "log_prob_error", "coverage_68", "calibrated"]


def survey_table(surveyed: Sequence[Record], ideal: Sequence[Record], effects: Effects, notes: Sequence[str]) -> Table:
    """From each scenario's metrics with the survey and without, and whether each is `calibrated`."""
    with_it, without = (pd.DataFrame(metrics).set_index("scenario") for metrics in (surveyed, ideal))
    data = with_it[COMPARED].join(without[COMPARED].add_prefix("ideal_"))
    data = data.assign(fom_over_ideal=data.fom / data.ideal_fom, prior_fom=with_it.prior_fom, targets=with_it.targets)
    data["validation"] = with_it.validation
    rows = [
        {
            "Scenario": marked(scenario, row["validation"]),
            "FoM, with the survey": _fom(row, ""),
            "Without": _fom(row, "ideal_"),
            "Ratio": f"{row['fom_over_ideal']:.2f}",
            "Log-probability, with": f"{row['log_prob']:.2f} +- {row['log_prob_error']:.2f}",
            "Log-probability, without": f"{row['ideal_log_prob']:.2f} +- {row['ideal_log_prob_error']:.2f}",
        }
        for scenario, row in data.iterrows()
    ]
    method = (
        f"Each scenario is trained and tested twice on one set. The prior's FoM is {data.prior_fom.iloc[0]:.1f}. "
        f"The survey has: {described(effects)}. Every other table of scenarios is with the survey."
    )
    method += f" The posteriors without the survey are only tested for calibration, and {FAILED} marks a failure."
    blocks: list[Grid | str] = [Grid(rows), method, failure_note(data.validation), *notes]
    return Table(data.reset_index(), f"With and without the survey ({data.targets.iloc[0]} targets)", blocks)


def described(effects: Effects) -> str:
    """In words. Lengths are standard deviations."""
    parts = {
        "redshift space": effects.redshift_space,
        f"a beam of sigma = {effects.beam:.3g} Mpc/h": effects.beam,
        f"noise of {effects.noise:.3g} mK a voxel": effects.noise,
        f"a foreground cut at {effects.foreground_cut:g} h/Mpc": effects.foreground_cut,
        f"a wedge of slope {effects.wedge:.3g}": effects.wedge,
        f"{100 * effects.selection:.3g}% of the galaxies": effects.selection < 1,
        "a mask": effects.masked,
        f"redshift errors of {effects.redshift_scatter:.3g} Mpc/h": effects.redshift_scatter,
        f"a smoothing of {effects.smoothing:g} Mpc/h": effects.smoothing,
    }
    return ", ".join(text for text, holds in parts.items() if holds)


def _fom(row: pd.Series, prefix: str) -> str:
    fom, low, high = (row[prefix + name] for name in COMPARED[:3])
    return f"{fom:.1f} ({low:.1f} to {high:.1f})" + f" {FAILED}" * (not row[prefix + "calibrated"])
