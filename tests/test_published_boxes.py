"""Our boxes against the real suites, box by box, from their own parameters and seeds."""

import numpy as np
import pytest

from tracerfield import api
from tracerfield.suites.camels_table import read_table


@pytest.mark.parametrize("index", [2, 3, 4, 5])
def test_quijote_spectrum(published, index):
    omega_m, omega_b, hubble, n_s, sigma8 = np.loadtxt(published / "quijote_params/latin_hypercube_params.txt")[index]
    cosmology = {"omega_m": omega_m, "omega_b": omega_b, "hubble": hubble, "n_s": n_s, "sigma8": sigma8}
    density = api.simulate(particles=128, box=1000, seed=index, grid=256, **cosmology).density
    real = np.load(published / "quijote_pk/quijote_lh_matter_pk_z0.npz")
    error = api.spectrum(density, box=1000).pk_a[: len(real["k"])] / real["pk"][index] - 1
    assert np.abs(error[real["k"] <= 0.05]).max() < 0.01
    assert np.abs(error[real["k"] <= 0.1]).max() < 0.03


@pytest.mark.parametrize("index", range(2, 8))
def test_camels_spectrum(published, family, index):
    _, parameters, seed = read_table(published / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt")[index]
    spectrum = family(*parameters[:2])
    box = api.simulate(particles=128, box=25, seed=seed, omega_m=parameters.omega_m, grid=128, spectrum=spectrum)
    real = np.load(published / "camels_matter_pk/camels_tng_lh_matter_pk_z0.npz")["pk_nbody"][index]
    assert api.spectrum(box.density, box=25).pk_a[0] == pytest.approx(real[0], rel=0.04)


def test_real_haloes_sit_on_our_peaks(published):
    spectrum = published / "camels_ics/Pk_m_z=0.000.txt"
    density = api.simulate(particles=128, box=25, seed=1, omega_m=0.3, sigma8=0.8, spectrum=spectrum).density
    position = np.loadtxt(published / "camels_nbody_halos/CV_0_rockstar_top.txt")[:, :3]
    voxel = np.rint(position / 25 * 64).astype(int).T % 64
    assert np.median(density[tuple(voxel)]) > 100
    assert np.median(density[tuple(voxel[::-1])]) < 2
