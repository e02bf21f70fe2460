"""A survey on stored cubes, and `tracerfield infer`. The network is untrained, which costs the same."""

from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from benchmarks.timing import OURS, Race, Setup, Times, best, command, describe_model
from tracerfield.survey.description import Effects, MapForm
from tracerfield.survey.observing import Survey

VOXEL, TRACERS = 25 / 64, ("galaxies", "hi")
EFFECTS = Effects(redshift_space=True, beam=2.4, noise=0.3, foreground_cut=0.05, selection=0.5, redshift_scatter=0.6)


def survey_races(setup: Setup) -> Iterator[Race]:
    """Both tracers, with every effect of the single-dish example."""
    for grid in setup.sizes(32, 48, 128):
        yield Race("A survey", grid, "pair", [partial(_ours, grid, setup.device), partial(_with_numpy, grid)])
    for grid in setup.sizes(32, 128):
        yield Race("`tracerfield infer`", grid, "pair", [partial(_infer, grid, setup.scratch)])


def _sources(grid: int) -> tuple[np.ndarray, np.ndarray]:
    """The two tracers before smoothing, and a shift in Mpc/h."""
    rng, shape = np.random.default_rng(0), (grid,) * 3
    maps = np.array([rng.poisson(0.01, shape), rng.lognormal(-6, 2, shape)], np.float32)
    return maps, gaussian_filter(rng.normal(0, 20, shape), 2, mode="wrap").astype(np.float32)


def _survey(grid: int) -> Survey:
    return Survey(MapForm(grid * VOXEL, grid, 0, False, 0.2, dict.fromkeys(TRACERS, 1e-4)), EFFECTS, TRACERS)


def _ours(grid: int, device: str) -> Times:
    survey, count = _survey(grid), max(1, (2**24 if device == "cuda" else 2**18) // (2 * grid**3))
    sources, shift = (torch.tensor(np.array([each] * count), device=device) for each in _sources(grid))
    maps = torch.stack([survey.as_maps(sources[:, index], name) for index, name in enumerate(TRACERS)], 1)
    return {OURS: best(lambda: survey.observe(maps, range(count), shift)[0, 0, 0, 0, 0].item(), 1) / count}


def _with_numpy(grid: int) -> Times:
    """It is given the sources, where ours first has to find them again in the smoothed cubes."""
    (counts, hi), shift = _sources(grid)
    rng, k = np.random.default_rng(0), 2 * np.pi * np.fft.fftfreq(grid, VOXEL)
    beam = np.exp(-(k[:, None] ** 2 + k[: grid // 2 + 1] ** 2) * EFFECTS.beam**2 / 2)
    index = np.arange(grid**3)

    def observe() -> tuple[np.ndarray, np.ndarray]:
        voxel = index.repeat(counts.ravel().astype(int))
        voxel = voxel[rng.random(len(voxel)) < EFFECTS.selection]
        depth = rng.random(len(voxel)) + rng.normal(shift.ravel()[voxel], EFFECTS.redshift_scatter) / VOXEL
        seen = np.bincount((voxel + np.floor(depth).astype(int) * grid**2) % grid**3, minlength=grid**3)
        whole, part = np.divmod(shift.ravel() / VOXEL, 1)
        below = index + whole.astype(int) * grid**2
        moved = sum(
            np.bincount((below + step * grid**2) % grid**3, share * hi.ravel(), grid**3)
            for step, share in ((0, 1 - part), (1, part))
        )
        galaxies, sky = (
            gaussian_filter(each.reshape(hi.shape), 0.2 / VOXEL, mode="wrap", output="f4") for each in (seen, moved)
        )
        modes = np.fft.rfftn(sky) * beam + np.fft.rfftn(EFFECTS.noise * rng.standard_normal(hi.shape, "f4"))
        return galaxies.clip(1e-4), np.fft.irfftn(modes * (np.abs(k) >= EFFECTS.foreground_cut)[:, None, None])

    return {"numpy and scipy": best(observe, 1)}


def _infer(grid: int, scratch: Path) -> Times:
    """From .npy files to the plot, and the same from Python without the files."""
    from tracerfield.models.exported import load_model

    (folder := scratch / f"infer-{grid}").mkdir()
    with chdir(folder):
        galaxies, hi = _sources(grid)[0]
        export_untrained(grid, Path("model"))
        np.save("galaxies", galaxies)
        np.save("hi", hi)
        arguments = (
            "infer",
            "model",
            "--galaxies",
            "galaxies.npy",
            "--hi",
            "hi.npy",
            "--box",
            str(grid * VOXEL),
            "--allow-unvalidated",
        )
        in_python = partial(
            load_model("model").infer, galaxies=galaxies, hi=hi, box=grid * VOXEL, allow_unvalidated=True
        )
        return {OURS: best(partial(command, folder, *arguments)), "`model.infer` alone": best(in_python, 1)}


def export_untrained(grid: int, folder: Path) -> None:
    """A `3d-gxhi-free` of the default recipe."""
    from dataclasses import asdict

    from tracerfield.settings.study import Study
    from tracerfield.stages import networks
    from tracerfield.storage.tensors import made_by, write_tensors

    study = Study({"size": "full", "inference_boxes": {"side": grid * VOXEL}})
    job, cubes = study.train_posterior("3d-gxhi-free"), _sources(grid)[0].clip(1e-4)[None]
    files = {name: folder / f"{name}.safetensors" for name in ("posterior", "familiarity")}
    posterior = networks.build(job, cubes.shape[1:])
    write_tensors(files["posterior"], posterior.weights(), job=job.model_dump(mode="json"), shape=cubes.shape[1:])
    features = networks.select_checked_features(posterior, cubes, torch.as_tensor(cubes, device=posterior.device))
    reference = networks.build_familiarity(job, grid).fit([features] * 2)
    write_tensors(files["familiarity"], reference, made_by=made_by(files["posterior"]), form=asdict(study.form), hi="")
    describe_model(folder, "posterior")
