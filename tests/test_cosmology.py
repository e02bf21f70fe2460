from unittest.mock import Mock

import classy
import numpy as np
import pytest
from scipy.special import hyp2f1

from tracerfield.cosmology.boltzmann import class_spectrum
from tracerfield.cosmology.growth import growth
from tracerfield.cosmology.linear import LinearSpectrum
from tracerfield.cosmology.mass_function import haloes_per_bin
from tracerfield.errors import TracerfieldError
from tracerfield.suites.spectrum_file import read_spectrum


def test_growth_matches_the_c_code():
    found = growth(0.315, np.array([0.1]))
    assert np.ravel(found[:3]) == pytest.approx([0.126884, 0.0159673, 0.0225174], rel=1e-5)


@pytest.mark.parametrize("omega_m", [0.1, 0.5, 1.0])
def test_growth_matches_the_closed_form(omega_m):
    a = np.linspace(0.05, 1, 9)
    exact = a * hyp2f1(1 / 3, 1, 11 / 6, a**3 * (1 - 1 / omega_m))
    assert growth(omega_m, a).d1 == pytest.approx(exact / exact[-1], rel=1e-6)


def test_sigma_8_of_white_noise_is_set_by_the_volume_of_the_sphere():
    white = LinearSpectrum(np.array([1e-4, 300.0]), np.array([5.0, 5.0]))
    assert white.sigma_8**2 == pytest.approx(5 / (4 / 3 * np.pi * 8**3), rel=2e-3)


def test_normalising_reaches_the_target(linear):
    assert linear.sigma_8 == pytest.approx(0.811, rel=1e-4)
    assert linear.normalised(0.6).sigma_8 == pytest.approx(0.6, rel=1e-9)


def test_a_spectrum_is_never_extrapolated(linear):
    with pytest.raises(TracerfieldError, match="needs"):
        linear([1.0, 500.0])


@pytest.mark.parametrize("omega_m", [0.11, 0.27, 0.48])
def test_spline_matches_a_direct_solve(family, omega_m):
    k = np.geomspace(0.005, 10, 400)
    assert family(omega_m, 0.7)(k) == pytest.approx(class_spectrum(omega_m, 0.7, 10)(k), rel=5e-3)


@pytest.mark.parametrize("omega_m", [0.1, 0.5])
def test_spline_reaches_k_max_at_its_ends(family, omega_m):
    assert family(omega_m, 0.8).k[-1] >= 60 * (1 - 1e-9)


def test_class_matches_camb(family, published):
    camb = read_spectrum(published / "camels_linear_pk/Pk_Om0.30_z0.txt")
    k = np.geomspace(0.005, 30, 100)
    assert family(0.3, 0.8)(k) == pytest.approx(camb(k), rel=0.01)


def test_camels_input_spectrum_is_not_at_its_boxes_sigma_8(published):
    assert read_spectrum(published / "camels_ics/Pk_m_z=0.000.txt").sigma_8 == pytest.approx(0.7985, rel=1e-3)


def test_mass_function_matches_the_haloes_of_a_real_box(family, published):
    real = len(np.loadtxt(published / "camels_nbody_halos/CV_0_rockstar_top.txt"))
    expected = haloes_per_bin(family(0.3, 0.8), 0.3, np.geomspace(1e12, 1e15, 60)).sum() * 25**3
    assert real == pytest.approx(expected, abs=2 * np.sqrt(expected))


def test_class_frees_its_memory_after_an_error(monkeypatch):
    solver = Mock(**{"compute.side_effect": classy.CosmoComputationError("no convergence")})
    monkeypatch.setattr(classy, "Class", lambda: solver)
    with pytest.raises(TracerfieldError, match="CLASS could not solve"):
        class_spectrum(0.3, 0.8, 50)
    assert solver.set.call_args.args[0]["P_k_max_h/Mpc"] > 50
    solver.struct_cleanup.assert_called_once()
