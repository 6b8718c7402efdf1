"""Narrowing the detector's range of a fire to the one depth that its volume is built round."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.kernels import Floats, Mask, kernel, reads, writes
from thermal4d_ros.core.sources import Emitter, HeatSources, Vector
from thermal4d_ros.frontend.flames import Placed, Silhouette
from thermal4d_ros.frontend.masks import box_of
from thermal4d_ros.frontend.parallax import NEAREST_M
from thermal4d_ros.frontend.ranging import LOCATED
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
from thermal4d_ros.sensing.floor_plan import FloorPlan

LEAST_PARALLAX_RAD = 0.004  # under a pixel: two views any closer give no depth
_DEPTHS_M = np.geomspace(NEAREST_M, 200.0, 96)  # 7% apart, to beyond any rig's parallax
_FINE = np.geomspace(1 / 1.07, 1.07, 17)  # times the best of those, 0.8% apart
_NARROW_RAD = 0.2  # of parallax, up to which cameras show a flame's strips side by side alike
_SAMPLES = 250  # pixels that are matched
_LEAST_LIKENESS = 0.45  # overlap of two views, from which they show the same thing
_SLIVER = 0.2  # of a whole view, added to the union so that a sliver which agrees cannot win
_LASTS_S = 1.0  # for which a flame's place outlasts a shutter freeze
_MARGIN_PX = 3  # by which a flame may have moved off its last place
_RANGED = 2.5  # farthest over nearest range, under which the middle beats what it stands on
_MOST_RANGED = 256  # places kept of the detector's: some ten seconds' worth
_DIM = 20.0  # a value, about 130 K: what adds less, such as a passer-by, has little say
_AT_FACE = 1.05  # times a flame's depth, within which an obstacle's face is where it shows
_FACE_DEPTH = 0.25  # relative, across one face: a ray that goes farther has missed it
_FOOT_M = 0.3  # up to a lidar's height, whatever is on a map is opaque
_STRIPS = 12  # upright ones, between which a silhouette may be cut into two fires
_APART = 1.25  # ratio of their depths: one fire is not so deep
_BETTER = 0.1  # share of the mismatch that the cut must take away


class Context(NamedTuple):
    """What is known beside the images."""

    fires: Sequence[Emitter]
    """The detector's."""
    origin_m: Vector
    floor_z_m: float | None
    """From that origin."""
    plan: FloorPlan | None

    @classmethod
    def of(
        cls,
        detected: HeatSources,
        plan: FloorPlan | None,
        origin_m: Vector,
        floor_z_m: float | None,
    ) -> "Context":
        """Given the floor's height in the world."""
        fires = [emitter for emitter in detected.emitters if emitter.flame]
        return cls(fires, origin_m, None if floor_z_m is None else floor_z_m - origin_m[2], plan)


class FlameRanger:
    """Takes the surest evidence at hand: the other cameras, its last place, the detector."""

    def __init__(self) -> None:
        self._places: list[tuple[float, Vector]] = []
        self._ranged: deque[Vector] = deque(maxlen=_MOST_RANGED)

    def place(
        self, flame: Silhouette, others: Sequence[Segmentation], context: Context
    ) -> list[Placed]:
        """A silhouette at its depth, or its parts if it is two fires that overlap."""
        time_s = flame.segmentation.image.time_s
        self._places = [place for place in self._places if abs(time_s - place[0]) < _LASTS_S]
        if others and (parts := by_matching(flame, others)):
            self._places += [(time_s, part.silhouette.at(part.depth_m).mean(0)) for part in parts]
            return parts
        before_m = np.reshape([centre_m for _, centre_m in self._places], (-1, 3))
        if len(again := np.flatnonzero(flame.holds(before_m, _MARGIN_PX))):
            depth_m = float(project(flame.segmentation.image.view, before_m)[again[-1], 2])
            self._places.append((time_s, flame.at(depth_m).mean(0)))
            return [Placed(flame, depth_m, True)]
        return [_in_mirror(self._by_detector(flame, context), context)]

    def _by_detector(self, flame: Silhouette, context: Context) -> Placed:
        """At the strongest fire in it. With none, it may be the floor's image of one over it."""
        view, (rows, columns) = flame.segmentation.image.view, box_of(flame.mask, _MARGIN_PX)
        places_m = np.reshape([f.position_m for f in context.fires], (-1, 3)) - context.origin_m
        across, down, depths_m = project(view, places_m).T
        shown = flame.holds(places_m, _MARGIN_PX)
        if not shown.any():
            shown = (across >= columns.start) & (across < columns.stop) & (down < rows.stop)
        near_m, far_m = NEAREST_M, math.inf
        if shown.any():
            index = max(np.flatnonzero(shown), key=lambda index: context.fires[index].power_w)
            depth_m = float(depths_m[index])
            near_m, far_m = (scale * depth_m for scale in context.fires[index].scales)
            if far_m < _RANGED * near_m:
                self._ranged.append(flame.at(depth_m).mean(0))
                return Placed(flame, depth_m, far_m < LOCATED * near_m)
        # A fire that comes back into view is most likely the one that was ranged there.
        before_m = np.reshape(self._ranged, (-1, 3))
        depths_m = project(view, before_m)[flame.holds(before_m, _MARGIN_PX), 2]
        depths_m = depths_m[(depths_m > near_m) & (depths_m < far_m)]
        guess_m = (
            float(np.median(depths_m)) if len(depths_m) else _guess_m(flame, context.floor_z_m)
        )
        return Placed(flame, min(max(guess_m, near_m), far_m), False)


