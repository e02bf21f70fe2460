"""Training and testing one scenario's posterior."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from tracerfield.errors import TracerfieldError
from tracerfield.inference import metrics, transfer
from tracerfield.inference.calibration import needed_widening
from tracerfield.inference.posterior import Conditioned, Posterior
from tracerfield.learning.batches import Stream
from tracerfield.settings import jobs
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.splits import split
from tracerfield.stages.fine_tuning import FineTuner
from tracerfield.stages.networks import CATALOG, EMULATED, FINAL, build, load_posteriors, pack_posteriors, prepare
from tracerfield.stages.observations import Observations
from tracerfield.stages.training import train_and_store, use_threads
from tracerfield.stages.transfer import fit_out_of_distribution_checks, score_on_targets
from tracerfield.storage.files import read_json, write_json
from tracerfield.storage.layout import FAMILIARITY
from tracerfield.storage.tensors import Arrays, write_tensors
from tracerfield.storage.units import units_for

# More would add nothing to a factor that is known to a few per cent.
MOST_RECALIBRATION_TESTS = 2000
# The last tenth of a training that has settled gains less than this, in nats.
SETTLED = 0.02
TESTS_AT_ONCE = {"pk": 128, "2d": 128, "3d": 16}


def train(job: jobs.TrainPosterior, output: Path, threads: int, is_repeat: bool = False) -> None:
    """Write the posterior with the best validation loss, widened if it is overconfident on boxes kept for that.

    With tuning targets, it is then fine-tuned. Unless it `is_repeat`, the file also holds the trainings on targets
    alone and for catalogues.
    """
    (use_threads if job.posterior.encoder == "paper" else torch.set_num_threads)(threads)
    observations = Observations(job.training, job)
    training, validation, kept = split(observations.points.tolist(), job.posterior.shares)
    calibration = sorted(set(kept) & set(observations.firsts))[:MOST_RECALIBRATION_TESTS]
    torch.manual_seed(job.seed)
    posterior = build(job, observations.shape)
    streams = prepare(posterior, job, observations, training, validation)

    def recalibrate() -> dict[str, float]:
        torch.manual_seed(job.seed)
        posterior.widening = needed_widening(list(_given(posterior, observations, job, calibration)))
        return {"widening": posterior.widening}

    def fine_tune() -> tuple[Arrays, dict[str, Any]]:
        tuner = FineTuner(posterior, job, observations)
        posteriors = {EMULATED: posterior}
        if not is_repeat:
            posteriors[FINAL._replace(data="targets")] = tuner.train_on_targets_alone()
        posteriors[FINAL] = tuner.train_final()
        if job.tuning and job.tuning.catalog and not is_repeat:
            final, baseline = tuner.train_for_catalogs(posteriors[FINAL], streams)
            posteriors |= {CATALOG._replace(data="targets"): baseline, CATALOG: final}
        return pack_posteriors(posteriors)

    train_and_store(
        posterior,
        streams,
        job.posterior,
        job,
        {"loss": output},
        job.scenario,
        measure=recalibrate if calibration else dict,
        refine=fine_tune if job.tuning else None,
        units={name: units_for(job.effects.is_signed("hi"))[name] for name in SCENARIOS[job.scenario].arrays},
        shape=observations.shape,
        side=observations.boxes.facts["side"],
        made_by=observations.boxes.facts["made_by"],
        validation_points=np.unique(observations.points[validation]).tolist(),
        calibration_points=observations.points[calibration].tolist(),
    )


def repeat(job: jobs.RepeatTraining, output: Path, threads: int) -> None:
    """Train again, and write that posterior with its FoM, its coverage, and its tests from the prior."""
    model = output.with_name("posterior.safetensors")
    train(job.training, model, threads, is_repeat=True)
    tested = _Tested(model, job)
    write_tensors(output.with_name("prior.safetensors"), tested.arrays()["prior"], targets=job.training.source)
    scores = score_on_targets(tested.posteriors, job.transfer, job.training, {}) if job.transfer else ()
    write_json(output, **tested.summary(), transfer=list(scores))


def evaluate(job: jobs.EvaluatePosterior, output: Path, threads: int) -> None:
    """Write metrics.json and, beside it, the posteriors of the test observations and the check of new data."""
    torch.set_num_threads(threads)
    tested = _Tested(job.model, job)
    posterior, trained = tested.posterior, tested.trained
    mislabelled = tested.observations(job.mislabelled)
    swapped = _given(posterior, mislabelled, trained, mislabelled.firsts)
    means, labels = np.swapaxes([(transfer.on_the_prior(each).moments()[0], label) for each, label in swapped], 0, 1)
    for name, arrays in tested.arrays().items():
        write_tensors(output.with_name(f"{name}.safetensors"), arrays, targets=trained.source)
    checks = fit_out_of_distribution_checks(tested.posteriors, job, trained, output.with_name(FAMILIARITY))
    scores = list(score_on_targets(tested.posteriors, job, trained, checks))
    if job.companion:
        scores += [row | {"set": "companion"} for row in read_json(job.companion)["transfer"]]
    write_json(
        output,
        **tested.summary(),
        audit=transfer.audit_summary(means, np.array([test.truth for test in tested.from_prior]), labels),
        transfer=scores,
    )


class _Tested:
    """A stored posterior, on the emulated fiducial observations and on those from the prior.

    `posterior` is the network before any fine-tuning, whose own simulations the boxes from the prior are. The
    fiducial observations give the FoM, so they go to the final network, less the offset of the targets' statistics.
    """

    def __init__(self, model: Path, job: jobs.EvaluatePosterior | jobs.RepeatTraining) -> None:
        self._model = model
        self.posteriors, self.trained, self._facts = load_posteriors(model)
        self.posterior = self.posteriors.get(EMULATED, self.posteriors[FINAL])
        final = deepcopy(self.posteriors[FINAL])
        final.summarise = self.posterior.summarise
        torch.manual_seed(self.trained.seed)
        fiducial, prior = self.observations(job.fiducial), self.observations(job.prior)
        self._boxes_each = fiducial.boxes_each
        self.fiducial = _measure(final, fiducial, self.trained, metrics.SAMPLES)
        self.from_prior = _measure(self.posterior, prior, self.trained, metrics.FEW_SAMPLES)

    def observations(self, observed: jobs.Observed) -> Observations:
        observations = Observations(observed, self.trained)
        if observations.boxes.facts["made_by"] != self._facts["made_by"]:
            raise TracerfieldError(
                f"The test boxes were painted by other emulators than {self._model} learnt from. Delete it."
            )
        return observations

    def arrays(self) -> dict[str, Arrays]:
        return {
            "fiducial": {
                "truth": self.fiducial[0].truth,
                "bounds": self.posterior.bounds,
                "samples": np.array([test.samples for test in self.fiducial], np.float32),
                **{f"edges_{index}": test.grid.edges for index, test in enumerate(self.fiducial)},
                **{f"mass_{index}": test.grid.mass.astype(np.float32) for index, test in enumerate(self.fiducial)},
            },
            "prior": {
                name: np.array([getattr(test, name) for test in self.from_prior], np.float32)
                for name in ("truth", "samples", "log_prob", "credibility")
            },
        }

    def summary(self) -> dict[str, Any]:
        facts, trained, bounds = self._facts, self.trained, self.posterior.bounds
        rng, losses = np.random.default_rng(trained.seed), [epoch["loss"] for epoch in facts["history"]]
        acceptance = [test.acceptance for test in self.fiducial + self.from_prior]
        stopped_early = len(losses) - facts["epoch"] >= trained.posterior.patience
        late_gain = min(losses[: max(1, len(losses) * 9 // 10)]) - min(losses)
        return {
            "scenario": trained.scenario,
            "targets": trained.source,
            **metrics.fom_summary(self.fiducial, bounds, rng),
            **metrics.bias_summary(self.fiducial, rng),
            **metrics.calibration_summary(self.from_prior, bounds),
            "widening": self.posterior.widening,
            "recalibration_tests": len(facts.get("calibration_points", ())),
            "observations": len(self.fiducial),
            "boxes_per_observation": self._boxes_each,
            "volume_per_observation": self._boxes_each * facts["side"] ** 3,
            "training_boxes": trained.training.count,
            "seed": trained.seed,
            "acceptance": np.mean(acceptance),
            "lowest_acceptance": min(acceptance),
            "best_epoch": facts["epoch"],
            "epochs": len(losses),
            "stopped_early": stopped_early,
            "cut_short": not stopped_early and (not trained.posterior.anneal or late_gain > SETTLED),
            "settings": trained.posterior.model_dump(mode="json"),
        }


def _measure(
    posterior: Posterior, observations: Observations, job: jobs.TrainPosterior, samples: int
) -> list[metrics.Measured]:
    """One observation at each parameter point, so that the tests are independent."""
    given = _given(posterior, observations, job, observations.firsts)
    tests = (metrics.measure(each, truth, samples) for each, truth in given)
    return list(tqdm(tests, desc=f"testing {job.scenario}", total=len(observations.firsts), mininterval=10))


def _given(
    posterior: Posterior, observations: Observations, job: jobs.TrainPosterior, rows: Sequence[int]
) -> Iterator[tuple[Conditioned, np.ndarray]]:
    return posterior.given_each(Stream(rows, observations.read), TESTS_AT_ONCE[SCENARIOS[job.scenario].data])
