"""The talk's tables, and the checks behind them. Arrays of scores have a row for each test box."""

from collections.abc import Callable, Mapping
from itertools import pairwise, product

import numpy as np
import pandas as pd

from tracerfield.bootstrap import error_of
from tracerfield.parameters import INFERRED, LABELS, LINEAR_K, f_sigma_8
from tracerfield.report import published
from tracerfield.report.pages import Grid, Record, Table, failure_note, marked
from tracerfield.velocity.scores import COMPONENTS, LINEAR, METHODS, ROWS

Scores = Mapping[str, np.ndarray]
QUANTITIES = (*INFERRED, "f_sigma_8")
AT_GALAXIES = (*((name, "mean") for name in LINEAR), ("posterior", "sample"), ("posterior", "mean"))


def with_growth(parameters: np.ndarray) -> np.ndarray:
    """(..., 4): Omega_m, sigma_8, b and f sigma_8."""
    return np.concatenate([parameters, f_sigma_8(parameters[..., :1], parameters[..., 1:2])], axis=-1)


def correlation_table(scores: Scores, facts: Record) -> Table:
    """The talk's table of r, for one sample and for the posterior mean."""
    k, records = scores["k"], []
    for (row, (method, estimate)), (column, component) in product(enumerate(ROWS), enumerate(COMPONENTS)):
        r = scores["r"][:, row, column]
        covered = method in METHODS and component != "speed"
        records.append(
            {
                **{"method": method, "estimate": estimate, "component": component},
                **{"r": r.mean(), "r_error": error_of(np.mean, r), "r_spread_over_k": r.mean(0).std()},
                "voxel_r": scores["voxel_r"][:, row, column].mean(),
                "transfer": scores["transfer"][:, row, column].mean(),
                "coverage_68": scores["coverage"][:, METHODS.index(method), column].mean() if covered else np.nan,
                "talk_r": published.TALK_R.get((method, estimate), [np.nan] * 4)[column],
                **{"k_low": k[0], "k_high": k[-1], "boxes": len(r)},
            }
        )
    data = pd.DataFrame(records)

    def grid(title: str, cell: Callable[[Record], str], rows: pd.DataFrame = data) -> Grid:
        groups = rows.groupby(["method", "estimate"], sort=False)
        cells = [
            {
                "Method": method,
                "Estimate": estimate,
                **{row["component"]: cell(row) for row in group.to_dict("records")},
            }
            for (method, estimate), group in groups
        ]
        return Grid(cells, title)

    def beside_talk(row: Record) -> str:
        return f"{row['r']:.3f} +- {row['r_error']:.3f}" + ("" if pd.isna(row["talk_r"]) else f" ({row['talk_r']:.3f})")

    blocks: list[Grid | str] = [
        grid("r(k), averaged over k", beside_talk),
        f"The mean over {len(k)} bins from {k[0]:.3f} to {k[-1]:.3f} h/Mpc and over {len(r)} test boxes, with its "
        "error; in brackets, the talk's value. The parameters are drawn from the prior or the posterior, or are the "
        "true ones. Linear theory has those, and the measured bias: smoothed is the talk's, and the other a Wiener "
        f"filter in redshift space. A mean is over {facts['sampling']['samples']} samples; if they are calibrated, its "
        "r(k) is the root of one sample's.",
        setting(facts["data"]),
        grid("The correlation of the voxels", lambda row: f"{row['voxel_r']:.3f}"),
        grid("The transfer function, averaged over k", lambda row: f"{row['transfer']:.3f}"),
        "It is the root of the power over the true power, and should be 1 for a sample.",
        grid(
            "Voxels inside their 68% interval",
            lambda row: f"{row['coverage_68']:.1%}",
            data[(data.estimate == "sample") & data.coverage_68.notna()],
        ),
    ]
    return Table(data, "The velocity field", blocks)


def setting(data: Record) -> str:
    """What every result was measured on, beside what the talk's were."""
    galaxies = {
        "weights": "noiseless weights, as the talk's seem to be",
        "sampled": "a Poisson sample of {:.2g} (h/Mpc)^3; the talk's have no shot noise",
        "haloes": "the heaviest haloes, at {:.2g} (h/Mpc)^3; the talk's have no shot noise",
    }[data["galaxies"]].format(data["galaxy_count"] / data["side"] ** 3)
    return (
        f"These boxes are {data['source']} runs of {data['side']:g} Mpc/h, and the talk's are N-body runs of 1000 "
        f"Mpc/h. The galaxies are {galaxies}."
    )


