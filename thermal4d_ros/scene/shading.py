"""The smooth, drifting offset that an uncooled camera without radiometry adds to its picture."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

_DEGREE = 3
_MOST_PER_CAMERA = 4096
_POWERS = [(i, j) for i in range(_DEGREE + 1) for j in range(_DEGREE + 1 - i)]
TERMS = len(_POWERS)


@lru_cache(maxsize=8)
def basis(width: int, height: int, device: torch.device) -> Tensor:
    """[H, W, TERMS] polynomials of the place in the picture."""
    x = (torch.arange(width, device=device) + 0.5) * 2 / width - 1
    y = (torch.arange(height, device=device)[:, None] + 0.5) * 2 / height - 1
    return torch.stack([x**i * y**j for i, j in _POWERS], -1)


@dataclass
class Shading:
    """Polynomial coefficients [TERMS] of each camera over time."""

    tracks: dict[str, list[tuple[float, Tensor]]] = field(default_factory=dict)

    def add(self, camera_name: str, time_s: float, coefficients: Tensor) -> None:
        """Record coefficients, which training goes on to refine in place."""
        track = [entry for entry in self.tracks.get(camera_name, []) if entry[0] < time_s]
        self.tracks[camera_name] = [*track[1 - _MOST_PER_CAMERA :], (time_s, coefficients)]

    def at(self, camera_name: str, time_s: float) -> Tensor | None:
        """Coefficients interpolated to a time. None for a camera that took no picture."""
        track = self.tracks.get(camera_name)
        if not track:
            return None
        index = bisect_left(track, time_s, key=lambda entry: entry[0])
        if index in (0, len(track)):
            return track[min(index, len(track) - 1)][1]
        (before_s, before), (after_s, after) = track[index - 1 : index + 1]
        return torch.lerp(before, after, (time_s - before_s) / (after_s - before_s))
