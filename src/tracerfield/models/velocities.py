"""The velocity study's exported models, on a user's maps or catalogue."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from tracerfield.errors import TracerfieldError, gpu_memory_explained
from tracerfield.gravity.solver import maps
from tracerfield.inference.familiarity import Verdict
from tracerfield.learning.network import best_device, seeded
from tracerfield.models.gate import MARK_COLUMN, read_validation, require_validated
from tracerfield.parameters import HUBBLE_VELOCITY, INFERRED
from tracerfield.stages.velocity.networks import build_familiarity, load_flow, load_posterior
from tracerfield.storage.tensors import read_measured
from tracerfield.suites.positions import AXES, axis_order, inside_box
from tracerfield.velocity import geometry
from tracerfield.velocity.catalog import Scatter, Surroundings, solve
from tracerfield.velocity.galaxies import Points
from tracerfield.velocity.joint import PARAMETER_DRAWS, JointPosterior
from tracerfield.velocity.summaries import lifted

AMBIGUOUS, STRANGE = 1, 2
# A catalogue may have this share of the model's galaxies: its own count is a Poisson draw.
LEAST_SHARE = 0.95
# Beyond the emptiest box that the model was tested on, by this share of the cells.
MORE_EMPTY = 0.02
# In standard deviations; and half of this beyond the worst of those boxes.
WRONG_AXIS = 3.5
COLUMN_TEMPLATES = ("{}", "v{}", "v{}_spread", "{}_real", "v{}_linear")
COLUMN_UNITS = {"positions": "Mpc/h", "velocities": "km/s"}


class Velocities(NamedTuple):
    """One row for each galaxy, in the order given. Vectors have the catalogue's own axes."""

    velocity: np.ndarray  # (n, 3), km/s: the posterior mean
    spread: np.ndarray  # (n, 3), km/s: half the width of the 68% interval
    position: np.ndarray  # (n, 3), Mpc/h, in real space
    linear: np.ndarray  # (n, 3), km/s, by linear theory
    flag: np.ndarray  # (n,): 1 where several real positions fit, plus 2 if the catalogue is unlike the training set
    parameters: np.ndarray  # (1000, 3): draws of Omega_m, sigma_8 and b
    check: Verdict
    unvalidated: tuple[str, ...]  # the reasons not to trust this result; empty unless those were allowed

    def columns(self, seen: np.ndarray) -> dict[str, np.ndarray]:
        """As a table, after the positions that were given."""
        vectors = dict(
            zip(COLUMN_TEMPLATES, (seen, self.velocity, self.spread, self.position, self.linear), strict=True)
        )
        named = {name.format(axis): vector[:, i] for name, vector in vectors.items() for i, axis in enumerate(AXES)}
        mark = {MARK_COLUMN: np.ones_like(self.flag)} if self.unvalidated else {}
        return named | {"flag": self.flag} | mark


def is_velocity_table(column_names: Sequence[str]) -> bool:
    """Return whether these are the names that `Velocities.columns` gives, and no others."""
    names = [template.format(axis) for template in COLUMN_TEMPLATES for axis in AXES]
    return list(column_names) in ([*names, "flag"], [*names, "flag", MARK_COLUMN])


class ParameterModel:
    """One of its posteriors. `prior` has each parameter's range, and `shape` is that of an observation."""

    def __init__(self, posterior: Path, familiarity: Path, tested: Mapping[str, Any]) -> None:
        network, job = load_posterior(posterior)
        self.posterior = network.to(best_device())
        self.validation = read_validation(tested)
        self.prior = dict(zip(INFERRED, map(tuple, network.bounds.tolist()), strict=True))
        self.shape = (2 if job.distances else 1, *(job.data.grid,) * 3)
        self._familiarity = build_familiarity(job).load(read_measured(familiarity, posterior)[0])

    def sample(
        self, observation: np.ndarray, count: int = 1000, *, seed: int = 1, allow_unvalidated: bool = False
    ) -> np.ndarray:
        """Draws (count, 3) for redshift-space 1 + delta, and perhaps v_x in km/s.

        Without `allow_unvalidated`, a model that has not passed validation and unfamiliar maps are errors.
        """
        require_validated(self.validation, self.check(observation).faults, allow_unvalidated)
        with seeded(seed):
            return self.posterior.given(self._batch(observation))[0].sample(count)[0]

    def check(self, observation: np.ndarray) -> Verdict:
        """Whether it is like the simulations."""
        maps = self._batch(observation)
        return self._familiarity.check(lifted(maps), self.posterior.latents(maps)[0])

    def _batch(self, observation: np.ndarray) -> torch.Tensor:
        maps = torch.tensor(np.asarray(observation, np.float32), device=self.posterior.device)
        if maps.shape != self.shape:
            raise TracerfieldError(f"The observation must have the shape {self.shape}, not {tuple(maps.shape)}.")
        if not (maps.isfinite().all() and maps[0].min() >= 0):
            raise TracerfieldError(
                "The observation must be finite, and its first map 1 + delta, which is not negative."
            )
        return maps[None]


