"""How far an image may differ from the model before that means anything."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.training.filters import dilate, erode

SENSOR_TONE = 0.008  # about 80 mK at room temperature, as of an uncooled camera
SIGNIFICANT = 2.0  # sigmas: one pixel in twenty gets there by chance


class Noise(NamedTuple):
    """sigma² = sensor² + (image gradient x pixel error)² + model², in tones."""

    error_px: float
    model_tone: float

    @property
    def tolerance(self) -> float:
        """The least significant difference in tone where an image is plain."""
        return SIGNIFICANT * math.hypot(SENSOR_TONE, self.model_tone)

    def sigmas(self, tones: Tensor, image: Tensor, pixels: Tensor | None = None) -> Tensor:
        """By how many sigmas tones [...] exceed an image [H, W], at pixels [..., 2] or at all."""
        radius = max(1, round(SIGNIFICANT * self.error_px))
        planes = torch.stack([image, erode(image, radius), dilate(image, radius)])
        own, low, high = planes if pixels is None else sample(planes, pixels, "nearest")
        # The gradient towards the tone: no shift makes a pixel hotter than all its neighbours.
        gradient = (torch.where(tones > own, high, low) - own) / radius
        variance = (gradient * self.error_px) ** 2 + (SENSOR_TONE**2 + self.model_tone**2)
        return (tones - own) / variance.sqrt()


SURFACE = Noise(1.2, 0.05)
"""Surfaces are trained to about half a kelvin, but seen from afar their edges are a pixel off."""
BODY = Noise(0.7, 0.15)
"""A body is fitted to the same images, but in too few steps for its texture of a kelvin or two."""
