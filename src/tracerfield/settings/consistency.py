"""Rules that span several settings. Each message names the keys and the fix."""

from collections.abc import Iterator, Sequence
from math import isclose, pi

from tracerfield.cosmology.background import scale_factor
from tracerfield.parameters import CAMELS_RANGES, MAX_PARTICLES, NAMES, mesh_corner
from tracerfield.settings.config import Settings
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sections import Posterior, SpectrumPosterior
from tracerfield.suites.camels_archive import VOLUMES
from tracerfield.suites.camels_table import Box
from tracerfield.survey.description import Effects

# A hypercube's boxes stop just short of its edges, by less than this share of its range.
EDGE_ALLOWANCE = 0.05
# In voxels. Undoing a wider Gaussian would blow up the rounding of the stored cubes.
MOST_UNDONE = 0.6
# Within this, the growth factor and the mean temperature differ by a quarter at most.
NEAR_REDSHIFT = 0.15


def problems(settings: Settings, table: Sequence[Box] | None) -> Iterator[str]:
    """Everything that would stop the study, or make its numbers wrong, later on."""
    yield from _geometry(settings)
    yield from _target_boxes(settings, table)
    yield from _inference_boxes(settings)
    yield from _survey(settings) if settings.survey else ()
    for scenario in settings.scenarios:
        yield from scenario_problems(settings, scenario)


def training_boxes(settings: Settings, scenario: str) -> int:
    """How many boxes a scenario learns from."""
    boxes = settings.inference_boxes.training
    return min(boxes, settings.keep_cubes) if SCENARIOS[scenario].data == "3d" else boxes


def can_train(posterior: Posterior, points: int) -> bool:
    """Whether this many parameter points give two to train on, and one to validate."""
    return points * posterior.shares[0] >= 2 and points * posterior.shares[1] >= 1


def scenario_problems(settings: Settings, scenario: str) -> Iterator[str]:
    """What would stop one scenario."""
    posterior = settings.posterior(scenario)
    for tracer in set(SCENARIOS[scenario].tracers) - set(settings.tracers):
        yield f"{scenario}: it needs {tracer}, which `tracers` leaves out. Add it there, or change `scenarios`."
    points = training_boxes(settings, scenario) // settings.inference_boxes.per_point
    if posterior.shares[0] <= 0:
        yield f"{scenario}: validation_fraction and calibration_fraction leave nothing to train on. Lower them."
    elif not can_train(posterior, points):
        keys = "inference_boxes.training" + (" and keep_cubes" if SCENARIOS[scenario].data == "3d" else "")
        yield f"{scenario}: {points} parameter points are too few to train and validate on. Raise {keys}."
    nyquist_bin = round(settings.inference_boxes.side / settings.voxel) // 2
    if isinstance(posterior, SpectrumPosterior) and posterior.k_bins != "all" and posterior.k_bins > nyquist_bin:
        yield f"{scenario}: k_bins passes Nyquist. Set inference.pk.k_bins to {nyquist_bin} or less, or to all."


def source_problems(settings: Settings) -> Iterator[str]:
    """What must be right before any table is read."""
    if settings.camels and settings.target_boxes.side not in VOLUMES:
        yield "target_boxes.side: CAMELS has boxes of 25 and 50 Mpc/h only."
    if settings.target_catalogs and settings.target_cubes.galaxies:
        yield "target_catalogs: target_cubes.galaxies also gives the galaxies. Keep one of the two."
    if not (settings.target_catalogs or any(path for _, path in settings.target_cubes)):
        return
    key = "target_catalogs" if settings.target_catalogs else "target_cubes"
    for tracer in set(settings.tracers) - set(settings.tracer_sources):
        yield (
            f"{key}: nothing gives the {tracer} targets. Give both `galaxies` and `hi`, or `camels` for the other "
            "tracer, or set `tracers` to the one that you have."
        )
    if not (settings.camels or settings.camels_table):
        yield f"{key}: give the boxes' parameters and seeds in a camels_table."


def cautions(settings: Settings) -> Iterator[str]:
    """What stops nothing, but a user should know."""
    yield from settings.effects.too_large(settings.inference_boxes.side)
    if settings.survey and abs((settings.survey.redshift or settings.redshift) - settings.redshift) > NEAR_REDSHIFT:
        yield (
            f"The survey is at z = {settings.survey.redshift:g}, but its boxes, with their clustering and their "
            f"temperature, are at z = {settings.redshift:g}. Set `redshift` too."
        )


