"""Whether a posterior is as wide as its errors, and widening it if it is not."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracerfield.inference.metrics import SAMPLES, Distribution, coverage_summary
from tracerfield.inference.posterior import Conditioned
from tracerfield.inference.validation import summarise_errors
from tracerfield.learning.network import seeded

# A posterior that needs more than the last of these has failed, and the tables say so.
WIDENINGS = 1.02 ** np.arange(36)
# What a log-likelihood loses one standard error from its peak.
ONE_ERROR = 0.5


def sampled_tests(tests: Iterable[tuple[Distribution, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each posterior held against its truth, by samples alone, and so for any number of parameters.

    `credibility` is the level of the highest-density region that just holds the truth.
    """
    rows = []
    for posterior, truth in tests:
        samples, acceptance = posterior.sample(SAMPLES)
        densities = posterior.log_density(np.vstack([truth, samples]))
        rows.append((truth, samples, densities[0] - np.log(acceptance), np.mean(densities[1:] > densities[0])))
    return dict(
        zip(("truth", "samples", "log_prob", "credibility"), map(np.array, zip(*rows, strict=True)), strict=True)
    )


def score_sampled_tests(
    tests: Mapping[str, np.ndarray], bounds: np.ndarray, parameters: Sequence[str]
) -> dict[str, Any]:
    """Return what `validate` takes of a set, from the result of `sampled_tests` and the prior (parameters, 2)."""
    samples = tests["samples"]
    errors = summarise_errors(samples.mean(axis=1), samples.std(axis=1), tests["truth"], bounds, parameters)
    return coverage_summary(tests["log_prob"], tests["credibility"], bounds) | errors


def needed_widening(tests: Sequence[tuple[Conditioned, np.ndarray]], slack: float = ONE_ERROR) -> float:
    """For posteriors and their truths, which no training has seen: the factor that undoes their overconfidence.

    It is the least under which the truths' log-likelihood is within `slack` of its peak.
    """
    likelihood = np.sum([posterior.log_probs_if_widened(truth, WIDENINGS) for posterior, truth in tests], axis=0)
    return float(WIDENINGS[np.argmax(likelihood >= likelihood.max() - slack)])


class Diagnostics(NamedTuple):
    """sbi's, on tests that were drawn from the prior. Small p-values reject a posterior."""

    rank_p_values: list[float]  # one for each parameter
    tarp_p_value: float
    tarp_area: float  # between its curve and the diagonal; negative for overconfidence
    tarp_curve: np.ndarray  # (2, tests + 1): nominal and found coverage


def diagnose(samples: np.ndarray, truths: np.ndarray) -> Diagnostics:
    """Ranks and TARP, from samples (tests, draws, parameters) and truths (tests, parameters)."""
    # Slow to import, and a training does without.
    from sbi.diagnostics import check_tarp, run_sbc, run_tarp
    from sbi.diagnostics.sbc import check_uniformity_frequentist

    theta, rows, draws = torch.tensor(truths).float(), torch.arange(len(truths)).float()[:, None], samples.shape[1]
    options: dict[str, Any] = {"posterior": _Drawn(samples), "num_posterior_samples": draws, "show_progress_bar": False}
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of .* samples should be")  # the tables give the count
        ranks = check_uniformity_frequentist(run_sbc(theta, rows, **options)[0], draws)
        found, nominal = run_tarp(theta, rows, **options)
    area, p_value = check_tarp(found, nominal, len(truths))
    return Diagnostics(ranks.tolist(), float(p_value), float(area), np.array([nominal.numpy(), found.numpy()]))


class _Drawn:
    """Stands in for a posterior of sbi's. An observation is the number of a test, whose samples are at hand."""

    def __init__(self, samples: np.ndarray) -> None:
        self._samples = torch.tensor(samples).float().swapaxes(0, 1)

    def sample_batched(self, shape: Sequence[int], x: Tensor, **_: Any) -> Tensor:
        return self._samples[: shape[0], x[:, 0].long()]
