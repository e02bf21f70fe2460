"""What each job is expected to take. Requests to a cluster and `tracerfield plan` both come from here."""

from tracerfield.settings import jobs
from tracerfield.settings.cost_model import (
    FILES_PER_JOB,
    GB,
    Cost,
    boxes_in,
    engine_bytes,
    epochs,
    on,
    run_work,
    stored,
)
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sections import MapPosterior, Posterior
from tracerfield.settings.study import Study
from tracerfield.settings.velocity import costs as velocity
from tracerfield.storage.layout import NO_CUBES, ROWS_PER_SHARD, Span

# Core-seconds for each voxel of one tracer.
STATISTICS_WORK, SURVEY_WORK = 4e-8, 3e-8
# Core-seconds for each target box: to read it and test or train on it, and to count its galaxies' neighbours.
TARGET_BOX_WORK, CATALOG_WORK = 0.01, 0.012
NETWORK_RULES = (
    *("train_emulator", "paint", "train_posterior", "repeat_training", "gpu_trial"),
    *("velocity_posterior", "velocity_flow", "velocity_tests"),
)


def uses_gpu(study: Study, rule: str) -> bool:
    """Whether a rule's jobs are given one."""
    if rule == "targets" and study.source != "stand-in":
        return False
    if rule in ("simulate", "targets"):
        return study.settings.engine == "cuda"
    if rule == "velocity_boxes":
        return study.velocity.engine == "cuda" and not study.velocity.root
    return rule in NETWORK_RULES and study.has_gpus


def cost(study: Study, rule: str, folder: str, stem: str) -> Cost:
    """The job of this rule whose output is `folder`/`stem`, the folder being a store's hash or a scenario."""
    gpu = uses_gpu(study, rule)
    if rule.startswith("velocity"):
        return velocity.cost(study.velocity, rule, folder, stem, gpu)
    match rule:
        case "spectra":
            spectra = study.settings.spectra
            return Cost(2, spectra.nodes * (1 + spectra.k_max / 20))
        case "simulate":
            return _simulate(study.stored(folder), boxes_in(stem), gpu)
        case "targets":
            return _targets(study.stored(folder), boxes_in(stem), gpu)
        case "train_emulator":
            return _train_emulator(study, gpu)
        case "evaluate_emulator":
            targets, shares = study.settings.target_boxes, study.settings.emulator.split
            voxels = (targets.count * shares[2] / sum(shares) + 8 * study.count("large")) * targets.grid**3
            return Cost(3, 2.5 * voxels * _unet(study), memory=GB + 16 * targets.grid**3 * _unet_bytes(study))
        case "paint":
            return _paint(study, study.stored(folder), stem, gpu)
        case "train_posterior":
            job = study.train_posterior(folder)
            trained = _train_posterior(study, job, gpu)
            # The trainings on targets alone take as long again as reading the targets.
            return trained._replace(start=trained.start + 2 * _estimate_tuning_work(job))
        case "evaluate_posterior":
            more = study.count("audit") // study.settings.inference_boxes.per_point // 2
            job = study.train_posterior(folder)
            target_tests = sum(len(held_out.rows) for held_out in study.held_out(folder).values())
            tested = _test_posterior(study, job, more + target_tests * (3 if job.tuning else 1))
            tested = tested._replace(work=tested.work + _estimate_tuning_work(job))
            # The check of new data looks at the cubes.
            voxels = study.form.grid**3 * len(SCENARIOS[folder].tracers)
            work = study.count("prior") * voxels * (STATISTICS_WORK + SURVEY_WORK * bool(study.survey))
            return tested._replace(work=tested.work + work, memory=max(tested.memory, 2 * GB + 500 * voxels))
        case "repeat_training":
            job = study.repeat_training(folder, stem).training
            trained = _train_posterior(study, job, gpu)
            return trained._replace(
                start=trained.start + _test_posterior(study, job, 0).work + _estimate_tuning_work(job)
            )
        case "tables":
            return Cost(6, disk=2e5, files=FILES_PER_JOB + 21)
        case "contours" | "maps":
            return Cost(2, 3, disk=6e5, files=FILES_PER_JOB + 3)
        case "report":
            return Cost(3, 0.6 * len(study.scenarios), disk=6e6, files=FILES_PER_JOB + 16)
    return Cost(3)


