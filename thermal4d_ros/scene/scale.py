"""The units that Gaussians carry."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numba import njit
from torch import Tensor

from thermal4d_ros.physics.flux import surface_exitance
from thermal4d_ros.physics.planck import LONG_WAVE_UM, kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.render.kernels import OPTIONS, Floats, array, fusable
from thermal4d_ros.render.lanes import WIDTH, absolute, load, log2, sqrt, store, where
from thermal4d_ros.sensing.frame import Frame

_KNEE_RADIANCE = 1.5  # in the long-wave band: about 10 K at room temperature
_HOTTEST_AMBIENT_K = 320.0  # a first picture that is mostly fire must not raise the baseline
_COLDEST_K = 150.0
_LEAST_UNITS = 1e-3 / _KNEE_RADIANCE  # of radiance, which must stay positive


def tones_of(values: Tensor) -> Tensor:
    """asinh, which torch does not vectorise on a CPU: this is about ten times as fast."""
    if fusable(values) and values.dtype == torch.float32:
        return torch.from_numpy(_asinh(array(values).ravel())).view(values.shape)
    if not values.is_cpu:
        return values.asinh()
    signs = torch.ones_like(values).copysign(values.detach())
    sizes = values * signs
    return signs * (sizes + (sizes * sizes + 1).sqrt()).log()


@njit(**OPTIONS)
def _asinh(values: Floats) -> Floats:
    tones = np.zeros(-(-len(values) // WIDTH) * WIDTH, np.float32)
    for i in range(len(values)):
        tones[i] = values[i]
    for group in range(len(tones) // WIDTH):
        x = load(tones, group)
        size = log2(absolute(x) + sqrt(x * x + 1)) * math.log(2)
        store(tones, group, where(absolute(x) < 1e18, where(x < 0, 0 - size, size), x))
    return tones[: len(values)]


def values_of(tones: Tensor) -> Tensor:
    """sinh, which a CPU vectorises only where memory is contiguous."""
    return (tones.contiguous() if tones.is_cpu else tones).sinh()


@dataclass(frozen=True)
class ValueScale:
    """A *value* is band radiance above ambient, in units of `unit`; counts if not radiometric.

    Values blend linearly, and an empty pixel is ambient and not absolute zero. A *tone* is
    asinh(value): linear over a wall's texture and logarithmic over a flame, so one loss and one
    learning rate serve both.
    """

    radiometric: bool
    zero: float
    unit: float
    wavelength_um: float = LONG_WAVE_UM

    @classmethod
    def fit(
        cls, frame: Frame, ambient_k: float | None, wavelength_um: float = LONG_WAVE_UM
    ) -> "ValueScale":
        """The scale for a scene that starts with this frame."""
        low, middle, high = map(float, np.nanpercentile(frame.image, [5, 50, 95]))
        if not frame.radiometric:
            return cls(False, middle, high - low or 1.0)
        ambient_k = ambient_k or min(middle, _HOTTEST_AMBIENT_K)
        unit = _KNEE_RADIANCE * _room_contrast(wavelength_um) / _room_contrast(LONG_WAVE_UM)
        return cls(True, float(radiance_from_kelvin(ambient_k, wavelength_um)), unit, wavelength_um)

    def values(self, image: Tensor) -> Tensor:
        """Values from apparent kelvin or counts."""
        linear = radiance_from_kelvin(image, self.wavelength_um) if self.radiometric else image
        return (linear - self.zero) / self.unit

    def value(self, reading: float) -> float:
        """One value from apparent kelvin or counts."""
        if math.isinf(reading):
            return reading
        linear = radiance_from_kelvin(reading, self.wavelength_um) if self.radiometric else reading
        return float(linear - self.zero) / self.unit

    def radiance(self, values: Tensor) -> Tensor:
        """Band radiance from the values of a radiometric scene."""
        return (values * self.unit + self.zero).clamp(min=_LEAST_UNITS * self.unit)

    def exitance_w_m2(self, values: Tensor) -> Tensor:
        """What opaque surfaces with these values radiate above ambient, over the whole spectrum."""
        return surface_exitance(self.radiance(values), self.ambient_k, self.wavelength_um)

    def image(self, values: Tensor) -> Tensor:
        """Apparent kelvin or counts from values."""
        if self.radiometric:
            return kelvin_from_radiance(self.radiance(values), self.wavelength_um)
        return values * self.unit + self.zero

    def warmed(self, values: Tensor, change_k: Tensor) -> Tensor:
        """The values of a radiometric scene, after a change of their apparent temperature."""
        return self.values((self.image(values) + change_k).clamp(min=_COLDEST_K))

    @property
    def ambient_k(self) -> float:
        """The temperature of value 0; NaN if not radiometric."""
        if not self.radiometric:
            return float("nan")
        return float(kelvin_from_radiance(self.zero, self.wavelength_um))


def _room_contrast(wavelength_um: float) -> float:
    """The radiance that 10 K add to a room's."""
    cool, warm = radiance_from_kelvin(np.array([293.0, 303.0]), wavelength_um)
    return float(warm - cool)
