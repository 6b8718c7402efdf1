"""Which space the cameras have seen, so that the rest can be reported as unknown."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import Viewpoint, sample

_MOST = 2048
# Rendered depth is that of the nearest Gaussians, a little in front of the surface itself.
_DEPTH_SLACK = 1.05
_DEPTH_SLACK_M = 0.05
_NEW_SHARE = 0.004
_COMPARED = 9


@dataclass(frozen=True, eq=False)
class Sighting:
    """How far one camera saw, on a coarse grid of pixels."""

    time_s: float
    viewpoint: Viewpoint
    depth_m: Tensor  # [h, w], NaN where unknown

    def covers(self, points_m: Tensor) -> Tensor:
        """[N] whether there was a line of sight to points [N, 3]."""
        pixels, depth_m = self.viewpoint.project(points_m)
        reach_m = sample(self.depth_m, pixels, "nearest") * _DEPTH_SLACK + _DEPTH_SLACK_M
        return self.viewpoint.contains(pixels) & (depth_m <= reach_m)


class Sightings:
    """The sightings that showed new space, oldest first."""

    def __init__(self, items: list[Sighting] | None = None) -> None:
        self.items = items or []

    def add(self, sighting: Sighting) -> None:
        """Keep a sighting unless the latest ones already cover it."""
        if self.items and self.items[-1].time_s > sighting.time_s + 1:
            # The clock went back, as when a bag is played over a loaded scene.
            self.items = [replace(s, time_s=min(s.time_s, sighting.time_s)) for s in self.items]
        ends_m = sighting.viewpoint.unproject(sighting.depth_m)[::2, ::2].flatten(0, 1)
        points_m = torch.cat([ends_m, (ends_m + sighting.viewpoint.centre_m) / 2])
        new = points_m.isfinite().all(1)
        least, points_m = _NEW_SHARE * len(new), points_m[new]
        for old in self.items[:-_COMPARED:-1]:
            if len(points_m) > least:
                points_m = points_m[~old.covers(points_m)]
        if len(points_m) > least:
            self.items.append(sighting)
        if len(self.items) > _MOST:
            # Forgetting only turns seen into unknown, and neighbours overlap nearly wholly.
            del self.items[1 : _MOST // 2 : 2]

    def seen(self, points_m: Tensor, times_s: Tensor) -> Tensor:
        """[N] whether each of points [N, 3] had been seen by its time [N]."""
        seen = torch.zeros(len(points_m), dtype=torch.bool, device=points_m.device)
        for sighting in self.items:
            rows = (~seen & (times_s >= sighting.time_s)).nonzero()[:, 0]
            seen[rows] = sighting.covers(points_m[rows])
        return seen