def _gravity(job: jobs.Simulate, refinement: int = 1) -> tuple[int, float]:
    """A run's particles and core-seconds."""
    particles = (job.grid * job.gravity.particles_per_voxel * refinement) ** 3
    return particles, run_work(job.engine, particles, job.gravity.steps)


def _simulate(job: jobs.Simulate, count: int, gpu: bool) -> Cost:
    particles, work = _gravity(job)
    maps = [4 * job.grid**3, 2 * job.grid**3][: 1 + job.gravity.store_velocity]
    memory = engine_bytes(job.engine, particles) + 4 * ROWS_PER_SHARD * sum(maps)
    return on(gpu, "gravity", count * work, 2, memory=memory, **stored(count, *maps, small=1))


def _targets(job: jobs.MakeTargets, count: int, gpu: bool) -> Cost:
    # Galaxy maps are mostly at their floor, and voxels mostly empty.
    maps = [bytes_each * job.boxes.grid**3 for bytes_each in (2.5, 4.2, 0.15, 3.2)]
    if job.stand_in is None and "hi" not in job.tracers:
        return Cost(3, count * (1 if job.source == "camels" else 0.01))._replace(**stored(count, *maps[::2]))  # type: ignore[arg-type]
    if job.stand_in is None:
        # Fetching and reading a snapshot of 2.5 GB, at 25 Mpc/h.
        return Cost(3 + count * 120 * (job.boxes.side / 25) ** 3)._replace(**stored(count, *maps))  # type: ignore[arg-type]
    particles, work = _gravity(job.boxes, job.stand_in.refinement)
    memory = engine_bytes(job.boxes.engine, particles) + 90 * particles
    runs = on(gpu, "gravity", count * work, 3, memory=memory, **stored(count, *maps * 2))
    return runs._replace(work=runs.work + count * 7e-7 * particles)


def _unet(study: Study) -> float:
    """Core-seconds to paint one tracer on a voxel. The joint emulator paints both in about twice that."""
    width = study.settings.emulator.width
    return 1.3e-7 * width + 8e-9 * width**2


def _unet_bytes(study: Study) -> float:
    """Memory for each voxel that is painted at once."""
    return 60 * study.settings.emulator.width


def _train_emulator(study: Study, gpu: bool) -> Cost:
    settings, targets = study.settings.emulator, study.settings.target_boxes
    training, validation, _ = (targets.count * share / sum(settings.split) for share in settings.split)
    passes = 5.5 * training + 4 * validation if settings.kind == "joint" else 4 * training + 2 * validation
    if settings.kind == "joint" and len(study.settings.tracers) == 1:
        passes *= 0.7
    work = epochs(settings) * passes * targets.grid**3 * _unet(study)
    memory = 4 * GB if gpu else GB + 4 * settings.batch_size * targets.grid**3 * _unet_bytes(study)
    return on(gpu, "training", work, 6, memory=memory, disk=2 * 28_000 * settings.width**2)


def _paint(study: Study, job: jobs.Paint, block: str, gpu: bool) -> Cost:
    grid, count, cubes = study.stored(job.boxes.name).grid, boxes_in(block), NO_CUBES not in block
    painted = not (job.survey and study.has_cubes(job.ideal, Span.of(block)))
    work = len(study.settings.tracers) * count * grid**3 * (_unet(study) * painted + SURVEY_WORK * bool(job.survey))
    # The joint emulator leaves most voxels at the floor.
    shares = (0.2, 0.74) if study.settings.emulator.kind == "joint" else (1, 1)
    cube = {"float16": 2, "float32": 4}[job.cubes] * grid**3
    maps = [4.3 * grid**2] * 2 + [share * cube for share in shares] * cubes
    memory = (5 * GB if gpu else GB + 2 * grid**3 * _unet_bytes(study)) + 8 * ROWS_PER_SHARD * cube * cubes
    painting = on(gpu, "painting", work, 3, memory=memory, **stored(count, *maps, small=5))
    return painting._replace(work=painting.work + count * 4e-8 * grid**3)


