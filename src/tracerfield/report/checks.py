"""Tables of the checks behind the results: the emulators' errors, the label audit and the transfer test."""

from collections.abc import Sequence

import pandas as pd

from tracerfield.parameters import COSMOLOGY, LABELS, USED_SHARE_OF_NYQUIST
from tracerfield.report.calibration import validate_training
from tracerfield.report.pages import Grid, Record, Table, failure_note, marked

BAND_COLUMNS = [
    *("quantity", "box", "subset", "maps", "k_over_nyquist_low", "k_over_nyquist_high", "median_residual", "error"),
    *("boxes", "checkpoint", "painted_with", "targets"),
]
EMULATOR_COLUMNS = [
    *("spectrum", "box", "k", "k_over_nyquist", "median_residual", "residual_low", "residual_high"),
    *("mean_residual", "boxes", "checkpoint", "painted_with", "targets"),
]
TRANSFER_COLUMNS = [
    *("scenario", "set", "log_prob", "log_prob_error", "prior_log_prob", "emulated_log_prob"),
    *("coverage_68", "coverage_95"),
    *(f"{name}_{measure}" for name in COSMOLOGY for measure in ("in_widths", "in_widths_error", "width")),
    *("tests", "targets", "calibrated", "unfamiliar", "training", "summaries", "validation", "validation_reason"),
    *(f"{name}_{measure}" for measure in ("rmse", "relative_error") for name in COSMOLOGY),
    *(
        "gain",
        "gain_over_targets",
        "gain_over_targets_error",
        "target_training_boxes",
        "widening",
        "spans_prior",
        "fom",
    ),
]
AUDIT_COLUMNS = [
    *("scenario", "parameter", "slope_on_matter", "slope_on_matter_error", "slope_on_label", "slope_on_label_error"),
    *("tests", "targets", "calibrated", "validation"),
]


def emulator_errors(evaluations: Sequence[Record], painted_with: str) -> pd.DataFrame:
    """One row for each spectrum, checkpoint, box size and k. Residuals are painted / target - 1."""
    frames = []
    for evaluation in evaluations:
        for found in evaluation["sets"]:
            rows = [row for row in found["bands"] if (row["maps"], row["subset"]) == ("emulator", "all")]
            means = {row["quantity"]: row["median_residual"] for row in rows}
            for spectrum, (low, median, high) in found["residuals"]["emulator"].items():
                columns = {name: found[name] for name in ("box", "boxes", "k", "k_over_nyquist")}
                columns |= {"median_residual": median, "residual_low": low, "residual_high": high}
                columns |= {"spectrum": spectrum, "mean_residual": means.get(f"{spectrum}_mean", float("nan"))}
                frames.append(pd.DataFrame(columns | _origin(evaluation, painted_with)))
    return pd.concat(frames)[EMULATOR_COLUMNS]


def band_table(evaluations: Sequence[Record], painted_with: str) -> Table:
    """The same in broad bands, with the means and r(k). The page shows the checkpoint that paints."""
    data = pd.DataFrame(
        row | {"box": found["box"]} | _origin(evaluation, painted_with)
        for evaluation in evaluations
        for found in evaluation["sets"]
        for row in found["bands"]
    ).reindex(columns=BAND_COLUMNS)
    shown = data[data.painted_with & ((data.subset == "all") | (data.maps == "emulator"))]
    shown = shown.sort_values("subset", key=lambda subset: subset != "all", kind="stable")
    parts: list[Grid | str] = []
    for (box, subset, maps), rows in shown.groupby(["box", "subset", "maps"], sort=False):
        cells: dict[str, dict[str, str]] = {}
        means = []
        for row in rows.itertuples():
            form = ".3f" if row.quantity == "r" else ".1%"
            text = f"{row.median_residual:+{form}}" + ("" if pd.isna(row.error) else f" +- {row.error:{form}}")
            if row.quantity.endswith("_mean"):
                means.append(f"{text} ({LABELS[row.quantity.removesuffix('_mean')]})")
                continue
            band = f"{row.k_over_nyquist_low:.2f} to {row.k_over_nyquist_high:.2f}"
            cells.setdefault(row.quantity, {"k / Nyquist": LABELS[row.quantity]})[band] = text
        title = f"{box:g} Mpc/h, {subset} ({rows.boxes.iloc[0]} boxes): {maps}"
        parts += [Grid(list(cells.values()), title), f"Means: {' and '.join(means)}."]
    density = evaluations[0]["sets"][0]["galaxy_density"]
    method = (
        "Each cell is the median of map / target - 1 over boxes that the emulator never saw, with its bootstrap error; "
        "for r, the correlation of galaxies and HI, it is map - target. A second draw of the stand-in on the same "
        "haloes shows the noise floor."
    )
    if density is not None:
        method += f" The median test box has {density:.3g} galaxies per (Mpc/h)^3."
    return Table(data, f"The emulator's errors ({data.targets.iloc[0]} targets)", [method, *parts])


