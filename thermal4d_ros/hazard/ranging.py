"""How far away a blob can be. Every answer is an interval of range along its central ray."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.blobs import Blob, Outline
from thermal4d_ros.hazard.sights import look_up, project, rays
from thermal4d_ros.hazard.sources import Emitter, Sight
from thermal4d_ros.sensing.frame import Camera

Interval = tuple[float, float]

NEAREST_M = 0.3
_DRIFT_M_S = 0.3  # at which a source may have moved since it was last ranged
_WANDER = 0.25  # of its size, by which a flame's centre moves from puff to puff
_RANGES_M = np.geomspace(NEAREST_M, 200.0, 640)  # 1% apart
ANYWHERE: Interval = (NEAREST_M, float("inf"))


@dataclass(frozen=True, eq=False)
class Sighting:
    """A blob as some camera saw it at some time, without its pixels."""

    camera: Camera
    world_from_camera: NDArray[np.float64]
    outline: Outline
    cut: float

    @staticmethod
    def of(blob: Blob) -> "Sighting":
        """Keep what ranging needs of a blob."""
        return Sighting(blob.frame.camera, blob.frame.world_from_camera, blob.outline, blob.cut)


def narrowed(interval: Interval, by: Interval | None) -> Interval:
    """What both allow. Weaker evidence that contradicts the interval is ignored."""
    if by is None or by[0] > interval[1] or by[1] < interval[0]:
        return interval
    return max(interval[0], by[0]), min(interval[1], by[1])


def across_cameras(blob: Blob, other: Blob) -> Interval | None:
    """The ranges at which another camera's blob would be the same thing; None if at none."""
    apart_s = abs(blob.frame.stamp_ns - other.frame.stamp_ns) * 1e-9
    misfit, ratio = _misfit(blob, Sighting.of(other), wander=min(_WANDER, 2 * apart_s))
    most = 20.0 if blob.partial or other.partial else 2.5
    return _hull((misfit <= 1) & (ratio < most) & (ratio > 1 / most))


def across_time(blob: Blob, earlier: Sequence[Sighting], flame: bool) -> Interval | None:
    """The ranges that agree with this camera's earlier sightings, if the source stood still."""
    if not earlier:
        return None
    misfits = [_misfit(blob, sighting, _WANDER if flame else 0.05)[0] for sighting in earlier]
    # One sighting caught in an odd puff must not rule out the true range.
    misfit = np.sqrt(np.mean(np.minimum(misfits, 3.0) ** 2, axis=0))
    return _hull(misfit <= 1) if misfit.min() < 0.7 else None