def _observation(study: Study, job: jobs.TrainPosterior) -> tuple[float, float]:
    """The values in one map, and the core-seconds of its statistics, or of a training step's encoder on it."""
    kind, settings = SCENARIOS[job.scenario], job.posterior
    if not isinstance(settings, MapPosterior):
        return 0, 0
    dimensions = int(kind.data[0])
    cells, before, work = study.boxes["training"].grid ** dimensions, len(kind.arrays), 0.0
    values = before * cells
    work += SURVEY_WORK * values * bool(job.survey and dimensions == 3)
    if settings.encoder == "statistics":
        return values, work + 1e-4 + STATISTICS_WORK * values
    for channels in settings.channels:
        cells /= 2**dimensions
        work += cells * channels * (1e-8 + 1.6e-10 * 3**dimensions * before)
        before = channels
    return values, work


def _flow_weights(settings: Posterior) -> int:
    """Roughly."""
    return (settings.transforms if settings.flow == "maf" else settings.members) * settings.hidden_features**2


def _start(settings: Posterior) -> float:
    """Only the MAF imports sbi."""
    return 5 if settings.flow == "maf" else 2.5


def _train_posterior(study: Study, job: jobs.TrainPosterior, gpu: bool) -> Cost:
    settings, (values, per_row) = job.posterior, _observation(study, job)
    rows = job.training.count // job.boxes_each
    seen = epochs(settings) * rows * (settings.shares[0] + settings.shares[1] / 3)
    encoded = rows if settings.encoder == "statistics" and not job.has_fresh_noise else seen
    # The flow's many small steps are bound by Python, on a GPU too; and maps have to be read.
    serial = seen / settings.batch_size * (1.6e-3 * settings.transforms if settings.flow == "maf" else 3e-3)
    work = encoded * per_row + seen * 7e-10 * _flow_weights(settings)
    memory = 2 * GB + 30 * min(settings.batch_size * values, 2**26) + 3 * GB * gpu
    memory += 24 * settings.batch_size * values * job.has_fresh_noise
    trained = on(
        gpu, "training", work, _start(settings) + 1 + serial, memory=memory, disk=1e5 + 14 * _flow_weights(settings)
    )
    return trained._replace(work=trained.work + encoded * 2e-9 * values)


def _estimate_tuning_work(job: jobs.TrainPosterior) -> float:
    """Return the core-seconds of one pass over the target boxes that fine-tune a posterior."""
    if not job.tuning:
        return 0
    box_count = len(job.tuning.training_rows) + len(job.tuning.validation_rows)
    work_per_box = TARGET_BOX_WORK + (CATALOG_WORK if job.tuning.catalog else 0)
    return 1 + box_count * work_per_box * (job.tuning.form.grid / 32) ** 3


def _test_posterior(study: Study, job: jobs.TrainPosterior, more_tests: int) -> Cost:
    settings, (values, per_row), boxes = job.posterior, _observation(study, job), study.settings.inference_boxes
    flow = 0.02 + 4e-7 * _flow_weights(settings) if settings.flow == "maf" else 0.006
    work = (boxes.fiducial_points + boxes.prior_points + more_tests) * (flow + per_row)
    disk = 18_000 * boxes.fiducial_points + 2000 * boxes.prior_points
    return Cost(_start(settings), work, memory=2 * GB + 500 * values, disk=disk, files=FILES_PER_JOB + 3)
