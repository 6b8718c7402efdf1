"""The pattern of the walls and of the flame."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.sim.kernels import NOISE_SIDE


@cache
def turbulence() -> NDArray[np.float32]:
    """A periodic cube of unit variance, with eddies from about 3 to 20 cells across."""
    frequency = np.fft.fftfreq(NOISE_SIDE)
    k = np.linalg.norm(np.meshgrid(frequency, frequency, frequency), axis=0)
    amplitude = k * (k**2 + 0.05**2) ** (-17 / 12) * np.exp(-((k / 0.35) ** 2))  # von Kármán
    white = np.random.default_rng(0).standard_normal(k.shape)
    noise = np.fft.ifftn(np.fft.fftn(white) * amplitude).real
    return np.ascontiguousarray((noise - noise.mean()) / noise.std(), np.float32)
