"""A posterior on target boxes that nothing learnt from, and the reference of its out-of-distribution check."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tracerfield.inference import transfer
from tracerfield.inference.familiarity import Familiarity
from tracerfield.inference.posterior import Posterior
from tracerfield.settings import jobs
from tracerfield.stages.networks import CATALOG, FINAL, Training, build_familiarity, observe, select_checked_features
from tracerfield.stages.observations import Observations, TargetObservations
from tracerfield.storage.tensors import made_by, read_tensors, write_tensors

# With fewer tuning boxes than this, emulated boxes join them in the out-of-distribution check's reference.
MIN_REFERENCE_BOXES = 50
Posteriors = Mapping[Training, Posterior]
# One observation's cubes (boxes, tracers, n, n, n) and, if a posterior needs them, its catalogue's summaries.
Example = tuple[np.ndarray, np.ndarray | None]


def fit_out_of_distribution_checks(
    posteriors: Posteriors, job: jobs.EvaluatePosterior, trained: jobs.TrainPosterior, output: Path
) -> dict[Training, Familiarity]:
    """Fit a check for each final posterior, and store them at `output` with all else that new data will need.

    A fine-tuned posterior is for data like its targets, so those are its reference.
    """
    emulated, tuning = Observations(job.cubes, trained), trained.tuning
    tuning_rows = (*tuning.training_rows, *tuning.validation_rows) if tuning else ()
    emulated_rows = emulated.firsts if len(tuning_rows) < MIN_REFERENCE_BOXES else []
    checks = {}
    arrays: dict[str, np.ndarray] = {}
    for training in filter(posteriors.__contains__, (FINAL, CATALOG)):
        examples: Iterator[Example] = iter(())
        if tuning:
            targets = TargetObservations(tuning.pairs, job.emulators, trained, job.form)
            examples = _read_examples(targets, tuning_rows, tuning.catalog if training == CATALOG else None)
        if training == FINAL:
            examples = chain(examples, ((emulated.cubes(np.array([row])), None) for row in emulated_rows))
        checks[training] = build_familiarity(trained, job.form.grid)
        reference = checks[training].fit(
            _select_features(posteriors, training, example, trained, job)
            for example in tqdm(examples, "out-of-distribution check", mininterval=10)
        )
        arrays |= {training.prefix + name: values for name, values in reference.items()}
    if emulated.survey and emulated.survey.mask is not None:
        arrays["mask"] = emulated.survey.mask.cpu().numpy()
    hi = read_tensors(next(iter(job.emulators.values())))[1]["hi"]
    write_tensors(output, arrays, made_by=made_by(job.model), form=asdict(job.form), hi=hi)
    return checks


def score_on_targets(
    posteriors: Posteriors, job: jobs.TransferTest, trained: jobs.TrainPosterior, checks: Mapping[Training, Familiarity]
) -> Iterator[dict[str, Any]]:
    """Yield a row of transfer.csv for each held-out set and each training."""
    catalog = trained.tuning.catalog if trained.tuning else None
    for set_name, held_out in job.held_out.items():
        targets = TargetObservations(held_out.pairs, job.emulators, trained, job.form)
        truths = targets.read_parameters(np.array(held_out.rows))[:, :2]
        torch.manual_seed(trained.seed)
        tests: dict[Training, list[Any]] = {training: [] for training in posteriors}
        flags: dict[Training, list[bool]] = {training: [] for training in checks}
        for example, truth in zip(_read_examples(targets, held_out.rows, catalog), truths, strict=True):
            for training, posterior in posteriors.items():
                (conditioned,) = posterior.given(observe(posteriors, training, *example, trained, job.form))
                tests[training].append(transfer.measure_unfamiliar(conditioned, truth))
            for training, check in checks.items():
                verdict = check.check(*_select_features(posteriors, training, example, trained, job))
                flags[training].append(not verdict.familiar)
        for training, posterior in posteriors.items():
            row: dict[str, Any] = {"set": set_name, "training": training.data, "summaries": training.summaries}
            row |= transfer.transfer_summary(tests[training], posterior.bounds)
            baseline = training._replace(data="targets")
            if baseline in tests and training != baseline:
                row |= transfer.compare_log_probs(tests[training], tests[baseline])
            uses_targets = trained.tuning and training.data != "emulated"
            yield row | {
                "widening": posterior.widening,
                "target_training_boxes": len(trained.tuning.training_rows) if trained.tuning and uses_targets else 0,
                "unfamiliar": np.mean(flags[training]) if training in flags else None,
            }


def _read_examples(
    targets: TargetObservations, rows: tuple[int, ...], catalog: jobs.CatalogSummaries | None
) -> Iterator[Example]:
    for row in np.array(rows)[:, None]:
        yield targets.cubes(row), targets.summarise_catalogs(row, catalog)[0] if catalog else None


def _select_features(
    posteriors: Posteriors, training: Training, example: Example, trained: jobs.TrainPosterior, job: jobs.TransferTest
) -> tuple[Tensor, Tensor]:
    observation = observe(posteriors, training, *example, trained, job.form)
    return select_checked_features(posteriors[training], example[0], observation)
