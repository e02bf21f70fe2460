"""A posterior for a user's own table of summaries, made as those of the `default` recipe's spectra are."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from tracerfield.errors import TracerfieldError
from tracerfield.inference import metrics
from tracerfield.inference.calibration import needed_widening, sampled_tests, score_sampled_tests
from tracerfield.inference.mixtures import MixturePosterior
from tracerfield.inference.parameter_space import InParameterUnits, ParameterSpace
from tracerfield.inference.posterior import Conditioned
from tracerfield.inference.validation import MIN_CALIBRATION_TESTS, Validation, validate
from tracerfield.learning.batches import Batch, Stream
from tracerfield.learning.loop import fit
from tracerfield.learning.network import seeded
from tracerfield.learning.scaling import UNFAMILIAR, Whitener
from tracerfield.models.gate import read_validation, require_validated
from tracerfield.settings.config import load
from tracerfield.settings.sections import SpectrumPosterior
from tracerfield.splits import split
from tracerfield.storage.tensors import read_tensors, write_tensors

LEAST_POINTS, MOST_SUMMARIES, MOST_PARAMETERS = 50, 5000, 30
# A table can be far less noisy than a map's statistics, and then repays a longer and freer training.
# Its posterior may also be curved, or have two peaks.
FOR_TABLES = {"max_epochs": 100, "patience": 100, "weight_decay": 0.04, "components": 2, "settling_epochs": 0}
KIND = "summary posterior"
# Without a test table, this share of the parameter points is held out for validation, and no fewer than a test needs.
TEST_SHARE, MAX_TEST_SHARE = 0.1, 0.25
# More tests would add little to the verdict, and each takes a millisecond.
MAX_VALIDATION_TESTS = 2000
MAX_OUTLIERS_DESCRIBED = 10
# Of one call of `sample`: rows times draws times parameters. They take 0.8 GB.
MAX_SAMPLED_VALUES = 10**8


class SummaryPosterior:
    """p(parameters | summaries). Make one with `train` or `load`.

    Summaries are arrays (rows, columns), and parameters (rows, names in `prior`).
    """

    def __init__(
        self, prior: Mapping[str, Sequence[float]], columns: Sequence[str], settings: Mapping[str, Any]
    ) -> None:
        self.prior, self.columns = {name: tuple(map(float, ends)) for name, ends in prior.items()}, list(columns)
        self.history: list[dict[str, float]] = []
        self.validation = Validation("untested", "it has not been trained")
        self._settings = SpectrumPosterior.model_validate(settings)
        self._whitener = Whitener(len(columns))
        self._limits = np.array(list(self.prior.values()))

    def _build_network(self, space: ParameterSpace) -> None:
        settings = self._settings
        sizes = settings.members, settings.components, max(settings.compressed, 2 * len(self.prior))
        self._space = space
        self._network = MixturePosterior(
            torch.nn.Identity(), len(self.columns), space.bounds, *sizes, settings.hidden_features
        )
        self._network.summarise = self._whitener

    @classmethod
    def train(
        cls,
        summaries: np.ndarray,
        parameters: np.ndarray,
        prior: Mapping[str, Sequence[float]],
        *,
        columns: Sequence[str] | None = None,
        seed: int = 1,
        test: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """`prior` gives each parameter's name and (low, high). The rows must be draws from it.

        `validation` is decided on `test`, the summaries and parameters of other simulations, or else on held-out rows.
        """
        _require_prior(prior)
        names = [f"column {place + 1}" for place in range(np.shape(summaries)[-1])] if columns is None else columns
        if not 0 < len(names) <= MOST_SUMMARIES:
            raise TracerfieldError(f"A table may have 1 to {MOST_SUMMARIES} summaries, not {len(names)}.")
        with seeded(seed):
            posterior = cls(prior, names, load({"size": "full"}).posterior("pk-g-free").model_dump() | FOR_TABLES)
            rows, truths = posterior._checked_pair(summaries, parameters)
            rows, truths = _drop_outlying_rows(rows, truths)
            if test is None:
                fitted, held_out = _hold_out_test_rows(truths)
                test = rows[held_out], truths[held_out]
                rows, truths = rows[fitted], truths[fitted]
            else:
                test = posterior._checked_pair(*test)
            posterior._build_network(space := ParameterSpace.fit(truths, posterior._limits))
            posterior._fit(rows, space.transform(truths), seed)
            posterior.validation = posterior._validate(test[0], space.transform(test[1]), space.transform(truths))
        return posterior

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """What `save` wrote."""
        weights, metadata = read_tensors(Path(path))
        if metadata.get("kind") != KIND:
            raise TracerfieldError(f"{path} was not trained on a table of summaries.")
        posterior = cls(metadata["prior"], metadata["columns"], metadata["settings"])
        space = metadata.get("space", {"is_logarithmic": [False] * len(posterior.prior), "bounds": posterior._limits})
        posterior._build_network(ParameterSpace(**{name: np.array(values) for name, values in space.items()}))
        posterior._network.load_weights(weights)
        posterior._network.widening, posterior.history = metadata["widening"], metadata["history"]
        posterior.validation = read_validation(metadata)
        return posterior

    def save(self, path: Path | str) -> None:
        """As one safetensors file."""
        metadata: dict[str, Any] = {
            "prior": self.prior,
            "columns": self.columns,
            "settings": self._settings.model_dump(mode="json"),
        }
        metadata |= self.validation.as_columns()
        metadata["space"] = {name: values.tolist() for name, values in self._space._asdict().items()}
        write_tensors(
            Path(path), self._network.weights(), kind=KIND, widening=self.widening, history=self.history, **metadata
        )

    @property
    def widening(self) -> float:
        """The factor by which recalibration widened it."""
        return self._network.widening

    def find_outliers(self, summaries: np.ndarray) -> list[str]:
        """Return a message on each row that is out of distribution, with its value farthest from the training rows."""
        rows = _checked(np.atleast_2d(summaries), self.columns)
        excess = self._whitener.excess(torch.tensor(rows)).numpy()
        outliers = np.flatnonzero(excess.max(axis=1) > UNFAMILIAR)
        messages = [
            f"Row {row + 1} has {self.columns[column]} = {rows[row, column]:.4g}, far outside the training rows "
            "(out of distribution). Are the units the same?"
            for row, column in zip(outliers[:MAX_OUTLIERS_DESCRIBED], excess[outliers].argmax(axis=1), strict=False)
        ]
        if len(outliers) > MAX_OUTLIERS_DESCRIBED:
            messages.append(f"So are rows {', '.join(map(str, outliers[MAX_OUTLIERS_DESCRIBED:] + 1))}.")
        return messages

    def sample(
        self, summaries: np.ndarray, count: int = 1000, *, seed: int = 1, allow_unvalidated: bool = False
    ) -> np.ndarray:
        """Draws (rows, count, parameters); or (count, parameters) for one row given as a vector.

        Without `allow_unvalidated`, a model that has not passed validation and outlying rows are errors.
        """
        rows = _checked(np.atleast_2d(summaries), self.columns)
        if not 0 < len(rows) * count * len(self.prior) <= MAX_SAMPLED_VALUES:
            raise TracerfieldError(
                f"{count:,} draws of {len(self.prior)} parameters for {len(rows):,} rows are outside the limits of "
                f"1 to {MAX_SAMPLED_VALUES:,} values. Change count, or give fewer rows."
            )
        require_validated(self.validation, self.find_outliers(rows), allow_unvalidated)
        with seeded(seed):
            draws = np.array([posterior.sample(count)[0] for posterior in self._condition(rows)])
        return draws if np.ndim(summaries) > 1 else draws[0]

    def test(self, summaries: np.ndarray, parameters: np.ndarray, *, seed: int = 1) -> dict[str, float]:
        """On rows that it never saw: log-probability, joint coverage, and each parameter's rms error and mean width."""
        rows, truths = self._checked_pair(summaries, parameters)
        if len(rows) < 2:
            raise TracerfieldError("A test needs at least two rows.")
        with seeded(seed):
            return held_out_scores(self._condition(rows), truths, list(self.prior))

    def _fit(self, summaries: np.ndarray, parameters: np.ndarray, seed: int) -> None:
        points, settings = list(map(tuple, parameters.tolist())), self._settings
        if len(set(points)) < LEAST_POINTS:
            raise TracerfieldError(f"Training needs {LEAST_POINTS} different parameter points, not {len(set(points))}.")
        training, validation, calibration = split(points, settings.shares)
        self._whitener.fit(torch.tensor(summaries[training]))
        whitened = self._whitener(torch.tensor(summaries)).numpy()

        def read(rows: np.ndarray) -> Batch:
            return whitened[rows], parameters[rows]

        result = fit(self._network, Stream(training, read), Stream(validation, read), settings, seed)
        self._network.load_weights(result.best())
        self.history = result.history
        tests = zip(self._given(summaries[calibration]), parameters[calibration], strict=True)
        self._network.widening = needed_widening(list(tests))

    def _validate(self, summaries: np.ndarray, truths: np.ndarray, training_truths: np.ndarray) -> Validation:
        """Decide the status on one row of each parameter point that the training did not have, in its coordinates."""
        training_points = set(map(tuple, training_truths.tolist()))
        first_rows = np.sort(np.unique(truths, axis=0, return_index=True)[1])
        rows = [row for row in first_rows if tuple(truths[row]) not in training_points][:MAX_VALIDATION_TESTS]
        if len(rows) < MIN_CALIBRATION_TESTS:
            return Validation(
                "untested",
                f"it has {len(rows)} held-out parameter points, and a test needs {MIN_CALIBRATION_TESTS}, which a "
                f"table of {MIN_CALIBRATION_TESTS / MAX_TEST_SHARE:.0f} points or a test table can give",
            )
        tests = sampled_tests(zip(self._given(summaries[rows]), truths[rows], strict=True))
        # The prior is the distribution of the rows, which need not fill the limits that were given.
        row_ranges = np.array([training_truths.min(axis=0), training_truths.max(axis=0)]).T
        return validate("calibrated", [score_sampled_tests(tests, row_ranges, list(self.prior))], list(self.prior))

    def _condition(self, rows: np.ndarray) -> list[InParameterUnits]:
        return [InParameterUnits(posterior, self._space, self._limits) for posterior in self._given(rows)]

    def _given(self, rows: np.ndarray) -> list[Conditioned]:
        return self._network.given(torch.tensor(rows))

    def _checked_pair(self, summaries: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, truths = _checked(summaries, self.columns), _checked(parameters, list(self.prior), float)
        if len(rows) != len(truths):
            raise TracerfieldError(f"There are {len(rows)} rows of summaries, but {len(truths)} of parameters.")
        for values, (name, (low, high)) in zip(truths.T, self.prior.items(), strict=True):
            if (outside := (values < low) | (values > high)).any():
                row = outside.argmax()
                raise TracerfieldError(
                    f"Row {row + 1} has {name} = {values[row]:g}, outside its prior, {low} to {high}."
                )
        return rows, truths


def held_out_scores(
    posteriors: Sequence[metrics.Distribution], truths: np.ndarray, names: Sequence[str]
) -> dict[str, float]:
    """From each posterior's samples alone, so for any number of parameters."""
    tests = sampled_tests(zip(posteriors, truths, strict=True))
    offsets = tests["samples"].mean(axis=1) - truths
    widths = np.ptp(np.quantile(tests["samples"], [0.16, 0.84], axis=1), axis=0) / 2
    scores = metrics.coverage_summary(tests["log_prob"], tests["credibility"], posteriors[0].bounds)
    for name, error, width in zip(names, np.sqrt(np.mean(np.square(offsets), 0)), np.mean(widths, 0), strict=True):
        scores |= {f"{name}_error": error, f"{name}_width": width}
    return {name: float(value) for name, value in scores.items()}


def _drop_outlying_rows(summaries: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out, with a warning, rows such as a failed simulation's zeros: they would widen every summary's range.

    In such a row, most summaries lie a whole range beyond the central 96% of the rows, in the logarithm if positive.
    """
    is_positive = np.quantile(summaries, 0.02, axis=0) > 0
    values = np.where(is_positive, np.log(summaries.clip(np.finfo(summaries.dtype).tiny)), summaries)
    low, high = np.quantile(values, [0.02, 0.98], axis=0)
    is_far = ((values < 2 * low - high) | (values > 2 * high - low))[:, high > low]
    is_outlier = is_far.sum(axis=1) > is_far.shape[1] / 2
    if is_outlier.any():
        rows = ", ".join(map(str, np.flatnonzero(is_outlier) + 1))
        warnings.warn(
            f"These rows were left out, as most of their summaries lie far from all others: {rows}.", stacklevel=3
        )
    return summaries[~is_outlier], parameters[~is_outlier]


def _hold_out_test_rows(truths: np.ndarray) -> list[list[int]]:
    """Return the rows to fit and the rows to test on. A small table keeps all its rows, and stays untested."""
    points = list(map(tuple, truths.tolist()))
    test_share = max(TEST_SHARE, MIN_CALIBRATION_TESTS / len(set(points)))
    return split(points, (1 - test_share, test_share) if test_share <= MAX_TEST_SHARE else (1, 0))


def _require_prior(prior: Mapping[str, Sequence[float]]) -> None:
    if not 0 < len(prior) <= MOST_PARAMETERS:
        raise TracerfieldError(f"The prior may have 1 to {MOST_PARAMETERS} parameters, not {len(prior)}.")
    for name, ends in prior.items():
        if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise TracerfieldError(f"The prior of {name} must be (low, high), with low below high, not {ends}.")


def _checked(values: np.ndarray, names: Sequence[str], dtype: type = np.float32) -> np.ndarray:
    with np.errstate(over="ignore"):
        array: np.ndarray = np.asarray(values, dtype)
    if array.ndim != 2 or array.shape[1] != len(names) or not len(array):
        raise TracerfieldError(f"Expected rows of {len(names)} values, from {names[0]} on, not shape {array.shape}.")
    if not np.isfinite(array).all():
        row, column = np.argwhere(~np.isfinite(array))[0]
        raise TracerfieldError(f"Row {row + 1} has {names[column]} = {array[row, column]}, as a {array.dtype}.")
    return array
