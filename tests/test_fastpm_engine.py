"""The fastpm engine, which shares only the time steps with ours. Each test starts its own MPI ranks."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from c_fastpm import gaps

from tracerfield import api

needs_it = pytest.mark.skipif(
    not (shutil.which("mpirun") and find_spec("pmesh") and find_spec("fastpm")),
    reason="MPI, pmesh and fastpm are not installed",
)
COMMAND = "from tracerfield.cli import main; main()"
PARTICLES = """
import numpy as np
from c_fastpm import repeat
from tracerfield.gravity.distributed import FastpmEngine
engine = repeat(FastpmEngine, np.load({stored!r}))
if len((found := np.hstack([engine.positions(), engine.velocities()]))):
    np.save("particles.npy", found)
"""


def mpirun(ranks, folder, program, *arguments):
    environment = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    environment |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["mpirun", "-n", str(ranks), sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def simulate(ranks, folder, linear, options, program=COMMAND):
    np.savetxt(folder / "pk.txt", np.column_stack([linear.k, linear.power]))
    line = f"simulate --engine fastpm --omega-m 0.315 --spectrum pk.txt {options}"
    return mpirun(ranks, folder, program, *line.split())


@needs_it
@pytest.mark.parametrize("ranks", [1, 2])
def test_particles_match_the_c_code(ranks, tmp_path):
    path = Path(__file__).with_name("reference") / "fastpm_n32_particles.npz"
    done = mpirun(ranks, tmp_path, PARTICLES.format(stored=str(path)))
    assert done.returncode == 0, done.stderr
    position, velocity = gaps(*np.hsplit(np.load(tmp_path / "particles.npy"), 2), np.load(path))
    assert position < 1e-3
    assert velocity < 0.5


@needs_it
@pytest.mark.parametrize(("ranks", "seed", "grid"), [(1, 0, 8), (2, 5, 7), (4, 2**31 - 1, 3)])
def test_the_command_gives_the_cpu_engines_maps_on_any_number_of_ranks(ranks, seed, grid, tmp_path, linear):
    done = simulate(
        ranks, tmp_path, linear, f"--particles 18 --box 40 --seed {seed} --grid {grid} --velocities -o a.npy"
    )
    assert done.returncode == 0, done.stderr
    ours = api.simulate(particles=18, box=40, seed=seed, omega_m=0.315, grid=grid, spectrum=linear, velocities=True)
    for name, expected in zip(("a.npy", "a.velocity.npy"), ours, strict=True):
        assert np.abs(np.load(tmp_path / name) - expected).max() < 1e-3 * expected.std()


@needs_it
def test_an_error_on_one_rank_ends_them_all(tmp_path, linear):
    failing = "from tracerfield.gravity.distributed import *\nif MPI.COMM_WORLD.rank: FastpmEngine.start = None\n"
    done = simulate(2, tmp_path, linear, "--particles 8 --box 40 --seed 1 -o a.npy", failing + COMMAND)
    assert done.returncode != 0
    assert not (tmp_path / "a.npy").exists()


def test_without_its_packages_it_says_what_is_missing(monkeypatch, linear):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ValueError, match=r"fastpm engine needs MPI, pmesh and the fastpm package .*mpi4py"):
        api.simulate(particles=8, box=40, seed=1, omega_m=0.3, spectrum=linear, engine="fastpm")


def test_a_box_too_large_for_one_node_is_sent_to_it():
    with pytest.raises(ValueError, match=r"at most 1024\^3 particles. The fastpm engine"):
        api.simulate(particles=2048, box=1000, seed=1, omega_m=0.3)
