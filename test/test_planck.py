"""Planck's law against tabulated values."""

import numpy as np
import pytest
import torch
from scipy.integrate import trapezoid

from thermal4d_ros.core.scale import ValueScale
from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.sim import Simulation


def test_known_radiances():
    assert radiance_from_kelvin(np.array([300.0, 1200.0])) == pytest.approx([9.792, 437.6], 1e-3)


def test_radiance_blends_and_temperature_does_not():
    half = (radiance_from_kelvin(300.0) + radiance_from_kelvin(1200.0)) / 2
    assert kelvin_from_radiance(half) == pytest.approx(834, abs=1)


def test_the_round_trip_holds_in_float32():
    kelvin = torch.linspace(200, 2500, 500)
    assert (kelvin_from_radiance(radiance_from_kelvin(kelvin)) - kelvin).abs().max() < 2e-3


def test_the_spectrum_peaks_where_wien_says_and_sums_to_stefan_boltzmann():
    wavelengths_um = np.geomspace(0.3, 1000, 4000)
    spectrum = np.array([radiance_from_kelvin(1000.0, um) for um in wavelengths_um])
    assert wavelengths_um[spectrum.argmax()] == pytest.approx(2.898, abs=0.005)
    assert np.pi * trapezoid(spectrum, wavelengths_um) == pytest.approx(56704, 1e-4)


@pytest.mark.parametrize("wavelength_um", [1.0, 4.0, 10.5, 20.0])
def test_a_scale_keeps_its_knee_and_its_precision_at_any_wavelength(wavelength_um):
    scale = ValueScale.fit(Simulation(width=16, height=12).frames(0)[0], 293.0, wavelength_um)
    assert scale.ambient_k == pytest.approx(293)
    assert float(scale.image(torch.tensor(1.0))) == pytest.approx(303, abs=0.5)
    kelvin = torch.linspace(270, 2000, 500)
    assert (scale.image(scale.values(kelvin)) - kelvin).abs().max() < 0.01
    assert scale.exitance_w_m2(scale.values(torch.tensor(1000.0))) == pytest.approx(56286, 1e-4)


def test_a_mid_wave_camera_reads_the_same_walls_and_a_hotter_flame():
    """A translucent flame mixes with what is behind it, and at 4 µm the hot part counts more."""
    long, mid = (Simulation(noise_k=0, wavelength_um=um).frames(1)[0].image for um in (10.5, 4))
    assert np.median(np.abs(mid - long)) < 0.05
    assert (mid - long)[long > 500].min() > 30