def _in_mirror(placed: Placed, context: Context) -> Placed:
    """What covers the foot of a mapped obstacle is not seen over it, so it is an image in it.

    That is as far behind the face as a fire is before it. The detector puts it on the face.
    """
    if context.plan is None or context.floor_z_m is None:
        return placed
    flame, origin_m = placed.silhouette, context.origin_m
    view, every = flame.segmentation.image.view, len(flame.pixels) // _SAMPLES + 1
    eye_m, rays = view[:3, 3], flame.rays.T[::every][flame.excess[::every] >= flame.excess.mean()]
    walls_m = context.plan.cast(eye_m + origin_m, rays)
    if len(rays) < _STRIPS or not (wall_m := float(np.median(walls_m))) < _AT_FACE * placed.depth_m:
        return placed
    if eye_m[2] + wall_m * flame.rays[2].min() > context.floor_z_m + _FOOT_M:
        return placed
    face_m = (eye_m + walls_m[:, None] * rays)[abs(walls_m / wall_m - 1) < _FACE_DEPTH, :2]
    middle_m = face_m.mean(0) if len(face_m) else (eye_m + wall_m * rays.mean(0))[:2]
    normal = np.linalg.eigh((face_m - middle_m).T @ (face_m - middle_m))[1][:, 0]
    depth_m = placed.depth_m
    direct = [
        fire
        for fire in context.fires
        if context.plan.cast(eye_m + origin_m, fire.position_m - origin_m - eye_m) > _AT_FACE
    ]
    if direct:
        fire_m = max(direct, key=lambda fire: fire.power_w).position_m[:2] - origin_m[:2]
        depth_m = wall_m * (1 + math.dist(fire_m, middle_m) / math.dist(eye_m[:2], middle_m))
    return Placed(flame, max(depth_m, wall_m), False, np.array([*normal, 0, -normal @ middle_m]))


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
    excess[split.moving] = np.arcsinh((split.image.values - split.behind)[split.moving] / _DIM)
    return np.asarray(cv2.blur(excess, (3, 3)), np.float32)


def by_matching(flame: Silhouette, others: Sequence[Segmentation]) -> list[Placed]:
    """Where the other cameras show the same thing: nowhere, at one depth, or in two parts."""
    view, every = flame.segmentation.image.view, len(flame.pixels) // _SAMPLES + 1
    samples = np.column_stack([flame.pixels, flame.read(_contrast(flame.segmentation))])[::every]
    views = [(warp_between(view, o.image.view), _contrast(o), o.image.valid) for o in others]
    baseline_m = max(math.dist(other.image.view[:3, 3], view[:3, 3]) for other in others)

    def overlaps(own: NDArray[np.float64], depths_m: NDArray) -> NDArray[np.float64]:
        sums = np.zeros((len(depths_m), 2))
        for other in views:
            _add_overlap(*other, own.copy(), depths_m, sums)
        return sums + np.array([0, _SLIVER * own[:, 2].sum()])

    def refined(own: NDArray[np.float64], sums: NDArray[np.float64]) -> float | None:
        best = int(np.divide(*sums.T).argmax())
        depths_m = _DEPTHS_M[best] * _FINE
        likeness = np.divide(*overlaps(own, depths_m).T)
        depth_m = float(depths_m[likeness.argmax()])
        found = likeness.max() >= _LEAST_LIKENESS and baseline_m / depth_m >= LEAST_PARALLAX_RAD
        return depth_m if found else None

    samples = samples[samples[:, 0].argsort(kind="stable")]
    strips = np.array_split(samples, min(_STRIPS, len(samples)))
    left = np.cumsum([overlaps(strip, _DEPTHS_M) for strip in strips], 0)
    if (cut := _cut(left)) is not None and baseline_m < _NARROW_RAD * _DEPTHS_M[
        np.divide(*left[-1].T).argmax()
    ]:
        on_left = np.arange(flame.mask.shape[1]) < strips[cut + 1][0, 0]
        sides = (
            (on_left, strips[: cut + 1], left[cut]),
            (~on_left, strips[cut + 1 :], left[-1] - left[cut]),
        )
        parts = [
            Placed(replace(flame, mask=flame.mask & side), depth_m, True)
            for side, own, sums in sides
            if (depth_m := refined(np.concatenate(own), sums)) and (flame.mask & side).any()
        ]
        if len(parts) == len(sides):
            return sorted(parts, key=lambda part: -part.silhouette.excess.sum())
    depth_m = refined(samples, left[-1])
    return [Placed(flame, depth_m, True)] if depth_m else []


def _cut(left: NDArray[np.float64]) -> int | None:
    """The strip after which a silhouette lies at another depth, if there is one.

    `left` [strips, depths, 2] holds the intersection and union of all strips up to each.
    """
    if len(left) < _STRIPS:
        return None
    sides = np.stack([left[1:-2], left[-1] - left[1:-2]])
    depths = (sides[..., 0] / sides[..., 1]).argmax(2)
    shared, union = np.take_along_axis(sides, depths[..., None, None], 2).sum(0)[:, 0].T
    best, most = int((shared / union).argmax()), 1 / (1 + _SLIVER)
    near_m, far_m = np.sort(_DEPTHS_M[depths[:, best]])
    whole = np.divide(*left[-1].T).max()
    better = (shared[best] / union[best] - whole) > _BETTER * (most - whole)
    return best + 1 if better and far_m > _APART * near_m else None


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
