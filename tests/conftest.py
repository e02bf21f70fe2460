import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from studies import checkout, snakemake

from tracerfield.cosmology.linear import LinearSpectrum

# Read as torch is imported. Its idle threads would spin on the cores that the other test process needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
import torch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent

# Triton reads this as it is imported. With a GPU, the same tests run on it.
if not torch.cuda.is_available():
    os.environ.update(TRITON_INTERPRET="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process, and so do all files that need a finished study."""
    sharing = {item.path for item in items if {"done", "velocities_done"} & set(item.fixturenames)}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("studies" if item.path in sharing else item.path.stem))


@pytest.fixture(scope="session")
def done(tmp_path_factory):
    folder = checkout(tmp_path_factory.mktemp("a study"))
    snakemake(folder)
    return folder


@pytest.fixture(scope="session")
def velocities_done(tmp_path_factory):
    folder = checkout(tmp_path_factory.mktemp("a study"))
    snakemake(folder, "velocity")
    return folder


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def reference():
    return lambda name: np.load(TESTS / "reference" / f"{name}.npz")


@pytest.fixture(scope="session")
def linear(reference):
    """The reference runs' input: Omega_m = 0.315, sigma_8 = 0.811."""
    stored = reference("fastpm_n32_particles")
    return LinearSpectrum(stored["k"], stored["pk_linear"])


@pytest.fixture(scope="session")
def published():
    """Real CAMELS and Quijote numbers, which are not ours to distribute."""
    folder = TESTS.parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the published data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def family():
    from tracerfield.cosmology.boltzmann import SpectrumFamily

    return SpectrumFamily.solve(60, 7)
