"""Planck's law against tabulated values."""

import numpy as np
import pytest
import torch

from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin


def test_known_radiances():
    assert radiance_from_kelvin(np.array([300.0, 1200.0])) == pytest.approx([9.792, 437.6], 1e-3)


def test_radiance_blends_and_temperature_does_not():
    half = (radiance_from_kelvin(300.0) + radiance_from_kelvin(1200.0)) / 2
    assert kelvin_from_radiance(half) == pytest.approx(834, abs=1)


def test_the_round_trip_holds_in_float32():
    kelvin = torch.linspace(200, 2500, 500)
    assert (kelvin_from_radiance(radiance_from_kelvin(kelvin)) - kelvin).abs().max() < 2e-3