def spectra_table(scores: Scores) -> pd.DataFrame:
    """r and the transfer function in each bin."""
    index = pd.MultiIndex.from_tuples(
        [(*row, component, k) for row, component, k in product(ROWS, COMPONENTS, scores["k"])],
        names=["method", "estimate", "component", "k"],
    )
    return pd.DataFrame({name: scores[name].mean(0).ravel() for name in ("r", "transfer")}, index).reset_index()


def parameter_table(tests: Mapping[str, Scores], calibration: pd.DataFrame, exact: bool, facts: Record) -> Table:
    """The talk's RMSE of the posterior means. `calibration` is the calibration table, indexed by scenario."""
    records, rows = [], []
    for scenario, found in tests.items():
        samples, cells = with_growth(found["samples"]), {"Scenario": marked(scenario, calibration.validation[scenario])}
        errors = samples.mean(axis=1) - with_growth(found["truth"])
        log_prob = {"log_prob": found["log_prob"].mean(), "log_prob_error": error_of(np.mean, found["log_prob"])}
        for index, name in enumerate(QUANTITIES):
            rmse, error = _rms(errors[:, index]), error_of(_rms, errors[:, index])
            talk = published.TALK_RMSE.get(scenario, {}).get(name, np.nan)
            records.append(
                {"scenario": scenario, "parameter": name, "rmse": rmse, "rmse_error": error, "talk_rmse": talk}
                | {"width": _rms(samples[..., index].std(axis=1)), **log_prob}
                | {"tests": len(errors), **calibration.loc[scenario, ["calibrated", "validation"]]}
            )
            cells[LABELS[name]] = f"{rmse:.4f} +- {error:.4f}" + ("" if np.isnan(talk) else f" ({talk:g})")
        rows.append(cells | {"Log-probability": "{:.2f} +- {:.2f}".format(*log_prob.values())})
    velocities = "known exactly, so their gain is an upper limit" if exact else "those of a sparse distance survey"
    method = (
        f"The rms error of the posterior mean over {len(errors)} test boxes, with its bootstrap error; in brackets, "
        "the talk's. pk is spectra and 3d the field; g is galaxies alone, and gv adds their line-of-sight velocities, "
        f"which are {velocities}. Omega_b, h and n_s are marginalised."
    )
    blocks: list[Grid | str] = [Grid(rows), method, setting(facts["data"]), failure_note(calibration.validation)]
    return Table(pd.DataFrame(records), "The parameters", blocks)


def galaxy_table(scores: Scores) -> Table:
    """Single galaxies' velocities, and what they imply for the kSZ effect and for redshift space."""
    quadrupoles, r = scores["quadrupoles"][..., scores["k"] <= LINEAR_K].sum(-1), scores["galaxy_r"].mean(0)
    records = []
    for index, (method, estimate) in enumerate(AT_GALAXIES):
        pair = quadrupoles[:, [1 + index, 0]]
        records.append(
            {
                "method": method,
                "estimate": estimate,
                "r": r[index],
                "r_error": error_of(np.mean, scores["galaxy_r"][:, index]),
            }
            | {"ksz_gain": r[index] / r[0], "rms_error": _rms(scores["galaxy_error"][:, index])}
            | {"quadrupole_removed": 1 - _ratio(pair), "quadrupole_removed_error": error_of(_ratio, pair)}
        )
    coverage = scores["galaxy_coverage"].mean(0)
    for level, shares in zip((68, 95), coverage, strict=True):
        records[-1] |= {f"coverage_{level}_{name}": share for name, share in zip(COMPONENTS, shares, strict=False)}
    records[-1]["flagged"] = scores["flagged"].mean()
    rows = [
        {
            **{"Method": row["method"], "Estimate": row["estimate"], "r": f"{row['r']:.3f} +- {row['r_error']:.3f}"},
            **{"kSZ gain": f"{row['ksz_gain']:.2f}", "rms error, km/s": f"{row['rms_error']:.0f}"},
            "Quadrupole removed": f"{row['quadrupole_removed']:.1%} +- {row['quadrupole_removed_error']:.1%}",
        }
        for row in records
    ]
    within = [", ".join(f"{share:.1%}" for share in shares) for shares in coverage]
    method = (
        "r is the correlation with the galaxies' own line-of-sight velocities. It is also the signal-to-noise of a kSZ "
        "stack, as a share of that with perfect velocities; the gain is over the talk's linear theory. The quadrupole "
        f"is what redshift space adds below {LINEAR_K} h/Mpc. In vx, vy and vz, the posterior's 68% intervals cover "
        f"{within[0]} of the galaxies, and twice those intervals {within[1]}. {scores['flagged'].mean():.1%} are "
        "flagged, as several real positions fit."
    )
    return Table(pd.DataFrame(records), "Single galaxies", [Grid(rows), method])


