"""The joint posterior: calibrated for single galaxies on some boxes, and tested on others."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tracerfield.fields.modes import modes_of
from tracerfield.gravity.solver import maps
from tracerfield.learning.network import best_device
from tracerfield.settings.velocity import jobs
from tracerfield.stages.velocity.data import Boxes
from tracerfield.stages.velocity.networks import load_flow, load_posterior
from tracerfield.storage.tensors import Arrays, made_by, write_tensors
from tracerfield.velocity import geometry, scores
from tracerfield.velocity.catalog import Scatter, Solved, Surroundings, solve
from tracerfield.velocity.galaxies import Points
from tracerfield.velocity.joint import JointPosterior

REFERENCE_STEPS, SOLVER_BOXES = 100, 2
# From each box: the galaxies are in random order, and more would not change a quantile.
GALAXIES_TO_CALIBRATE = 20_000


def test(job: jobs.TestFlow, output: Path, threads: int) -> None:
    """Write each test box's scores; and beside them, what `tracerfield velocities` needs beyond the networks."""
    torch.set_num_threads(threads)
    (flow, trained), posterior = load_flow(job.flow), load_posterior(job.posterior)[0]
    joint = JointPosterior(posterior.to(best_device()), flow.to(best_device()), job.sampling.steps)
    boxes, count = Boxes(trained.data), job.sampling.boxes

    def each(rows: list[int], label: str) -> Iterable[_Box]:
        pairs = job.sampling.samples // 2
        return (_Box(boxes, row, joint, pairs, threads) for row in tqdm(rows, label, mininterval=10))

    examples = [box.calibration() for box in each(boxes.parts["calibration"][:count], "calibrating")]
    errors, variance, *around = map(np.concatenate, zip(*examples, strict=True))
    scatter = Scatter.fit(errors, variance, Surroundings(*around))
    unseen = (boxes.galaxies(np.array([row]))[0] for row in boxes.parts["validation"] + boxes.parts["calibration"])
    empty, misaligned = np.max([(geometry.empty_share(each), geometry.misalignment(each)[0]) for each in unseen], 0)
    write_tensors(
        output.with_name("calibration.safetensors"),
        scatter._asdict(),
        most_empty=empty,
        most_misaligned=misaligned,
        made_by=made_by(job.flow, job.posterior),
        sampling=job.sampling.model_dump(),
    )

    tests = boxes.parts["test"]
    first = _Box(boxes, tests[0], joint, job.sampling.samples // 2, threads)
    write_tensors(
        output,
        _stacked(box.scores(scatter) for box in each(tests[:count], "testing"))
        | _stacked(box.physics() for box in each(tests, "physics"))
        | _stacked(box.solver() for box in each(tests[:SOLVER_BOXES], "solver"))
        | first.slices()
        | {"k": modes_of(first.truth).k(trained.data.side).cpu().numpy()},
        sampling=job.sampling.model_dump(),
        evaluations=flow.evaluations(job.sampling.steps),
        reference_steps=REFERENCE_STEPS,
        data=trained.data.model_dump(mode="json"),
    )


class _Box:
    """One box that no network has learnt from. Every method gets the same noise, so they differ by less."""

    def __init__(self, boxes: Boxes, row: int, joint: JointPosterior, pairs: int, threads: int) -> None:
        self._boxes, self._row, self._joint, self._pairs, self._threads = boxes, row, joint, pairs, threads
        self._parameters, self._map = boxes.parameters[row], boxes.galaxies(np.array([row]))[0]
        # Linear theory is given the bias that the galaxies really have.
        self._measured = np.append(self._parameters[:2], boxes.measured_bias([row]))
        self._galaxies = torch.tensor(self._map, device=joint.flow.device)
        (self._real,) = boxes.catalogs([row])
        self._seen = self._real.in_redshift_space()

    @cached_property
    def truth(self) -> Tensor:
        return scores.with_speed(self._galaxies.new_tensor(self._boxes.stored.read("velocity", [self._row])[0]))

    def calibration(self) -> list[np.ndarray]:
        solved = self._solve(self._fields("posterior").flatten(0, 1))
        columns = self._real.velocity - solved.mean, solved.variance, *self._around
        return [column[:GALAXIES_TO_CALIBRATE] for column in columns]

    def scores(self, scatter: Scatter) -> Arrays:
        linear = {name: self._joint.linear(self._galaxies, self._measured, f) for name, f in scores.LINEAR.items()}
        found = {(name, "mean"): scores.agreement(scores.with_speed(v), self.truth) for name, v in linear.items()}
        coverage = []
        for method in scores.METHODS:
            fields = self._fields(method)
            if method == "posterior":
                at_galaxies = self._at_galaxies(fields.flatten(0, 1), linear.values(), scatter)
            both = scores.with_speed(fields)
            # The mean of |v| is not that of the mean.
            found[method, "mean"] = scores.agreement(both.mean((0, 1)), self.truth)
            singly = _stacked(scores.agreement(draw, self.truth) for draw in both[:, 0])
            found[method, "sample"] = {name: values.mean(0) for name, values in singly.items()}
            coverage.append(scores.voxel_coverage(fields, self.truth[:3]))
        return _stacked(found[row] for row in scores.ROWS) | {"coverage": np.array(coverage)} | at_galaxies

    def physics(self) -> Arrays:
        matter, bias = self._boxes.stored.read("density", [self._row])[0], self._measured[2]
        return {
            "bias": np.array([self._parameters[2], bias]),
            "empty": np.mean(matter == 0),
            "added_quadrupole": self._added_quadrupole(self._seen),
            "kaiser_quadrupole": scores.kaiser_quadrupole(matter, self._parameters[0], bias),
        }

    def solver(self) -> Arrays:
        draws = (self._first_draw(steps) for steps in (None, REFERENCE_STEPS))
        found = _stacked(scores.agreement(scores.with_speed(draw), self.truth) for draw in draws)
        return {f"solver_{name}": values for name, values in found.items()}

    def slices(self) -> Arrays:
        fields = self._fields("posterior").flatten(0, 1)
        linear = self._joint.linear(self._galaxies, self._measured)
        planes = [self.truth, linear, fields[0], fields.mean(0), fields.std(0)]
        return {
            "slice_galaxies": self._map[..., 0],
            "slices": np.array([field[:2, ..., 0].float().cpu().numpy() for field in planes]),
        }

    @cached_property
    def _inferred(self) -> np.ndarray:
        return self._joint.parameters(self._galaxies, self._row)

    @cached_property
    def _around(self) -> Surroundings:
        return Surroundings.of(self._map, self._seen.position, self._seen.side, self._inferred.mean(0))

    def _fields(self, method: str) -> Tensor:
        """(pairs, 2, 3, n, n, n)."""
        low, high = self._joint.posterior.bounds.T
        parameters = {
            "prior": np.random.default_rng([self._row, 1]).uniform(low, high, (self._pairs, 3)),
            "posterior": self._inferred[: self._pairs],
            "true": np.tile(self._parameters, (self._pairs, 1)),
        }[method]
        return torch.stack(list(self._joint.fields(self._galaxies, parameters, self._row)))

    def _first_draw(self, steps: int | None) -> Tensor:
        return next(self._joint.fields(self._galaxies, self._inferred[:1], self._row, steps))[0]

    def _solve(self, fields: Iterable[Tensor]) -> Solved:
        return solve((field.cpu().numpy() for field in fields), self._seen.position, self._seen.side, self._threads)

    def _at_galaxies(self, fields: Tensor, linear: Iterable[Tensor], scatter: Scatter) -> Arrays:
        """In the order of the table: the two linear theories, one sample and the mean."""
        truth, solved = self._real.velocity, self._solve(fields)
        estimates = [self._solve([field]).mean for field in (*linear, fields[0])] + [
            scatter.mean(solved.mean, self._around)
        ]
        deviations = np.abs(truth - estimates[-1]) / scatter.spread(solved.variance, self._around)
        corrected = [self._seen._replace(velocity=-estimate).in_redshift_space() for estimate in estimates]
        return {
            "galaxy_r": np.array([np.corrcoef(estimate[:, 0], truth[:, 0])[0, 1] for estimate in estimates]),
            "galaxy_error": np.array([np.mean((estimate - truth)[:, 0] ** 2) ** 0.5 for estimate in estimates]),
            "galaxy_coverage": np.array([(deviations <= widths).mean(0) for widths in (1, 2)]),
            "flagged": solved.ambiguous.mean(),
            "quadrupoles": np.array([self._added_quadrupole(points) for points in (self._seen, *corrected)]),
        }

    def _added_quadrupole(self, points: Points) -> np.ndarray:
        """Beyond that of the same galaxies in real space, which is only noise."""
        return self._quadrupole(points) - self._real_quadrupole

    @cached_property
    def _real_quadrupole(self) -> np.ndarray:
        return self._quadrupole(self._real)

    def _quadrupole(self, points: Points) -> np.ndarray:
        return scores.quadrupole(maps(points, len(self._map)).density)


def _stacked(rows: Iterable[Mapping[str, np.ndarray]]) -> Arrays:
    found = list(rows)
    return {name: np.array([row[name] for row in found]) for name in found[0]}