def _survey(settings: Settings) -> Iterator[str]:
    effects, nyquist = settings.effects, pi / settings.voxel
    if effects == Effects():
        yield "survey: it has no effect. Give it one, or leave it out."
    if effects.redshift_space and not settings.gravity.store_velocity:
        yield "survey.redshift_space: the boxes have no velocities. Set gravity.store_velocity, which makes new boxes."
    if effects.foreground_cut > nyquist:
        yield f"survey.hi.foreground_cut: it removes every mode. The grid reaches {nyquist:.3g} h/Mpc."
    if effects.is_random("galaxies") and settings.maps.smoothing > MOST_UNDONE * settings.voxel:
        yield (
            f"maps.smoothing: a survey cannot find single galaxies under more than {MOST_UNDONE * settings.voxel:.2g} "
            "Mpc/h. Lower it, and use survey.smoothing."
        )


def _geometry(settings: Settings) -> Iterator[str]:
    if settings.gravity.a_start >= (a := scale_factor(settings.redshift)):
        yield f"gravity.a_start: the boxes end at a = {a:.3g}. Start before that."
    voxels = settings.inference_boxes.side / settings.voxel
    if not isclose(voxels, round(voxels)) or round(voxels) % 8:
        yield f"inference_boxes.side: the emulator needs a multiple of 8 voxels, which is {8 * settings.voxel} Mpc/h."
    per_voxel, targets = settings.gravity.particles_per_voxel, settings.target_boxes
    fine = per_voxel * (settings.stand_in.refinement if settings.source == "stand-in" else 1)
    held_out = targets.transfer or targets.transfer_validation
    largest = max(voxels * (fine if held_out else per_voxel), targets.grid * fine * (2 if targets.large else 1))
    # In a study, a box stays on one node.
    limit = min(MAX_PARTICLES[settings.engine], MAX_PARTICLES["cpu"])
    if largest > limit:
        yield (
            f"gravity.particles_per_voxel: a run would have {largest:.0f}^3 particles, and the {settings.engine} "
            f"engine's limit is {limit}^3. Lower it, stand_in.refinement or the size of the boxes."
        )
    corner = mesh_corner(fine, settings.voxel)
    if settings.spectra.k_max < corner:
        yield f"spectra.k_max: the finest mesh reaches {corner:.1f} h/Mpc. Set it to {int(corner) + 1} or more."


def _target_boxes(settings: Settings, table: Sequence[Box] | None) -> Iterator[str]:
    count = settings.target_boxes.count
    if table is not None and len(table) < count:
        yield f"target_boxes.count: {count} are asked for, but the table has {len(table)} boxes. Lower it."
        return
    seeds = range(1, 1 + min(count, 10_000)) if table is None else [box.seed for box in table[:count]]
    if not all(settings.emulator.split_boxes(seeds)):
        yield (
            "target_boxes.count: too few boxes with different seeds to fill the training, validation and test "
            "parts of emulator.split. Raise it."
        )
    for name, values in zip(NAMES, zip(*(box.parameters for box in table or ()), strict=True), strict=False):
        (low, high), (lowest, highest) = settings.prior.ranges[name], CAMELS_RANGES[name]
        slack = EDGE_ALLOWANCE * (highest - lowest)
        if low < min(values) - slack or high > max(values) + slack:
            yield (
                f"prior.{name}: camels_table only covers {min(values)} to {max(values)}. "
                "Narrow the prior, or use the LH table."
            )


def _inference_boxes(settings: Settings) -> Iterator[str]:
    boxes = settings.inference_boxes
    if boxes.training % boxes.per_point:
        yield f"inference_boxes.training: make it a multiple of per_point, which is {boxes.per_point}."
    if settings.cubes == "float16" and not settings.emulator.floors.fit_float16:
        yield "cubes: float16 cannot hold emulator.floors below 6.2e-5. Raise them, or set `cubes: float32`."
    for name, value in settings.fiducial:
        low, high = settings.prior.ranges[name]
        if not low < value < high:
            yield f"fiducial.{name}: {value} is outside the prior. Choose a value between {low} and {high}."