def check_table(scores: Scores, tests: Mapping[str, Scores], facts: Record) -> Table:
    """Physics, the order of the methods, and the solver."""
    k, r, found = scores["k"], scores["r"], []

    def add(name: str, statistic: Callable[[np.ndarray], float], values: np.ndarray) -> None:
        found.append({"check": name, "value": statistic(values), "error": error_of(statistic, values)})

    for index in np.flatnonzero(k <= LINEAR_K)[:: max(1, np.sum(k <= LINEAR_K) // 4)]:
        pair = np.column_stack([scores[f"{name}_quadrupole"][:, index] for name in ("added", "kaiser")])
        add(f"Quadrupole over Kaiser's, k = {k[index]:.3f} h/Mpc", _ratio, pair)
        for name in ("r", "transfer"):
            values = scores[name][:, ROWS.index(("linear", "mean")), :3, index]
            add(f"Linear theory's {name}, k = {k[index]:.3f} h/Mpc", np.mean, values)
    add("Measured bias over b", np.mean, scores["bias"][:, 1] / scores["bias"][:, 0])
    add("Share of voxels without matter", np.mean, scores["empty"])
    for estimate, (worse, better) in product(("sample", "mean"), pairwise(METHODS)):
        gain = r[:, ROWS.index((better, estimate)), :3] - r[:, ROWS.index((worse, estimate)), :3]
        add(f"r of the {estimate}: {better} minus {worse}", np.mean, gain)
    for column, component in enumerate(COMPONENTS):
        lost = 1 - r[:, :, column].mean(-1)
        stronger = min(range(len(LINEAR)), key=lambda row: lost[:, row].mean())
        pair = lost[:, [ROWS.index(("posterior", "mean")), stronger]]
        add(
            f"Share of the better linear theory's 1 - r that the mean removes, {component}",
            lambda p: 1 - _ratio(p),
            pair,
        )
    for data in ("pk", "3d"):
        both = [tests[f"{data}-{name}"] for name in ("gv", "g")]
        squares = np.column_stack([(each["samples"].mean(axis=1) - each["truth"])[:, 0] ** 2 for each in both])
        add(f"RMSE of Omega_m with velocities over that without, {data}", lambda p: _ratio(p) ** 0.5, squares)
    solver = f"{facts['evaluations']} network evaluations against {facts['reference_steps']} steps"
    changes = {
        "r": scores["solver_r"][:, 0] - scores["solver_r"][:, 1],
        "power": (scores["solver_transfer"][:, 0] / scores["solver_transfer"][:, 1]) ** 2 - 1,
    }
    found += [{"check": f"{solver}: largest change in {name}", "value": np.abs(c).max()} for name, c in changes.items()]
    rows = [
        {"Check": row["check"], "Value": f"{row['value']:.4f}" + (f" +- {row['error']:.4f}" if "error" in row else "")}
        for row in found
    ]
    method = (
        "Errors are bootstraps over test boxes. Kaiser's quadrupole is taken on each box's own modes with its measured "
        "bias, and holds only as k goes to 0. The solver's change is the largest in any bin and component."
    )
    return Table(pd.DataFrame(found), "Checks", [Grid(rows), method])


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _ratio(pairs: np.ndarray) -> float:
    """Of the sums of two columns."""
    return float(pairs[:, 0].sum() / pairs[:, 1].sum())