def _misfit(
    blob: Blob, other: Sighting, wander: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """At each range: how many tolerances `other` is off, and its power over the blob's.

    `wander` is the share of its size by which the source's centre may have moved in between.
    """
    direction = blob.direction
    points_m = blob.eye_m + _RANGES_M[:, None] * direction
    pixels, depth_m = project(other.camera, other.world_from_camera, points_m)
    offsets_m = points_m - other.world_from_camera[:3, 3]
    distance_m = np.linalg.norm(offsets_m, axis=1) + 1e-9
    parallax = np.arccos((offsets_m @ direction / distance_m).clip(-1, 1))
    ratio = other.outline.signal_sr / blob.outline.signal_sr * (distance_m / _RANGES_M) ** 2
    # A centre shifts with the side that is seen, and with what the picture's edge cuts off.
    share = np.maximum(wander, 0.25 * np.minimum(parallax, 1)) + 0.5 * max(blob.cut, other.cut)
    tolerance_px = 0.3 + share[:, None] * other.outline.size_px
    if wander < _WANDER:
        # At one moment, a smaller outline has lost a part, and its centre half as much.
        own_depth_m = _RANGES_M * (direction @ blob.frame.world_from_camera[:3, 2])
        size_rad = np.outer(own_depth_m / depth_m.clip(min=0.01), blob.size_rad)
        own_px = size_rad * (other.camera.fx, other.camera.fy)
        tolerance_px = np.maximum(tolerance_px, 0.3 + np.abs(own_px - other.outline.size_px) / 2)
    # A narrow band of agreement must not fall between two of the ranges tried.
    tolerance_px += np.abs(np.gradient(pixels, axis=0)).clip(max=10) / 2
    return (np.abs(pixels - other.outline.centre_px) / tolerance_px).max(1), ratio


def _hull(allowed: NDArray[np.bool_]) -> Interval | None:
    if not allowed.any():
        return None
    ranges_m = _RANGES_M[allowed]
    return float(ranges_m[0]), float("inf") if allowed[-1] else float(ranges_m[-1])


def above_floor(blob: Blob, config: Config) -> Interval | None:
    """No farther than where the blob's lowest part would sink into the floor."""
    height_m = blob.eye_m[2] - config.floor_z_m
    camera = blob.frame.camera
    core = rays(camera, blob.frame.world_from_camera, blob.pixels[blob.core])
    # Blur and a degree of error in the pose both lower the outline.
    descent = -(core[:, 2] / np.linalg.norm(core, axis=1)).min() - 1 / camera.fy - 0.017
    if height_m <= 0 or descent <= 0:
        return None
    far_m = float(height_m / descent * (1 + blob.size_rad.min() / 2))
    return NEAREST_M, max(NEAREST_M, far_m)


def by_depth(blob: Blob, flame: bool, config: Config) -> Interval | None:
    """From the frame's own depth, which sees through flame but not through what burns."""
    frame = blob.frame
    if frame.depth_m is None:
        return None
    pixels = blob.pixels[blob.core]
    core = rays(frame.camera, frame.world_from_camera, pixels)
    length = np.linalg.norm(core, axis=1)
    depth_m = frame.depth_m[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]
    known = np.isfinite(depth_m) & (depth_m > 0)
    if not known.any():
        return None
    range_m = (depth_m * length)[known]
    if not flame:
        # The rim of a blob mixes in the depth of what is behind it.
        near_m, far_m = np.quantile(range_m, [0.05, 0.8])
        return float(near_m), float(far_m)
    rise = core[:, 2] / length
    base = (rise <= np.quantile(rise, 0.1))[known]
    if not base.any():
        return NEAREST_M, float(np.quantile(range_m, 0.95))
    near_m, far_m = float(range_m[base].min()), float(np.median(range_m[base]))
    width_m = far_m * float(blob.size_rad.min())
    on_floor = blob.eye_m[2] + rise.min() * near_m < config.floor_z_m + 0.2
    stands_out = np.median(range_m) > far_m + width_m
    if on_floor or stands_out:
        return max(NEAREST_M, near_m - width_m), far_m + width_m / 2
    # Nothing solid shows under the flame: the depth is only of the wall behind it.
    return NEAREST_M, float(np.quantile(range_m, 0.95))


def by_sight(blob: Blob, sight: Sight) -> Interval | None:
    """A surface's range from the coarse depth of a sight, if that knows all of it."""
    pixels = blob.pixels[blob.core]
    core = rays(
        blob.frame.camera, blob.frame.world_from_camera, pixels[:: max(1, len(pixels) // 64)]
    )
    range_m = look_up(sight, blob.eye_m + core)[1] * np.linalg.norm(core, axis=1)
    if np.isnan(range_m).any():
        return None
    return 0.9 * float(range_m.min()), 1.1 * float(range_m.max())


def shown_by(blob: Blob, emitters: Sequence[Emitter]) -> list[Emitter]:
    """The emitters that lie within the blob's outline."""
    if not emitters:
        return []
    centres_m = np.array([emitter.position_m for emitter in emitters])
    pixels, _ = project(blob.frame.camera, blob.frame.world_from_camera, centres_m)
    within = ((pixels >= blob.pixels.min(0)) & (pixels <= blob.pixels.max(0))).all(1)
    return [emitter for emitter, inside in zip(emitters, within, strict=True) if inside]


def by_emitters(blob: Blob, emitters: Sequence[Emitter]) -> Interval | None:
    """From located emitters that lie within the blob, wide enough for their scatter."""
    if not emitters:
        return None
    ranges_m = np.array([np.linalg.norm(e.position_m - blob.eye_m) for e in emitters])
    weights = [emitter.power_w + 1e-9 for emitter in emitters]
    mean_m = float(np.average(ranges_m, weights=weights))
    spread_m = float(np.sqrt(np.average((ranges_m - mean_m) ** 2, weights=weights)))
    return max(NEAREST_M, 0.98 * mean_m - spread_m), max(NEAREST_M, 1.02 * mean_m + spread_m)


def carried(blob: Blob, ends_m: NDArray[np.float64], age_s: float) -> Interval:
    """From the [2, 3] nearest and farthest place that the source had a while ago."""
    ranges_m = np.linalg.norm(ends_m - blob.eye_m, axis=1)
    moved_m = _DRIFT_M_S * age_s
    return max(NEAREST_M, float(ranges_m.min()) - moved_m), float(ranges_m.max()) + moved_m


def bounded(interval: Interval, blob: Blob, config: Config) -> Interval:
    """Give an end to an interval that has none within reason."""
    height_m = float(blob.eye_m[2]) - config.floor_z_m
    farthest_m = max(config.hazard.max_range_m, 4 * height_m, 2 * interval[0])
    return interval[0], min(interval[1], farthest_m)
