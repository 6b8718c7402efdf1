"""How far away a blob can be. Every answer is an interval of range along its central ray."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.config import Config
from thermal4d_ros.core.depth_views import VIEW, look_up, project, rays
from thermal4d_ros.core.kernels import NUMBER, kernel, reads, writes
from thermal4d_ros.core.sources import DepthView, Emitter, Point, View
from thermal4d_ros.frontend.blobs import Blob, Outline

Interval = tuple[float, float]

NEAREST_M = 0.3
_DRIFT_M_S = 0.3  # at which a source may have moved since it was last ranged
_LEVEL_M = 0.04  # twice the noise in a pose's height
_WANDER = 0.25  # of its size, by which a flame's centre moves from puff to puff
_RANGES_M = np.geomspace(NEAREST_M, 200.0, 640)  # 1% apart
ANYWHERE: Interval = (NEAREST_M, float("inf"))


def narrowed(interval: Interval, by: Interval | None) -> Interval:
    """What both allow. Weaker evidence that contradicts the interval is ignored."""
    if by is None or by[0] > interval[1] or by[1] < interval[0]:
        return interval
    return max(interval[0], by[0]), min(interval[1], by[1])


def across_cameras(blob: Blob, other: Blob) -> Interval | None:
    """The ranges at which another camera's blob would be the same thing; None if at none."""
    apart_s = abs(blob.frame.stamp_ns - other.frame.stamp_ns) * 1e-9
    most = 20.0 if blob.partial or other.partial else 2.5
    return _hull(_misfit(blob, other.outline, min(_WANDER, 2 * apart_s), most) <= 1)


def across_time(blob: Blob, earlier: Sequence[Outline], flame: bool) -> Interval | None:
    """The ranges that agree with this camera's earlier sightings, if the source stood still."""
    # A change of the floor's height may be drift, which would pass for parallax.
    earlier = [o for o in earlier if abs(o.floor_z_m - blob.outline.floor_z_m) < _LEVEL_M]
    if not earlier:
        return None
    misfits = [_misfit(blob, other, _WANDER if flame else 0.05, math.inf) for other in earlier]
    # One sighting caught in an odd puff must not rule out the true range.
    squared = (np.minimum(misfits, 3.0) ** 2).sum(0) / len(earlier)
    return _hull(squared <= 1) if squared.min() < 0.7**2 else None


def _misfit(blob: Blob, other: Outline, wander: float, most: float) -> NDArray[np.float64]:
    """At each range, how many tolerances `other` is off.

    `wander` is the share of its size by which the source's centre may have moved in between, and
    `most` the factor by which its power may differ.
    """
    misfit = np.empty(len(_RANGES_M))
    ratio = other.signal_sr / blob.outline.signal_sr
    # A centre shifts with what the image's edge cuts off.
    slack = 0.5 * max(blob.cut, other.cut)
    shapes = np.array([*blob.direction, *blob.size_rad, *other.centre_px, *other.size_px])
    _compare(blob.view, other.view, shapes, _RANGES_M, wander, slack, ratio, most, misfit)
    return misfit


@kernel(VIEW, VIEW, reads("float64", 1), reads("float64", 1), *[NUMBER] * 4, writes("float64", 1))
def _compare(
    view: View,
    other: View,
    shapes: NDArray[np.float64],  # as `_misfit` lists them
    ranges_m: NDArray[np.float64],
    wander: float,
    slack: float,
    ratio: float,
    most: float,
    misfit: NDArray[np.float64],
) -> None:
    # The first camera's place, and the ray from it, in the other camera's frame.
    x0 = y0 = z0 = dx = dy = dz = own_depth = 0.0
    for k in range(3):
        apart_m, step = view[k, 3] - other[k, 3], shapes[k]
        x0, dx = x0 + apart_m * other[k, 0], dx + step * other[k, 0]
        y0, dy = y0 + apart_m * other[k, 1], dy + step * other[k, 1]
        z0, dz = z0 + apart_m * other[k, 2], dz + step * other[k, 2]
        own_depth += step * view[k, 2]
    spacing = math.log(ranges_m[1] / ranges_m[0])
    for i in range(len(ranges_m)):
        range_m = ranges_m[i]
        x, y, z = x0 + range_m * dx, y0 + range_m * dy, z0 + range_m * dz
        distance_m = math.sqrt(x * x + y * y + z * z) + 1e-9
        if z <= 1e-6 or not 1 / most < ratio * (distance_m / range_m) ** 2 < most:
            misfit[i] = math.inf
            continue
        # A centre shifts with the side that is seen. The chord stands in for the angle.
        parallax = math.sqrt(max(2 - 2 * (x * dx + y * dy + z * dz) / distance_m, 0.0))
        share = max(wander, 0.25 * min(1.02 * parallax, 1.0)) + slack
        misfit[i] = 0.0
        for axis in range(2):
            slope, step = (y / z, dy) if axis else (x / z, dx)
            focal, size_px = other[3, axis], shapes[7 + axis]
            tolerance_px = share * size_px
            if wander < _WANDER:
                # At one moment, a smaller outline has lost a part, and its centre half as much.
                own_px = range_m * own_depth / max(z, 0.01) * shapes[3 + axis] * focal
                tolerance_px = max(tolerance_px, abs(own_px - size_px) / 2)
            # A narrow band of agreement must not fall between two of the ranges tried.
            stride_px = abs(focal * (step - slope * dz) / z * range_m * spacing)
            tolerance_px += 0.3 + min(stride_px, 10.0) / 2
            off_px = abs(slope * focal + other[3, 2 + axis] - shapes[5 + axis])
            misfit[i] = max(misfit[i], off_px / tolerance_px)


