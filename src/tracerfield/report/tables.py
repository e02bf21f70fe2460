"""The equivalents of the paper's Tables 3 and 4."""

from collections.abc import Mapping, Sequence

import pandas as pd

from tracerfield.parameters import COSMOLOGY, LABELS
from tracerfield.report import published
from tracerfield.report.pages import Grid, Record, Table, failure_note, marked

FOM_COLUMNS = [
    *("scenario", "fom", "fom_low", "fom_high", "fom_over_prior", "paper_fom", "boxes_per_observation"),
    *("volume_per_observation", "prior_fom", "fom_in_paper_units", "paper_fom_in_paper_units", "ellipse_fom"),
    *("observations", "coverage_68", "coverage_95", "log_prob", "log_prob_error", "prior_log_prob", "tests"),
    *("stopped_early", "paper_comparable", "targets", "calibrated", "trainings", "fom_lowest", "fom_highest"),
    "validation",
]
TRAINING_COLUMNS = [
    *("scenario", "training_boxes", "seed", "fom", "fom_low", "fom_high", "log_prob", "log_prob_error"),
    *("coverage_68", "coverage_95", "widening", "epochs", "targets", "validation"),
]
BIAS_COLUMNS = [
    "scenario",
    *(f"{name}_{measure}" for measure in ("percent", "percent_error", "in_widths", "width") for name in COSMOLOGY),
    *(f"paper_{name}_percent" for name in COSMOLOGY),
    *("observations", "boxes_per_observation", "paper_comparable", "targets", "calibrated", "validation"),
]


def differences_from_paper(
    size: str, prior: Mapping[str, tuple[float, float]], source: str, redshift: float = 0, survey: bool = False
) -> list[str]:
    """Why a study's numbers cannot be compared with the paper's; empty if they can."""
    reasons = {
        f"the study has size {size}": size != "full",
        "the prior differs": dict(prior) != published.PRIOR,
        f"the targets are the {source}, not CAMELS' snapshots": source != "camels",
        f"the boxes are at z = {redshift:g}": redshift != 0,
        "the maps have passed through a survey": survey,
    }
    return [reason for reason, holds in reasons.items() if holds]


def all_trainings(metrics: Sequence[Record], repeats: Sequence[Record]) -> pd.DataFrame:
    """Each scenario's own training, then those from other seeds and on fewer boxes, which meet no test targets."""
    untested = [{**repeat, "validation": "untested"} for repeat in repeats]
    return pd.DataFrame([*metrics, *untested])[TRAINING_COLUMNS]


def scenario_results(metrics: Sequence[Record], trainings: pd.DataFrame, comparable: bool) -> pd.DataFrame:
    """One row for each scenario, with the spread over its trainings, and the paper's values where it has any."""
    paper = pd.DataFrame(list(published.RESULTS.values()), index=list(published.RESULTS))
    whole = trainings[trainings.training_boxes == trainings.groupby("scenario").training_boxes.transform("max")]
    spread = whole.groupby("scenario").fom.agg(trainings="size", fom_lowest="min", fom_highest="max")
    results = pd.DataFrame(metrics).join(paper, on="scenario").join(spread, on="scenario")
    return results.assign(
        paper_fom=results.paper_fom_in_paper_units * published.FOM_UNIT,
        fom_in_paper_units=results.fom / published.FOM_UNIT,
        paper_comparable=comparable,
    )


def fom_table(results: pd.DataFrame, notes: Sequence[str]) -> Table:
    """Table 3."""
    first, repeated = results.iloc[0], (results.trainings > 1).any()
    rows = [
        {
            "Scenario": marked(row.scenario, row.validation) + (" *" if row.cut_short else ""),
            "FoM": f"{row.fom:.1f} ({row.fom_low:.1f} to {row.fom_high:.1f})",
            **({"Over trainings": _spread(row.trainings, row.fom_lowest, row.fom_highest)} if repeated else {}),
            "FoM / prior": f"{row.fom_over_prior:.2f}",
            "FoM / 323": f"{row.fom_in_paper_units:.2f}",
            "Paper / 323": _published(row.paper_fom_in_paper_units),
            "Log-probability": f"{row.log_prob:.2f} +- {row.log_prob_error:.2f}",
            "Volume, (Mpc/h)^3": f"{row.volume_per_observation:,.0f}",
        }
        for row in results.itertuples()
    ]
    prior = {"Scenario": "prior", "FoM": f"{first.prior_fom:.1f}", "FoM / prior": "1.00"}
    prior |= {"FoM / 323": f"{first.prior_fom / published.FOM_UNIT:.2f}"}
    rows.append(dict.fromkeys(rows[0], "") | prior | {"Log-probability": f"{first.prior_log_prob:.2f}"})
    method = (
        "FoM is 1 / area of the 68% highest-density region in Omega_m and sigma_8: the median over "
        f"{first.observations} fiducial observations, with its 68% bootstrap interval, for one training. "
        f"Log-probability is the mean at the truths of {first.tests} observations drawn from the prior."
    )
    if repeated:
        method += " Over trainings is the range of the FoM over that many seeds."
    if results.cut_short.any():
        method += " A * marks a training that met max_epochs while it was still improving."
    blocks: list[Grid | str] = [Grid(rows), method, failure_note(results.validation), *notes]
    return Table(results[FOM_COLUMNS], f"Figure of merit ({first.targets} targets)", blocks)


def bias_table(results: pd.DataFrame, notes: Sequence[str]) -> Table:
    """Table 4."""
    rows = []
    for row in results.to_dict("records"):
        cells = {"Scenario": marked(row["scenario"], row["validation"])}
        for name in COSMOLOGY:
            label = LABELS[name]
            cells[f"{label} bias, %"] = f"{row[f'{name}_percent']:+.2f} +- {row[f'{name}_percent_error']:.2f}"
            cells[f"{label}, in widths"] = f"{row[f'{name}_in_widths']:+.2f}"
            cells[f"{label}, paper, %"] = _published(row[f"paper_{name}_percent"])
        rows.append(cells)
    first = results.iloc[0]
    method = (
        f"Bias is 100 (median - truth) / truth, over the pooled samples of {first.observations} fiducial "
        "observations, with a bootstrap error. A width is the median posterior standard deviation. A posterior "
        "with little information is drawn to the centre of the prior. The paper does not state its sign."
    )
    blocks: list[Grid | str] = [Grid(rows), method, failure_note(results.validation), *notes]
    return Table(results[BIAS_COLUMNS], f"Bias ({first.targets} targets)", blocks)


def _spread(trainings: int, lowest: float, highest: float) -> str:
    return f"{lowest:.1f} to {highest:.1f} ({trainings})" if trainings > 1 else ""


def _published(value: float) -> str:
    return "" if pd.isna(value) else f"{value:g}"