def caveats(emulators: pd.DataFrame, differences: Sequence[str]) -> list[str]:
    """What a reader must know about every number in the tables."""
    used = emulators[emulators.painted_with & (emulators.k_over_nyquist <= USED_SHARE_OF_NYQUIST)]
    worst = used.median_residual.abs().groupby(used.spectrum, sort=False).max()
    misses = ", ".join(f"{residual:.0%} ({LABELS[spectrum]})" for spectrum, residual in worst.items())
    text = (
        f"These numbers are measured on emulated maps; transfer.md says how they hold on the targets. The emulators "
        f"learnt from {used.targets.iloc[0]} targets, and their median P(k) is off by up to {misses} below "
        f"{USED_SHARE_OF_NYQUIST} of the Nyquist wavenumber (emulator.md)."
    )
    return [text, f"The paper's figures are not comparable: {'; '.join(differences)}." if differences else ""]


def transfer_tables(metrics: Sequence[Record]) -> tuple[Table, pd.DataFrame]:
    """The transfer test, with a page that also holds the label audit; and that audit."""
    transfer_rows = [
        {**scenario, "emulated_log_prob": scenario["log_prob"], **row, "gain": row["log_prob"] - row["prior_log_prob"]}
        | validate_training(scenario, len(metrics), row["training"], row["summaries"]).as_columns()
        for scenario in metrics
        for row in scenario["transfer"]
    ]
    transfer = pd.DataFrame(transfer_rows, columns=TRANSFER_COLUMNS).astype({"spans_prior": bool})
    audit = pd.DataFrame([{**each, **row} for each in metrics for row in each["audit"]], columns=AUDIT_COLUMNS)
    tested = [
        {
            "Scenario": marked(row["scenario"], row["validation"]),
            "Training": row["training"] + (", catalogue" if row["summaries"] == "catalog" else ""),
            "Set": f"{row['set']} ({row['tests']})",
            "Gain, nats": f"{row['gain']:.2f} +- {row['log_prob_error']:.2f}",
            "Over targets alone": "" if pd.isna(row["gain_over_targets"]) else _with_error(row, "gain_over_targets"),
            **{f"{level}% coverage": f"{row[f'coverage_{level}']:.0%}" for level in (68, 95)},
            **{f"{LABELS[name]} bias, widths": _with_error(row, f"{name}_in_widths") for name in COSMOLOGY},
            **{f"{LABELS[name]} rms error": f"{row[f'{name}_rmse']:.3f}" for name in COSMOLOGY},
            "Flagged": "" if pd.isna(row["unfamiliar"]) else f"{row['unfamiliar']:.0%}",
        }
        for row in transfer.to_dict("records")
    ]
    audited = [
        {
            "Scenario": marked(row["scenario"], row["validation"]),
            "Parameter": LABELS[row["parameter"]],
            "Follows the dark matter": _with_error(row, "slope_on_matter"),
            "Follows the label": _with_error(row, "slope_on_label"),
        }
        for row in audit.to_dict("records")
    ]
    blocks: list[Grid | str] = [
        Grid(tested, "Transfer test"),
        "The posteriors are given target boxes that nothing learnt from. `emulated` learnt from emulated maps alone, "
        "`targets` from target boxes alone, and `final` is the scenario's posterior, which `export` writes. The gain "
        "is the log-probability above the prior's, and its difference from `targets` is paired box by box. "
        "A scenario is listed if some target boxes have its size and lie in its prior, and if it observes one box at "
        "a time. The `companion` set tests the same method on boxes of the targets' size, over their whole prior. "
        "Boxes at one cosmology, such as the `large` set, need not cover 68% even for a correct posterior. "
        "Flagged is the share that `tracerfield infer` refuses as out of distribution.",
        failure_note(transfer.validation),
        Grid(audited, "Label audit"),
        "Dark matter of one cosmology is painted under the label of another. Each number is the slope of the "
        "posterior mean against that value. Some response to the label is physical, such as that of the halo masses "
        "to Omega_m; the transfer test shows whether it is the right one.",
        failure_note(audit.validation),
    ]
    return Table(transfer, f"Transfer test and label audit ({metrics[0]['targets']} targets)", blocks), audit


def _origin(evaluation: Record, painted_with: str) -> dict[str, object]:
    checkpoint = evaluation["checkpoint"]
    return {"checkpoint": checkpoint, "painted_with": checkpoint == painted_with, "targets": evaluation["targets"]}


def _with_error(row: Record, name: str) -> str:
    return f"{row[name]:.2f} +- {row[f'{name}_error']:.2f}"
