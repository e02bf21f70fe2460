"""The table that says which posteriors can be trusted."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tracerfield.inference.calibration import Diagnostics
from tracerfield.inference.validation import (
    FALSE_ALARMS,
    LEVELS,
    MIN_CALIBRATION_TESTS,
    TOO_FEW_TESTS,
    Validation,
    compute_coverage_band,
    validate,
)
from tracerfield.parameters import COSMOLOGY, LABELS
from tracerfield.report.pages import Grid, Record, Table, failure_note, marked

NOMINAL = np.linspace(0, 1, 101)
# A scenario's metrics, and its diagnostics.
Tested = tuple[Record, Diagnostics]


def calibration_table(scenarios: Sequence[Tested], parameters: Sequence[str] = COSMOLOGY) -> Table:
    """The limits allow for the number of scenarios, by Bonferroni's rule."""
    p_values = _p_values(parameters)
    columns = [
        *("scenario", "coverage_68", "coverage_95", "tests", "calibrated", "verdict"),
        *(f"coverage_{level}_{end}" for level in LEVELS for end in ("low", "high")),
        *(*p_values, "least_p_value", "tarp_area", "widening", "recalibration_tests", "targets"),
        *("validation", "validation_reason"),
    ]
    data = pd.DataFrame(judged(*each, len(scenarios), parameters) for each in scenarios)[columns]
    rows = [
        {
            "Scenario": marked(row["scenario"], row["validation"]),
            **{f"{level}% coverage": f"{row[f'coverage_{level}']:.1%}" for level in LEVELS},
            **{title: f"{row[name]:.2g}" for name, title in p_values.items()},
            "Widened by": f"{row['widening']:.2f}" if row["recalibration_tests"] else "",
            "Verdict": row["verdict"],
        }
        for row in data.to_dict("records")
    ]
    first = data.iloc[0]
    bands = " and ".join(f"{first[f'coverage_{n}_low']:.1%} to {first[f'coverage_{n}_high']:.1%}" for n in LEVELS)
    method = (
        f"Coverage is the share of {first.tests} test observations, drawn from the prior, whose truth lies in the "
        f"highest-density region. A calibrated posterior covers {bands}; these bands hold for the whole table at once, "
        f"95 times in 100. The ranks of the truths and TARP are tested by sbi, and fail below p = "
        f"{first.least_p_value:.2g}, by the same rule."
    )
    if data.recalibration_tests.any():
        method += " Overconfident posteriors were first widened, on boxes that were neither trained on nor tested here."
    return Table(data, f"Calibration ({first.targets} targets)", [Grid(rows), method, failure_note(data.validation)])


def tarp_table(diagnostics: Mapping[str, Diagnostics], source: str) -> pd.DataFrame:
    """Each scenario's curve, at every hundredth of the nominal coverage."""
    return pd.concat(
        pd.DataFrame({"scenario": name, "nominal": NOMINAL, "coverage": np.interp(NOMINAL, *found.tarp_curve)})
        for name, found in diagnostics.items()
    ).assign(targets=source)


def judged(metrics: Record, found: Diagnostics, scenarios: int, parameters: Sequence[str] = COSMOLOGY) -> Record:
    """One scenario's metrics, with its calibration `verdict` and its `validation` in a table of this many."""
    p_values = list(_p_values(parameters))
    row = {**metrics, "tarp_area": found.tarp_area, "least_p_value": FALSE_ALARMS / (len(p_values) * scenarios)}
    row |= zip(p_values, [*found.rank_p_values, found.tarp_p_value], strict=True)
    for level in LEVELS:
        ends = compute_coverage_band(level / 100, row["tests"], len(LEVELS) * scenarios)
        row[f"coverage_{level}_low"], row[f"coverage_{level}_high"] = ends
    faults = {
        TOO_FEW_TESTS: row["tests"] < MIN_CALIBRATION_TESTS,
        "overconfident": any(row[f"coverage_{level}"] < row[f"coverage_{level}_low"] for level in LEVELS),
        "too wide": any(row[f"coverage_{level}"] > row[f"coverage_{level}_high"] for level in LEVELS),
        "uneven ranks": min(found.rank_p_values) < row["least_p_value"],
        "fails TARP": found.tarp_p_value < row["least_p_value"],
    }
    verdict = next((fault for fault, holds in faults.items() if holds), "calibrated")
    row |= {"verdict": verdict, "calibrated": verdict == "calibrated"}
    return row | validate_training(row, scenarios, parameters=parameters).as_columns()


def validate_training(
    metrics: Record,
    scenario_count: int,
    training: str = "final",
    summaries: str = "maps",
    parameters: Sequence[str] = COSMOLOGY,
) -> Validation:
    """Return the status of one of a scenario's trainings, from its metrics with their calibration `verdict`.

    The trainings other than the final one are only for comparison, and are judged on the targets alone.
    """
    test_sets = [
        scores
        for scores in metrics.get("transfer", ())
        if (scores.get("training", "final"), scores.get("summaries", "maps")) == (training, summaries)
    ]
    return validate(metrics["verdict"] if training == "final" else "calibrated", test_sets, parameters, scenario_count)


def _p_values(parameters: Sequence[str]) -> dict[str, str]:
    """Their columns, and their titles."""
    return {f"{name}_rank_p_value": f"{LABELS[name]} ranks, p" for name in parameters} | {"tarp_p_value": "TARP, p"}
