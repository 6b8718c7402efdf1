"""The depth at which other cameras show the same flame, or the same two."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.kernels import Floats, Mask, kernel, reads, writes
from thermal4d_ros.frontend.flames import Placed, Silhouette
from thermal4d_ros.frontend.parallax import NEAREST_M
from thermal4d_ros.frontend.segmentation import Segmentation
from thermal4d_ros.frontend.warping import (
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

_LEAST_PARALLAX_RAD = 0.004  # under a pixel: two views any closer give no depth
_DEPTHS_M = np.geomspace(NEAREST_M, 200.0, 96)  # 7% apart, to beyond any rig's parallax
_FINE = np.geomspace(1 / 1.07, 1.07, 17)  # times the best of those, 0.8% apart
_SAMPLES = 250  # pixels that are matched
_LEAST_LIKENESS = 0.45  # overlap of two views, from which they show the same thing
_SLIVER = 0.2  # of a whole view, added to the union so that a sliver which agrees cannot win
_DIM = 20.0  # a value, about 130 K: what adds less, such as a passer-by, has little say
_STAYS, _STAYS_WITHIN = 0.12, 0.1  # share of likeness gained at a former depth, and its spread
_NARROW_RAD = 0.2  # of parallax, up to which cameras show a flame's strips side by side alike
_STRIPS = 12  # upright ones, between which a silhouette may be cut into two fires
_APART = 1.25  # ratio of their depths: one fire is not so deep
_BETTER = 0.1  # share of the mismatch that the cut must take away

Sums = NDArray[np.float64]
"""[..., depths, 2] the intersection and the union of two views."""


def _contrast(split: Segmentation) -> Floats:
    excess = np.zeros_like(split.behind)
    excess[split.moving] = np.arcsinh((split.image.values - split.behind)[split.moving] / _DIM)
    return np.asarray(cv2.blur(excess, (3, 3)), np.float32)


def _likeness(sums: Sums) -> NDArray[np.float64]:
    return sums[..., 0] / sums[..., 1]


def by_matching(
    flame: Silhouette, others: Sequence[Segmentation], before_m: NDArray[np.float64]
) -> list[Placed]:
    """A silhouette at no depth, at one, or in two parts. Fires were just at depths `before_m`."""
    view, every = flame.segmentation.image.view, len(flame.pixels) // _SAMPLES + 1
    samples = np.column_stack([flame.pixels, flame.read(_contrast(flame.segmentation))])[::every]
    samples = samples[samples[:, 0].argsort(kind="stable")]
    views = [(warp_between(view, o.image.view), _contrast(o), o.image.valid) for o in others]
    baseline_m = max(math.dist(other.image.view[:3, 3], view[:3, 3]) for other in others)

    def overlaps(own: NDArray[np.float64], depths_m: NDArray) -> Sums:
        sums = np.zeros((len(depths_m), 2))
        for other in views:
            _add_overlap(*other, own.copy(), depths_m, sums)
        sums[:, 1] += _SLIVER * own[:, 2].sum() + 1e-9
        return sums

    def placed(part: Silhouette, own: NDArray[np.float64], sums: Sums) -> list[Placed]:
        depths_m = _DEPTHS_M[_likeness(sums).argmax()] * _FINE
        likeness = _likeness(overlaps(own, depths_m))
        depth_m = float(depths_m[likeness.argmax()])
        found = likeness.max() >= _LEAST_LIKENESS and baseline_m / depth_m >= _LEAST_PARALLAX_RAD
        return [Placed(part, depth_m, True)] if found and len(part.pixels) else []

    strips = np.array_split(samples, min(_STRIPS, len(samples)))
    left = np.cumsum([overlaps(strip, _DEPTHS_M) for strip in strips], 0)
    # Two flames look much alike, and a person may hide half of one. But a fire stays where it is.
    near = np.exp(-0.5 * (np.log(_DEPTHS_M[:, None] / before_m) / _STAYS_WITHIN) ** 2).sum(1)
    left[..., 0] *= 1 + _STAYS * (np.minimum(near / (len(before_m) / 4 + 1), 1) - 1)
    is_narrow = baseline_m < _NARROW_RAD * _DEPTHS_M[_likeness(left[-1]).argmax()]
    if is_narrow and (cut := _cut(left)):
        on_left = np.arange(flame.mask.shape[1]) < strips[cut][0, 0]
        first, second = (replace(flame, mask=flame.mask & side) for side in (on_left, ~on_left))
        parts = placed(first, np.concatenate(strips[:cut]), left[cut - 1])
        parts += placed(second, np.concatenate(strips[cut:]), left[-1] - left[cut - 1])
        if parts[1:]:
            return sorted(parts, key=lambda part: -part.silhouette.excess.sum())
    return placed(flame, samples, left[-1])


def _cut(left: Sums) -> int:
    """How many strips lie at another depth than the rest, from the sums of all up to each; or 0."""
    if len(left) < _STRIPS:
        return 0
    sides = np.stack([left[1:-2], left[-1] - left[1:-2]])
    depths = _likeness(sides).argmax(2)
    both = _likeness(np.take_along_axis(sides, depths[..., None, None], 2).sum(0)[:, 0])
    best, whole = int(both.argmax()), _likeness(left[-1]).max()
    near_m, far_m = np.sort(_DEPTHS_M[depths[:, best]])
    better = both[best] - whole > _BETTER * (1 / (1 + _SLIVER) - whole)
    return best + 2 if better and far_m > _APART * near_m else 0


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
