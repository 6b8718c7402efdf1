"""Dense optical flow of what moves, with the camera's own motion taken out."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from thermal4d_ros.render.geometry import Viewpoint, sample
from thermal4d_ros.training.filters import blur, resize
from thermal4d_ros.training.motion import Motion

FlowEstimator = Callable[[NDArray[np.uint8], NDArray[np.uint8]], NDArray[np.float32]]
"""From two pictures [H, W] to the pixels [H, W, 2] that lead from the first to the second."""

_MARGIN_PX = 12


def dis_flow(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.float32]:
    """OpenCV's dense inverse search, at full resolution."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchStride(4)
    return np.asarray(search.calc(first, second, None), np.float32)  # type: ignore[call-overload]


class Flow(NamedTuple):
    """Of one camera."""

    viewpoint: Viewpoint  # a window round the thing
    pixels_per_s: Tensor  # [2, h, w], as a camera that stood still would see it
    mismatch: Tensor  # [h, w] share of the local contrast that the flow leaves unexplained
    interval_s: float


def _soften(picture: Tensor) -> Tensor:
    """A blur of about five pixels."""
    height, width = picture.shape
    return resize(blur(resize(picture, width // 4, height // 4), 2), width, height, "bilinear")


def measure_flow(
    motion: Motion, mask: Tensor, depth_m: float, side_px: float, estimator: FlowEstimator
) -> Flow | None:
    """The flow of a thing at about one depth, from the camera's last picture to this one.

    It is enlarged or shrunk to about `side_px`, so that the estimator's patches suit its eddies.
    """
    now, before = motion.observation, motion.previous
    if before is None or not mask.any():
        return None
    pixels = mask.nonzero().flip(1)
    left, top = (pixels.amin(0) - _MARGIN_PX).tolist()
    width, height = (pixels.amax(0) - pixels.amin(0) + 2 * _MARGIN_PX + 1).tolist()
    zoom = min(3.0, side_px / (width * height) ** 0.5)
    window = now.viewpoint.cropped(left, top, width, height).resized(
        max(32, round(width * zoom)), max(32, round(height * zoom))
    )
    points_m = window.unproject(now.values.new_tensor(depth_m))
    first, behind = sample(
        torch.stack([now.values, motion.behind]), now.viewpoint.project(points_m)[0]
    )
    second = sample(before.values, before.viewpoint.project(points_m)[0])
    first, second = ((picture - behind).clamp(min=0).sqrt() for picture in (first, second))
    # Fine detail rides with the gas. The flame's overall shape stays over its fuel.
    first, second = (picture - _soften(picture) for picture in (first, second))
    gain = 127 / first.abs().max().maximum(second.abs().max()).clamp(min=1e-6)
    found = estimator(*((128 + p * gain).round().byte().cpu().numpy() for p in (first, second)))
    back_px = torch.tensor(found, device=first.device)

    error = _soften((sample(second, window.pixels() + back_px) - first) ** 2)
    contrast = _soften(first**2)
    interval_s = now.time_s - before.time_s
    mismatch = error / (error + contrast + 1e-6)
    return Flow(window, back_px.movedim(-1, 0) / -interval_s, mismatch, interval_s)
