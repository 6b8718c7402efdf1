"""Planck's law at the centre of the long-wave infrared band, for arrays and tensors alike."""

from typing import Any, TypeVar

import numpy as np

Values = TypeVar("Values", bound=Any)

STEFAN_BOLTZMANN_W_M2_K4 = 5.670374419e-8
WAVELENGTH_UM = 10.5
_FIRST_W_M2_SR_UM = 1.191042972e8 / WAVELENGTH_UM**5  # 2hc² / λ⁵
_SECOND_K = 14387.76877 / WAVELENGTH_UM  # hc / λk


def radiance_from_kelvin(temperature_k: Values) -> Values:
    """Spectral radiance of a black body, in W/(m² sr µm)."""
    x: Any = _SECOND_K / temperature_k
    radiance: Values = _FIRST_W_M2_SR_UM / (x.expm1() if hasattr(x, "expm1") else np.expm1(x))
    return radiance


def kelvin_from_radiance(radiance: Values) -> Values:
    """Temperature of the black body with this spectral radiance, which must be positive."""
    x: Any = _FIRST_W_M2_SR_UM / radiance
    temperature_k: Values = _SECOND_K / (x.log1p() if hasattr(x, "log1p") else np.log1p(x))
    return temperature_k
