"""Which target boxes may fine-tune a scenario's posterior, which recalibrate it, and which test it."""

from collections.abc import Iterator, Sequence
from math import log, sqrt

from tracerfield.parameters import ASTROPHYSICS, NAMES, Parameters, effective_seed
from tracerfield.settings import jobs
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sections import Prior
from tracerfield.settings.stores import Stores
from tracerfield.splits import split
from tracerfield.suites.camels_table import Box

MIN_BOXES_IN_A_PART = 2
# Of the stand-in's boxes from the prior: for fine-tuning, and for choosing the epoch and recalibrating.
TUNING_SHARES = (2, 1)
# The limit on sqrt(n) times the Kolmogorov-Smirnov distance that draws from the prior pass 9,999 times in 10,000.
MAX_KS_STATISTIC = 2.23


def select_test_boxes(stores: Stores, scenario: str) -> dict[jobs.SetName, jobs.HeldOut]:
    """Return, by set, the target boxes that could be observations of `scenario` and that nothing learns from."""
    if not observes_single_boxes(stores, scenario):
        return {}
    rows: dict[jobs.SetName, list[int]] = {}
    if stores.source != "stand-in":
        rows["targets"] = _keep_rows_in_prior(stores, scenario, "targets", split_targets(stores)[2])
    for name in ("large", "transfer"):
        rows[name] = _keep_rows_in_prior(stores, scenario, name, _list_rows_with_new_phases(stores, name))
    return {
        name: jobs.HeldOut(pairs=stores.describe_pairs(name), rows=tuple(selected))
        for name, selected in rows.items()
        if len(selected) >= MIN_BOXES_IN_A_PART
    }


def select_tuning_boxes(stores: Stores, scenario: str) -> jobs.TuningTargets | None:
    """Return the target boxes that fine-tune and recalibrate `scenario`, if it is to have any and there are enough."""
    if not (stores.settings.posterior(scenario).fine_tune and observes_single_boxes(stores, scenario)):
        return None
    name, training, validation = _list_tuning_rows(stores, scenario)
    if min(len(training), len(validation)) < MIN_BOXES_IN_A_PART or any(describe_prior_mismatches(stores, scenario)):
        return None
    kind = SCENARIOS[scenario]
    has_catalogs = (
        stores.targets[name].stores_positions
        and (kind.data, kind.tracers) == ("3d", ("galaxies",))
        and stores.settings.posterior(scenario).encoder == "statistics"
        and not stores.survey  # it acts on maps, and so cannot act on neighbour counts
    )
    return jobs.TuningTargets(
        pairs=stores.describe_pairs(name),
        training_rows=tuple(training),
        validation_rows=tuple(validation),
        emulators=stores.emulator_files(),
        form=stores.form,
        catalog=jobs.CatalogSummaries() if has_catalogs else None,
    )


def describe_prior_mismatches(stores: Stores, scenario: str) -> Iterator[str]:
    """Yield a warning for each parameter whose real target boxes are not distributed as its prior.

    Fine-tuning on such boxes would replace the prior with their distribution.
    """
    if stores.source == "stand-in" or SCENARIOS[scenario].astrophysics == "fixed":
        return
    _, training, validation = _list_tuning_rows(stores, scenario)
    boxes = [stores.tables["targets"][row] for row in training + validation]
    for name in NAMES if boxes and stores.settings.posterior(scenario).fine_tune else ():
        if _compute_ks_statistic(boxes, name, stores.settings.prior) > MAX_KS_STATISTIC:
            yield (
                f"No posterior is fine-tuned: the target boxes' {name} is not distributed as prior.{name}. "
                "CAMELS' LH set is uniform in omega_m and sigma_8, and needs `scale: log` for the other parameters."
            )


def observes_single_boxes(stores: Stores, scenario: str) -> bool:
    """Return whether an observation is one box, and not the mean spectrum of several."""
    return SCENARIOS[scenario].data != "pk" or stores.settings.inference_boxes.per_point == 1


def _list_tuning_rows(stores: Stores, scenario: str) -> tuple[jobs.SetName, list[int], list[int]]:
    """Return the set, and its training and validation rows. The stand-in draws a set from the prior for this."""
    name: jobs.SetName = "transfer-validation" if stores.source == "stand-in" else "targets"
    if name == "targets":
        training, validation, _ = split_targets(stores)
    else:
        training, validation = split(range(stores.count(name)), TUNING_SHARES)
        training = training[: stores.settings.emulator.max_training_boxes or None]
    return (
        name,
        _keep_rows_in_prior(stores, scenario, name, training),
        _keep_rows_in_prior(stores, scenario, name, validation),
    )


def split_targets(stores: Stores) -> list[list[int]]:
    """Return the emulator's own split of a table's boxes."""
    boxes = stores.tables.get("targets", [])[: stores.count("targets")]
    return stores.settings.emulator.split_boxes(box.seed for box in boxes)


def _list_rows_with_new_phases(stores: Stores, name: jobs.SetName) -> list[int]:
    """The CV boxes share their seeds with LH boxes, which matters if they are of one size."""
    rows = range(stores.count(name))
    if not stores.boxes[name].design.table or stores.boxes[name].side != stores.settings.target_boxes.side:
        return list(rows)
    training, validation, _ = split_targets(stores)
    learnt_seeds = {effective_seed(stores.tables["targets"][row].seed) for row in training + validation}
    return [row for row in rows if effective_seed(stores.tables[name][row].seed) not in learnt_seeds]


def _keep_rows_in_prior(stores: Stores, scenario: str, name: jobs.SetName, rows: Sequence[int]) -> list[int]:
    """Return those of `rows` that have the inference boxes' side, and lie in the scenario's prior."""
    job = stores.boxes[name]
    if job.side != stores.settings.inference_boxes.side:
        return []
    if job.design.ranges:  # drawn from the prior, and stored with both free and fixed astrophysics
        return list(rows)
    fiducial = Parameters()
    ranges = stores.settings.prior.ranges
    if SCENARIOS[scenario].astrophysics == "fixed":
        ranges |= {parameter: (getattr(fiducial, parameter),) * 2 for parameter in ASTROPHYSICS}
    points = [stores.tables[name][row].parameters if job.design.table else fiducial for row in rows]
    return [
        row
        for row, point in zip(rows, points, strict=True)
        if all(low <= getattr(point, parameter) <= high for parameter, (low, high) in ranges.items())
    ]


def _compute_ks_statistic(boxes: Sequence[Box], name: str, prior: Prior) -> float:
    """Return sqrt(n) times the largest difference between the boxes' cumulative distribution and the prior's."""
    transform = log if name in prior.log_uniform else float
    low, high = map(transform, prior.ranges[name])
    quantiles = sorted((transform(getattr(box.parameters, name)) - low) / (high - low) for box in boxes)
    distance = max(abs(quantile - (rank + 0.5) / len(boxes)) for rank, quantile in enumerate(quantiles))
    return sqrt(len(boxes)) * distance
