"""Narrowing the detector's range of a fire to the one depth that its volume is built round."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.kernels import Floats, Mask, kernel, reads, writes
from thermal4d_ros.core.sources import Emitter, Vector
from thermal4d_ros.frontend.flames import Silhouette
from thermal4d_ros.frontend.masks import box_of
from thermal4d_ros.frontend.parallax import NEAREST_M
from thermal4d_ros.frontend.segmentation import Segmentation
from thermal4d_ros.frontend.warping import (
    GUESSED_RANGE_M,
    MASK,
    MATRIX,
    PLANE,
    Warp,
    bilinear,
    inside,
    nearest,
    warp_between,
    warped,
)

LEAST_PARALLAX_RAD = 0.004  # under a pixel: two views any closer give no depth
_FARTHEST_M = 200.0  # beyond any rig's parallax
_SAMPLES = 250  # pixels that are matched
_LEAST_LIKENESS = 0.45  # overlap of two views, from which they show the same thing
_SLIVER = 0.2  # of a whole view, added to the union so that a sliver which agrees cannot win
_LASTS_S = 1.0  # for which a flame's place outlasts a shutter freeze
_MARGIN_PX = 3  # by which a flame may have moved off its last place


class FlameRanger:
    """Takes the surest evidence at hand: the other cameras, its last place, the detector."""

    def __init__(self) -> None:
        self._places: list[tuple[float, Vector]] = []

    def depth_m(
        self,
        flame: Silhouette,
        others: Sequence[Segmentation],
        detected: Sequence[Emitter],
        origin_m: Vector,
        floor_z_m: float | None,
    ) -> tuple[float, bool]:
        """The depth of a flame, and whether it is measured."""
        view, time_s = flame.segmentation.image.view, flame.segmentation.image.time_s
        self._places = [place for place in self._places if abs(time_s - place[0]) < _LASTS_S]
        depth_m = by_matching(flame, others) if others else None
        if depth_m is None:
            before_m = np.reshape([centre_m for _, centre_m in self._places], (-1, 3))
            if len(again := np.flatnonzero(flame.holds(before_m, _MARGIN_PX))):
                depth_m = float(project(view, before_m)[again[-1], 2])
        if depth_m is not None:
            self._places.append((time_s, flame.at(depth_m).mean(0)))
            return depth_m, True

        places_m = np.reshape([emitter.position_m for emitter in detected], (-1, 3)) - origin_m
        near_m, far_m = NEAREST_M, math.inf
        if len(shown := np.flatnonzero(flame.holds(places_m, _MARGIN_PX))):
            index = max(shown, key=lambda index: detected[index].power_w)
            depth_m = float(project(view, places_m)[index, 2])
            if detected[index].range_interval_m is None:
                return depth_m, True
            near_m, far_m = (scale * depth_m for scale in detected[index].scales)
        return min(max(_guess_m(flame, floor_z_m), near_m), far_m), False


def _guess_m(flame: Silhouette, floor_z_m: float | None) -> float:
    """A fire stands on something: the surfaces just below it, or else the floor."""
    split, (rows, columns) = flame.segmentation, box_of(flame.mask)
    under_m = split.depth_m[rows.stop - 1 : rows.stop + _MARGIN_PX, columns]
    if np.isfinite(under_m).any():
        return float(np.nanmedian(under_m))
    rise, height_m = float(flame.rays[2].min()), split.image.view[2, 3]
    floor_m = (floor_z_m - height_m) / rise if floor_z_m is not None and rise < 0 else 0.0
    return float(floor_m) if 0 < floor_m < 4 * GUESSED_RANGE_M else GUESSED_RANGE_M


def _contrast(split: Segmentation) -> Floats:
    excess = np.zeros_like(split.behind)
    excess[split.moving] = np.arcsinh(split.image.values[split.moving] - split.behind[split.moving])
    return np.asarray(cv2.blur(excess, (3, 3)), np.float32)


def by_matching(flame: Silhouette, others: Sequence[Segmentation]) -> float | None:
    """The depth at which the other cameras show the same thing, if there is one."""
    view, every = flame.segmentation.image.view, len(flame.pixels) // _SAMPLES + 1
    samples = np.column_stack([flame.pixels, flame.read(_contrast(flame.segmentation))])[::every]
    views = [(warp_between(view, o.image.view), _contrast(o), o.image.valid) for o in others]
    low_m, high_m = NEAREST_M, _FARTHEST_M
    for count in (96, 17):  # 7% apart, and then 0.8%
        depths_m = low_m * (high_m / low_m) ** (np.arange(count) / (count - 1))
        sums = np.zeros((count, 2))
        for other in views:
            _add_overlap(*other, samples.copy(), depths_m, sums)
        likeness = sums[:, 0] / (sums[:, 1] + _SLIVER * samples[:, 2].sum())
        best = int(likeness.argmax())
        low_m, high_m = depths_m[max(best - 1, 0)], depths_m[min(best + 1, count - 1)]
    baseline_m = max(math.dist(other.image.view[:3, 3], view[:3, 3]) for other in others)
    found = likeness[best] >= _LEAST_LIKENESS and baseline_m / depths_m[best] >= LEAST_PARALLAX_RAD
    return float(depths_m[best]) if found else None


@kernel(MATRIX, PLANE, MASK, MATRIX, reads("float64", 1), writes("float64", 2))
def _add_overlap(
    warp: Warp,
    contrast: Floats,  # [H, W] of the other camera
    valid: Mask,  # [H, W]
    samples: NDArray[np.float64],  # [N, 3] column, row and contrast
    depths_m: NDArray[np.float64],  # [D]
    sums: NDArray[np.float64],  # [D, 2] intersection and union
) -> None:
    for i in range(len(depths_m)):
        depth_m, shared, union = depths_m[i], 0.0, 0.0
        for k in range(len(samples)):
            u, v, _ = warped(warp, samples[k, 0] * depth_m, samples[k, 1] * depth_m, depth_m)
            if inside(valid, u, v) and valid[nearest(valid, u, v)]:
                theirs = bilinear(contrast, u, v)
                shared += min(theirs, samples[k, 2])
                union += max(theirs, samples[k, 2])
        sums[i, 0] += shared
        sums[i, 1] += union
