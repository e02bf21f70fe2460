"""A job's survey, on stored boxes."""

from collections.abc import Sequence

import numpy as np
import torch

from tracerfield.cosmology.background import shift_per_velocity
from tracerfield.learning.network import best_device
from tracerfield.settings import jobs
from tracerfield.storage.blocks import Block, BoxSet
from tracerfield.suites.map_file import read_mask
from tracerfield.survey.observing import Survey


def build_survey(job: jobs.Survey, tracers: Sequence[str]) -> Survey:
    """With its mask on the best device."""
    mask = torch.tensor(read_mask(job.mask.path, job.form.grid), device=best_device()) if job.mask else None
    return Survey(job.form, job.effects, tracers, mask)


def shifts(survey: Survey, boxes: Block | BoxSet, rows: np.ndarray) -> list[np.ndarray]:
    """Nothing in real space; or else one array (rows, n, n, n), in Mpc/h, from these dark-matter boxes."""
    if not survey.effects.redshift_space:
        return []
    scale = shift_per_velocity(boxes.read("parameters", rows)[:, 0], survey.form.redshift)
    # torch converts float16 many times faster than numpy.
    velocity = torch.from_numpy(boxes.read("velocity", rows)).float().numpy()
    return [velocity * scale.astype(np.float32)[:, None, None, None]]


def observed(survey: Survey, maps: np.ndarray, boxes: Block | BoxSet, rows: np.ndarray) -> np.ndarray:
    """The maps (rows, tracers, n, n, n) of some dark-matter boxes through the survey, with each box's own noise."""
    cubes, *shift = (torch.from_numpy(each).to(best_device()).float() for each in (maps, *shifts(survey, boxes, rows)))
    return survey.observe(cubes, [boxes.seeds[row] for row in rows], *shift).cpu().numpy()
