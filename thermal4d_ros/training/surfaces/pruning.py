"""Which surface Gaussians a picture proves wrong."""

import torch
from torch import Tensor

from thermal4d_ros.render.geometry import Viewpoint, sample
from thermal4d_ros.scene.gaussians import TONE
from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.scene.surfaces import Surfaces
from thermal4d_ros.training.filters import dilate, erode
from thermal4d_ros.training.motion import Blob
from thermal4d_ros.training.surfaces.keyframes import Keyframe
from thermal4d_ros.training.surfaces.stereo import Depth

WRONG_TONE = 0.1  # about 1 K
WRONG_DEPTH = 0.1  # relative
_FAR_OFF_TONE = 0.3
_VEILING_SIGMAS = 6.0
_MOST_HIDDEN_PX = 0.5


def outdated(surfaces: Surfaces, keyframe: Keyframe, depth: Depth, again: Tensor) -> Tensor:
    """[N] those under the pixels `again` [H, W], and those that the keyframe sees through."""
    tones = keyframe.observation.tones
    pixels, depth_m = keyframe.viewpoint.project(surfaces.means_m)
    clear_m = erode(torch.where(depth.trusted & keyframe.still, depth.depth_m, 0))
    planes = torch.stack([again, depth.depth_m, clear_m, erode(tones, 2), dilate(tones, 2)])
    replaced, surface_m, clear_m, low, high = sample(planes, pixels, "nearest")
    tone = surfaces.params[:, TONE]
    foreign = (tone < low - WRONG_TONE) | (tone > high + WRONG_TONE)
    behind = surfaces.located & (depth_m > surface_m * (1 + WRONG_DEPTH))
    floating = foreign & (depth_m < clear_m * (1 - WRONG_DEPTH))
    return keyframe.viewpoint.contains(pixels) & (((replaced > 0) & ~behind) | floating)


def blinding(surfaces: Surfaces, viewpoint: Viewpoint) -> Tensor:
    """[N] those so close to a camera, for their size, that they would veil its whole picture."""
    distance_m = (surfaces.means_m - viewpoint.centre_m).norm(dim=1)
    return distance_m < _VEILING_SIGMAS * surfaces.scales_m.amax(1)


def contradicted(surfaces: Surfaces, fire: Blob) -> Tensor:
    """[N] those that would hide a flame, or that outshine it and so are flame of an older frame."""
    false = torch.zeros_like(surfaces.located)
    for motion, mask in fire.views:
        observation, viewpoint = motion.observation, motion.observation.viewpoint
        pixels, depths_m = viewpoint.project(surfaces.means_m)
        fire_m = viewpoint.project(fire.centre_m)[1]
        rows = (viewpoint.contains(pixels) & (depths_m < 1.3 * fire_m)).nonzero()[:, 0]
        rows = rows[sample(dilate(mask, 12), pixels[rows], "nearest") > 0]

        near = motion.unsettled & dilate(mask, 4) & ~observation.clipped
        brightest = torch.where(near, dilate(observation.tones), torch.inf)
        false[rows] |= (
            surfaces.params[rows, TONE] > sample(brightest, pixels[rows], "nearest") + _FAR_OFF_TONE
        )

        # The gradient of a sum of pixels by a Gaussian's colour is how many of them it covers.
        rows = rows[(depths_m[rows] < fire_m) & (~surfaces.located[rows] | fire.located)]
        marks = torch.ones_like(depths_m[rows], requires_grad=True)
        raster = surfaces[rows].draw(viewpoint, marks)
        own_tones = tones_of((raster.colors[0] / raster.alpha.clamp(min=1e-3)).detach())
        hidden = erode(mask) & (erode(observation.tones) > own_tones + _FAR_OFF_TONE)
        (hidden_px,) = torch.autograd.grad((raster.colors[1] * hidden).sum(), marks)
        false[rows] |= hidden_px > _MOST_HIDDEN_PX
    return false