def _hull(allowed: NDArray[np.bool_]) -> Interval | None:
    (found,) = allowed.nonzero()
    if not len(found):
        return None
    return float(_RANGES_M[found[0]]), math.inf if allowed[-1] else float(_RANGES_M[found[-1]])


def above_floor(blob: Blob, config: Config) -> Interval | None:
    """No farther than where the blob's lowest part would sink into the floor."""
    floor, (x_m, y_m, z_m), (x, y, _) = blob.frame.floor_or(config), blob.eye_m, blob.direction
    height_m = z_m - floor.bounds_m(x_m, y_m)[0]
    # Blur and a degree of error in the pose both lower the outline, and a ramp may lead down.
    descent = blob.descent - 1 / blob.frame.camera.fy - 0.017
    descent += min(floor.slope[0] * x + floor.slope[1] * y, 0.0)
    if height_m <= 0 or descent <= 0:
        return None
    return NEAREST_M, max(NEAREST_M, height_m / descent * (1 + min(blob.size_rad) / 2))


def by_depth(blob: Blob, flame: bool, config: Config) -> Interval | None:
    """From the frame's own depth, which sees through flame but not through what burns."""
    frame = blob.frame
    if frame.depth_m is None:
        return None
    pixels = blob.core_px(1024)
    core = rays(blob.view, pixels)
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
    width_m = far_m * min(blob.size_rad)
    on_floor = blob.eye_m[2] + rise.min() * near_m < frame.floor_or(config).z_m + 0.2
    stands_out = np.median(range_m) > far_m + width_m
    if on_floor or stands_out:
        return max(NEAREST_M, near_m - width_m), far_m + width_m / 2
    # Nothing solid shows under the flame: the depth is only of the wall behind it.
    return NEAREST_M, float(np.quantile(range_m, 0.95))


def by_depth_view(blob: Blob, depth_view: DepthView) -> Interval | None:
    """A surface's range from the coarse depth of a sight, if that knows all of it."""
    if not depth_view.has_depth:
        return None
    core = rays(blob.view, blob.core_px(64))
    range_m = look_up(depth_view, core + blob.eye_m)[1] * np.sqrt((core * core).sum(1))
    if np.isnan(range_m).any():
        return None
    return 0.9 * float(range_m.min()), 1.1 * float(range_m.max())


def shown_by(blob: Blob, emitters: Sequence[Emitter]) -> list[Emitter]:
    """The emitters that lie within the blob's outline."""
    if not emitters:
        return []
    found = project(blob.view, np.array([emitter.position_m for emitter in emitters])).tolist()
    left, top, right, bottom = blob.box_px
    return [
        emitter
        for emitter, (column, row, _) in zip(emitters, found, strict=True)
        if left <= column <= right and top <= row <= bottom
    ]


def by_emitters(blob: Blob, emitters: Sequence[Emitter]) -> Interval | None:
    """From located emitters that lie within the blob, wide enough for their scatter."""
    if not emitters:
        return None
    weighted = [(e.power_w + 1e-9, math.dist(e.centre_m, blob.eye_m)) for e in emitters]
    total = sum(weight for weight, _ in weighted)
    mean_m = sum(weight * range_m for weight, range_m in weighted) / total
    spread_m = math.sqrt(sum(w * (range_m - mean_m) ** 2 for w, range_m in weighted) / total)
    return max(NEAREST_M, 0.98 * mean_m - spread_m), max(NEAREST_M, 1.02 * mean_m + spread_m)


def carried(blob: Blob, ends_m: tuple[Point, Point], age_s: float) -> Interval:
    """From the nearest and farthest place that the source had a while ago."""
    near_m, far_m = sorted(math.dist(end_m, blob.eye_m) for end_m in ends_m)
    moved_m = _DRIFT_M_S * age_s
    return max(NEAREST_M, near_m - moved_m), far_m + moved_m


def bounded(interval: Interval, blob: Blob, config: Config) -> Interval:
    """Give an end to an interval that has none within reason."""
    height_m = blob.eye_m[2] - blob.frame.floor_or(config).z_m
    farthest_m = max(config.hazard.max_range_m, 4 * height_m, 2 * interval[0])
    return interval[0], min(interval[1], farthest_m)
