"""What the velocity study's jobs are expected to take, as in `settings/costs.py`."""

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
from tracerfield.settings.velocity import jobs
from tracerfield.settings.velocity.study import VelocityStudy

QUIJOTE_PARTICLES = 512**3


def cost(study: VelocityStudy, rule: str, scenario: str, block: str, gpu: bool) -> Cost:
    """The job of one of its rules."""
    settings = study.settings
    voxels, shares = (
        settings.boxes.grid**3,
        [settings.boxes.count * s / sum(settings.boxes.split) for s in settings.boxes.split],
    )
    # Core-seconds of the U-Net's forward pass on a box.
    network = voxels * (1.0e-7 * settings.flow.width + 7e-9 * settings.flow.width**2)
    memory = 2 * GB + 3 * GB * gpu + 60 * voxels * settings.flow.width
    match rule:
        case "velocity_spectra":
            return Cost(2, 1.5 * settings.spectrum_nodes, disk=1e4 * settings.spectrum_nodes)
        case "velocity_boxes":
            return _boxes(study.boxes, boxes_in(block), gpu)
        case "velocity_posterior":
            return _posterior(study.train_posterior(scenario), shares[0], gpu)
        case "velocity_flow":
            memory += 240 * voxels * settings.flow.width * settings.flow.batch_size
            work = epochs(settings.flow) * shares[0] * 4 * network
            return on(gpu, "training", work, 5, memory=memory, disk=28_000 * settings.flow.width**2)
        case "velocity_tests":
            sampling = settings.sampling
            step = 2 * (7e-7 * voxels if settings.flow.guided else network)
            draws = sampling.samples * (3 * min(sampling.boxes, shares[3]) + min(sampling.boxes, shares[2]))
            work = draws * (settings.flow.guided * network / 2 + sampling.steps * step) + 400 * step
            tests = on(gpu, "painting", work, 6, memory=memory + 100 * sampling.samples * voxels)
            return tests._replace(work=tests.work + draws * 1e-7 * settings.galaxy_count + shares[3] * 5e-7 * voxels)
    return Cost(8, 8, disk=4e6, files=FILES_PER_JOB + 26)


def _boxes(job: jobs.MakeBoxes, count: int, gpu: bool) -> Cost:
    sizes = [size * job.grid**3 for size in (4, 6, 4, 2)] + [24 * job.galaxy_count] * 2
    particles = (job.grid * job.run.gravity.particles_per_voxel) ** 3 if job.run else QUIJOTE_PARTICLES
    memory, galaxies = 80.0 * particles + 40 * sum(sizes), count * 5e-7 * particles
    if job.run is None:
        return Cost(3 + 30 * count, galaxies, memory=GB + memory)._replace(**stored(count, *sizes, small=2))  # type: ignore[arg-type]
    work = count * run_work(job.run.engine, particles, job.run.gravity.steps)
    memory += engine_bytes(job.run.engine, particles)
    runs = on(gpu, "gravity", work, 3, memory=memory, **stored(count, *sizes, small=2))
    return runs._replace(work=runs.work + galaxies)


def _posterior(job: jobs.TrainPosterior, rows: float, gpu: bool) -> Cost:
    settings, voxels = job.posterior, job.data.grid**3
    seen = epochs(settings) * rows
    per_row = 0.0
    if settings.encoder == "resnet" and job.scenario.startswith("3d"):
        per_row = sum(voxels / 8**level * (3e-8 * c + 9e-9 * c**2) for level, c in enumerate(settings.channels, 1))
    serial = seen / settings.batch_size * (4e-3 if settings.flow == "mixture" else 2.5e-2)
    memory = 2 * GB + 3 * GB * gpu + 200 * voxels * (settings.batch_size if per_row else 4)
    trained = on(gpu, "training", seen * per_row, 5 + serial, memory=memory, disk=25_000 * job.data.count / 6 + 1e6)
    return trained._replace(work=trained.work + job.data.count * (3e-7 * voxels + 1e-7 * job.data.galaxy_count))
