"""The table that opens the report: what each scenario found, and whether to trust it."""

from collections.abc import Sequence

import pandas as pd

from tracerfield.parameters import COSMOLOGY, LABELS
from tracerfield.report.pages import Grid, Record, Table

TARGET_SCORES = ["set", "tests", "gain", "log_prob_error", "coverage_68", *(f"{name}_rmse" for name in COSMOLOGY)]
COLUMNS = [
    "scenario",
    "summaries",
    "validation",
    "fom",
    "fom_over_prior",
    *TARGET_SCORES,
    "validation_reason",
    "targets",
]


def build_headline_table(metrics: Sequence[Record], transfer: pd.DataFrame) -> Table:
    """Return a row for each scenario, and one more if it has a posterior for catalogues.

    `transfer` has the rows of transfer.csv, of which the largest set that spans the prior is shown.
    """
    final = transfer[transfer.training == "final"].sort_values(["spans_prior", "tests"], kind="stable")
    scores = {(row["scenario"], row["summaries"]): row for row in final.to_dict("records")}
    records = []
    for scenario in metrics:
        name = scenario["scenario"]
        records.append({**scenario, "summaries": "maps"} | _select_target_scores(scores.get((name, "maps"), {})))
        if catalog := scores.get((name, "catalog")):
            records.append(catalog | {"fom": None} | _select_target_scores(catalog))
    data = pd.DataFrame(records).reindex(columns=COLUMNS)
    rows = data.to_dict("records")
    method = (
        "FoM is measured on emulated maps at the fiducial cosmology. The other columns are measured on target boxes "
        "that neither the emulator nor the posterior learnt from. The gain is the mean log-probability of the truth "
        "above the prior's. Quote only the scenarios that passed."
    )
    if (data["set"] == "companion").any():
        method += " A companion is the method on the targets' own box size and prior, with its own errors."
    reasons = [
        f"{_name_row(row)} {'failed' if row['validation'] == 'failed' else 'is untested'}: {row['validation_reason']}."
        for row in rows
        if row["validation"] != "passed"
    ]
    blocks: list[Grid | str] = [_describe_findings(data), Grid(list(map(_format_row, rows))), method, *reasons]
    return Table(data, f"Findings ({data.targets.iloc[0]} targets)", blocks)


def _select_target_scores(row: Record) -> dict[str, object]:
    """Return a row's scores, or blanks if its boxes do not span the prior."""
    return {key: row[key] if row.get("spans_prior") else None for key in TARGET_SCORES}


def _describe_findings(data: pd.DataFrame) -> str:
    scenarios = data[data.summaries == "maps"]
    passed = scenarios[scenarios.validation == "passed"]
    count = f"{len(passed)} of {len(scenarios)} scenarios passed validation"
    if passed.empty:
        return f"{count}, so none of these numbers should be quoted."
    best = passed.loc[passed.fom.idxmax()]
    subject = "its companion's" if best["set"] == "companion" else "its"
    return (
        f"{count}. The most precise of them is {best.scenario}, whose 68% region is {best.fom_over_prior:.1f} times "
        f"smaller than the prior's. On {best.tests:.0f} target boxes, {subject} rms error is {best.omega_m_rmse:.3f} "
        f"in Omega_m and {best.sigma_8_rmse:.3f} in sigma_8."
    )


def _name_row(row: Record) -> str:
    return row["scenario"] if row["summaries"] == "maps" else f"{row['scenario']}, from a catalogue"


def _format_row(row: Record) -> dict[str, str]:
    def format_cell(key: str, template: str) -> str:
        return "" if pd.isna(row[key]) else template.format(row[key], **row)

    return {
        "Scenario": _name_row(row),
        "Validation": row["validation"],
        "FoM": format_cell("fom", "{:.1f}"),
        "FoM / prior": format_cell("fom_over_prior", "{:.2f}"),
        "Target boxes": format_cell("tests", "{:.0f}, companion" if row["set"] == "companion" else "{:.0f}"),
        "Gain, nats": format_cell("gain", "{:.2f} +- {log_prob_error:.2f}"),
        "68% coverage": format_cell("coverage_68", "{:.0%}"),
        **{f"{LABELS[name]} rms error": format_cell(f"{name}_rmse", "{:.3f}") for name in COSMOLOGY},
    }
