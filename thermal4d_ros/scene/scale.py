"""The units that Gaussians carry."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from thermal4d_ros.physics.planck import kelvin_from_radiance, radiance_from_kelvin
from thermal4d_ros.sensing.frame import Frame

_KNEE_RADIANCE = 1.5  # about 10 K at room temperature
_HOTTEST_AMBIENT_K = 320.0  # a first picture that is mostly fire must not raise the baseline
_LEAST_RADIANCE = 1e-3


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

    @classmethod
    def fit(cls, frame: Frame, ambient_k: float | None) -> "ValueScale":
        """The scale for a scene that starts with this frame."""
        low, middle, high = map(float, np.nanpercentile(frame.image, [5, 50, 95]))
        if not frame.radiometric:
            return cls(False, middle, high - low or 1.0)
        ambient_k = ambient_k or min(middle, _HOTTEST_AMBIENT_K)
        return cls(True, float(radiance_from_kelvin(ambient_k)), _KNEE_RADIANCE)

    def values(self, image: Tensor) -> Tensor:
        """Values from apparent kelvin or counts."""
        return (
            (radiance_from_kelvin(image) if self.radiometric else image) - self.zero
        ) / self.unit

    def value(self, reading: float) -> float:
        """One value from apparent kelvin or counts."""
        return float(self.values(torch.tensor(reading)))

    def radiance(self, values: Tensor) -> Tensor:
        """Band radiance from the values of a radiometric scene."""
        return (values * self.unit + self.zero).clamp(min=_LEAST_RADIANCE)

    def image(self, values: Tensor) -> Tensor:
        """Apparent kelvin or counts from values."""
        if self.radiometric:
            return kelvin_from_radiance(self.radiance(values))
        return values * self.unit + self.zero

    @property
    def ambient_k(self) -> float:
        """The temperature of value 0; NaN if not radiometric."""
        return float(kelvin_from_radiance(self.zero)) if self.radiometric else float("nan")
