"""How far each camera saw."""

import torch

from thermal4d_ros.render.geometry import sample
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.sightings import Sighting
from thermal4d_ros.training.motion import Motion

_WIDTH_PX = 64


def sighting_of(motion: Motion, transients: Transients, time_s: float) -> Sighting:
    """A camera sees as far as the surfaces, or else as far as what moves before them."""
    viewpoint, camera = motion.observation.viewpoint, motion.observation.viewpoint.camera
    width = min(_WIDTH_PX, camera.width)
    coarse = viewpoint.resized(width, max(1, round(width * camera.height / camera.width)))
    pixels, _ = viewpoint.project(coarse.unproject(motion.behind.new_ones(())))
    depth_m = torch.where(motion.observation.valid, motion.backdrop.measured_depth_m, torch.nan)
    depth_m = sample(depth_m, pixels, "nearest").flatten()

    there, ranges_m = coarse.project(transients.means_m)
    inside = coarse.contains(there) & transients.located
    column, row = there[inside].round().long().T
    cells, ranges_m, gas = row * width + column, ranges_m[inside], transients.gas[inside]
    unknown = torch.full_like(depth_m, torch.nan)
    through_gas_m = unknown.scatter_reduce(0, cells[gas], ranges_m[gas], "amax", include_self=False)
    to_solid_m = unknown.scatter_reduce(0, cells[~gas], ranges_m[~gas], "amin", include_self=False)
    return Sighting(time_s, coarse, depth_m.fmax(through_gas_m).fmin(to_solid_m).view(-1, width))
