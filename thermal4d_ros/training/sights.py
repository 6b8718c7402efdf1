"""How far each camera saw."""

import torch
from torch.nn import functional

from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.sightings import Sighting
from thermal4d_ros.training.filters import dilate
from thermal4d_ros.training.motion import Motion

_WIDTH_PX = 64


def sightings_of(
    motion: Motion, transients: Transients, time_s: float
) -> tuple[Sighting, Sighting]:
    """How far all of each cell's pixels saw, which may clear a fire, and how far any did.

    A camera sees as far as the surfaces, or else as far as what moves before them.
    """
    viewpoint, camera = motion.observation.viewpoint, motion.observation.viewpoint.camera
    width = min(_WIDTH_PX, camera.width)
    coarse = viewpoint.resized(width, max(1, round(width * camera.height / camera.width)))
    size = coarse.camera.height, width
    depth_m = torch.where(motion.observation.valid, motion.backdrop.measured_depth_m, torch.nan)
    nearest_m = -functional.adaptive_max_pool2d(-depth_m[None].nan_to_num(0.0), size).flatten()
    # Splats fatten the foreground by about a pixel.
    farthest_m = functional.adaptive_max_pool2d(
        dilate(depth_m.nan_to_num(0.0))[None], size
    ).flatten()

    there, ranges_m = coarse.project(transients.means_m)
    inside = coarse.contains(there) & transients.located
    column, row = there[inside].round().long().T
    cells, ranges_m, gas = row * width + column, ranges_m[inside], transients.gas[inside]
    unknown = torch.full_like(nearest_m, torch.nan)
    through_gas_m = unknown.scatter_reduce(0, cells[gas], ranges_m[gas], "amax", include_self=False)
    to_solid_m = unknown.scatter_reduce(0, cells[~gas], ranges_m[~gas], "amin", include_self=False)
    nearest, farthest = (
        Sighting(
            time_s,
            coarse,
            torch.where(m > 0, m, torch.nan).fmax(through_gas_m).fmin(to_solid_m).view(size),
        )
        for m in (nearest_m, farthest_m)
    )
    return nearest, farthest
