"""The directions that walls and furniture run along, from the straight lines in pictures."""

import math
from collections.abc import Sequence

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from thermal4d_ros.scene.scale import tones_of
from thermal4d_ros.training.filters import blur, blur_weighted, erode
from thermal4d_ros.training.surfaces.patches import Picture

_FAINT_TONE = 0.02  # stronger detail is compressed, so that faint lines are found beside hot ones
_PLUMB = 0.15  # a line whose plane is this near to upright may be an upright line
_SPREAD_RAD = 0.025  # a line votes for the axes within about this of it


def _lines(picture: Picture) -> Tensor:
    """[N, 3] normals of the planes through the camera and each line, as long as its arc."""
    still, tones = picture.tones.isfinite(), picture.tones.nan_to_num(0.0)
    detail = (blur(tones) - blur_weighted(tones, still.float(), 8)) * erode(still)
    grey = (128 + 40 * tones_of(detail / _FAINT_TONE)).clamp(0, 255).byte()
    found = cv2.createLineSegmentDetector(scale=1.0).detect(grey.cpu().numpy())[0]
    ends = tones.new_tensor([] if found is None else found).view(-1, 2, 2)
    first, last = functional.normalize(picture.viewpoint.rays(ends), dim=-1).unbind(1)
    return first.cross(last, 1)


def commonest_axes(directions: Tensor) -> Tensor:
    """[2, 3] the level axes at right angles that most directions [N, 3] follow, by their length."""
    x, y, _ = directions.unbind(1)
    yaws = torch.arange(360, device=x.device) * math.pi / 720
    misses = (2 * (torch.atan2(y, x) - yaws[:, None])).sin() / 2
    yaw = float(yaws[((-0.5 * (misses / _SPREAD_RAD) ** 2).exp() @ x.hypot(y)).argmax()])
    cos, sin = math.cos(yaw), math.sin(yaw)
    return x.new_tensor([[cos, sin, 0], [-sin, cos, 0]])


def room_axes(pictures: Sequence[Picture]) -> Tensor:
    """[3, 3] the two level axes that most lines run along, and up."""
    normals = torch.cat([_lines(picture) for picture in pictures])
    # A line's plane holds just one level direction, which is the surer the steeper the plane is.
    level = commonest_axes(normals[normals[:, 2].abs() > _PLUMB * normals.norm(dim=1)])
    return torch.cat([level, level.new_tensor([[0, 0, 1]])])
