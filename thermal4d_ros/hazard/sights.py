"""Sights: making them from frames, and asking them what was seen."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.hazard.sources import Sight
from thermal4d_ros.sensing.frame import Camera, Frame

_CELLS = 32  # along a sight's longer side


def project(
    camera: Camera,
    world_from_camera: NDArray[np.float64],
    points_m: NDArray[np.float64],  # [N, 3]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[N, 2] pixels, far outside the picture for what is behind the camera, and [N] depths."""
    local_m = (points_m - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
    depth_m = local_m[:, 2]
    slopes = local_m[:, :2] / np.maximum(depth_m, 1e-6)[:, None]
    pixels = slopes * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    pixels[depth_m <= 1e-6] = -1e9
    return pixels, depth_m


def rays(
    camera: Camera,
    world_from_camera: NDArray[np.float64],
    pixels: NDArray[np.float64],  # [..., 2]
) -> NDArray[np.float64]:
    """[..., 3] world vectors that reach a depth of one metre."""
    slopes = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return slopes @ world_from_camera[:3, :2].T + world_from_camera[:3, 2]


def look_up(
    sight: Sight,
    points_m: NDArray[np.float64],  # [N, 3]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
    """[N] each: a point's depth, how far the sight reached that way (or NaN), and if cold."""
    pixels, depth_m = project(sight.camera, sight.world_from_camera, points_m)
    inside, row, column = _cells(sight.camera, pixels)
    reach_m = np.where(inside, sight.depth_m[row, column], np.nan)
    return depth_m, reach_m, inside & sight.cold[row, column]


def make_sight(frame: Frame, hot_k: float, model_sights: Sequence[Sight]) -> Sight:
    """What a frame saw cold, and how far: by its own depth, or else by the model's."""
    height, width = frame.image.shape
    scale = min(1.0, _CELLS / max(height, width))
    camera = frame.camera.resized(max(1, round(width * scale)), max(1, round(height * scale)))
    not_cold = ~(frame.image < hot_k)
    if frame.clipped is not None:
        not_cold |= frame.clipped
    # Any share of a cell, however small, survives the averaging in floats.
    size = (camera.width, camera.height)
    cold = cv2.resize(not_cold.astype(np.float32), size, interpolation=cv2.INTER_AREA) == 0

    if frame.depth_m is not None:
        depth_m = np.where(frame.depth_m > 0, frame.depth_m, np.nan)
        for axis, count in enumerate((camera.height, camera.width)):
            starts = np.arange(count) * depth_m.shape[axis] // count
            depth_m = np.fmin.reduceat(depth_m, starts, axis=axis)
    else:
        depth_m = np.full((camera.height, camera.width), np.nan)
        for sight in model_sights:
            if sight.camera.name == camera.name:
                _carry_depth(sight, camera, frame.world_from_camera, depth_m)
    depth_m[np.isinf(depth_m)] = np.nan
    return Sight(camera, frame.world_from_camera, depth_m.astype(np.float32), cold)


def _carry_depth(
    sight: Sight,
    camera: Camera,
    world_from_camera: NDArray[np.float64],
    depth_m: NDArray[np.float64],  # [h, w], written
) -> None:
    """Move an earlier sight's surfaces into this view, keeping the nearest in each cell."""
    fine = sight.camera.resized(2 * camera.width, 2 * camera.height)  # leaves no holes
    fine_m = cv2.resize(
        sight.depth_m, (fine.width, fine.height), interpolation=cv2.INTER_NEAREST_EXACT
    )
    row, column = np.nonzero(np.isfinite(fine_m))
    points_m = rays(fine, sight.world_from_camera, np.stack([column, row], 1).astype(float))
    points_m = points_m * fine_m[row, column, None] + sight.world_from_camera[:3, 3]
    pixels, depths_m = project(camera, world_from_camera, points_m)
    inside, row, column = _cells(camera, pixels)
    np.fmin.at(depth_m, (row[inside], column[inside]), depths_m[inside])


def _cells(
    camera: Camera, pixels: NDArray[np.float64]
) -> tuple[NDArray[np.bool_], NDArray[np.intp], NDArray[np.intp]]:
    column, row = np.rint(pixels).astype(np.intp).T
    inside = (column >= 0) & (column < camera.width) & (row >= 0) & (row < camera.height)
    return inside, row * inside, column * inside