class VelocityModel:
    """`side` is that of its box in Mpc/h, and `galaxy_count` the galaxies that it learnt from in each."""

    def __init__(
        self, flow: Path, posterior: Path, calibration: Path, familiarity: Path, tested: Mapping[str, Any]
    ) -> None:
        arrays, self._facts = read_measured(calibration, flow, posterior)
        (network, job), self._parameters = load_flow(flow), ParameterModel(posterior, familiarity, tested)
        steps = self._facts["sampling"]["steps"]
        self._joint = JointPosterior(self._parameters.posterior, network.to(best_device()), steps)
        self._scatter, self._data = Scatter(**arrays), job.data
        self.side, self.galaxy_count = job.data.side, job.data.galaxy_count

    def velocities(
        self,
        positions: np.ndarray,
        *,
        samples: int = 16,
        line_of_sight: Literal["x", "y", "z"] = "x",
        seed: int = 1,
        allow_unvalidated: bool = False,
    ) -> Velocities:
        """For redshift-space positions (n, 3) in Mpc/h that fill the periodic box, marginalised over the parameters.

        Without `allow_unvalidated`, a model that has not passed validation and an unfamiliar catalogue are errors.
        """
        if not 4 <= samples <= 2 * PARAMETER_DRAWS:
            raise TracerfieldError(f"samples must be 4 to {2 * PARAMETER_DRAWS}, not {samples}.")
        order = axis_order(line_of_sight)
        positions, sight = self._checked(positions), order[0]
        seen = np.mod(positions, self.side).astype(np.float32)[:, order].copy()
        density = self._map(seen, seed)
        self._require_box(density, [AXES[axis] for axis in order])
        galaxies, threads = torch.tensor(density, device=self._joint.flow.device), torch.get_num_threads()
        verdict = self._parameters.check(density[None])
        unvalidated = require_validated(self._parameters.validation, verdict.faults, allow_unvalidated)
        with gpu_memory_explained("Hide the GPU with CUDA_VISIBLE_DEVICES= to use the processor."):
            parameters = self._joint.parameters(galaxies, seed)
            pairs = self._joint.fields(galaxies, parameters[: ceil(samples / 2)], seed)
            shown = tqdm(pairs, "pairs of fields", ceil(samples / 2), delay=5, mininterval=5)
            solved = solve((field for pair in shown for field in pair.cpu().numpy()), seen, self.side, threads)
            # At the galaxies themselves, the Wiener filter's finer scales do more harm than good.
            linear = self._joint.linear(galaxies, parameters.mean(0), "smoothed").cpu().numpy()
        around = Surroundings.of(density, seen, self.side, parameters.mean(0))
        mean, spread = self._scatter.mean(solved.mean, around), self._scatter.spread(solved.variance, around)
        real = positions.copy()
        real[:, sight] = (real[:, sight] - mean[:, 0] / HUBBLE_VELOCITY) % self.side
        flag = AMBIGUOUS * solved.ambiguous.astype(np.int16) + STRANGE * (not verdict.familiar)
        vectors = mean, spread, solve([linear], seen, self.side, threads).mean
        velocity, spread, linear = (np.roll(vector, sight, 1) if sight else vector for vector in vectors)
        return Velocities(velocity, spread, real, linear, flag, parameters, verdict, unvalidated)

    def _checked(self, positions: np.ndarray) -> np.ndarray:
        if self._data.galaxies == "weights":
            raise TracerfieldError(
                "This model learnt from noiseless weights, and would take a catalogue's shot noise for structure. "
                "Train one with velocity.galaxies set to sampled, as the default recipe has."
            )
        positions = inside_box(positions, self.side)
        box = f"the model's periodic box, 0 to {self.side:g} Mpc/h"
        for name, values in zip(AXES, positions.T, strict=True):
            counts, edges = np.histogram(values, self._data.grid, (0, self.side))
            if len(values) >= LEAST_SHARE * self.galaxy_count and not counts.all():
                gap = edges[counts.argmin() :][:2]
                raise TracerfieldError(
                    f"The catalogue does not fill {box}: {name} spans {values.min():g} to {values.max():g}, with no "
                    f"galaxy between {gap[0]:g} and {gap[1]:g}."
                )
        if len(positions) < LEAST_SHARE * self.galaxy_count:
            raise TracerfieldError(
                f"The catalogue has {len(positions):,} galaxies, and the model learnt from {self.galaxy_count:,} in "
                f"{box}. With fewer, its spreads would be too small. If the catalogue fills that box, train a model "
                f"with velocity.density set to {len(positions) / self.side**3:.3g}."
            )
        return positions

    def _map(self, seen: np.ndarray, seed: int) -> np.ndarray:
        """A denser catalogue is thinned at random, to have the shot noise that the networks know."""
        if len(seen) > self.galaxy_count:
            seen = seen[np.random.default_rng(seed).choice(len(seen), self.galaxy_count, replace=False)]
        return maps(Points(seen, np.empty((0, 3)), self.side), self._data.grid).density

    def _require_box(self, density: np.ndarray, axes: list[str]) -> None:
        if (empty := geometry.empty_share(density)) > self._facts["most_empty"] + MORE_EMPTY:
            cell = geometry.CELL_VOXELS * self.side / self._data.grid
            raise TracerfieldError(
                f"The catalogue does not fill the model's periodic box: {empty:.0%} of its cells of {cell:.0f} Mpc/h "
                f"are empty, and in the simulations at most {self._facts['most_empty']:.0%}. The model knows no mask."
            )
        misaligned, axis = geometry.misalignment(density)
        if misaligned > max(WRONG_AXIS, self._facts["most_misaligned"] + WRONG_AXIS / 2):
            other = axes[axis]
            raise TracerfieldError(
                f"The catalogue is distorted along {other}, and not along {axes[0]}. Give the line of sight as {other}."
            )
