"""Narrowing the detector's range of a fire to the one depth that its volume is built round."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thermal4d_ros.core.depth_views import project
from thermal4d_ros.core.sources import Emitter, HeatSources, Vector
from thermal4d_ros.frontend.flame_matching import by_matching
from thermal4d_ros.frontend.flames import Placed, Silhouette
from thermal4d_ros.frontend.masks import box_of
from thermal4d_ros.frontend.parallax import NEAREST_M
from thermal4d_ros.frontend.ranging import LOCATED
from thermal4d_ros.frontend.segmentation import Segmentation
from thermal4d_ros.frontend.warping import (
    GUESSED_RANGE_M,
)
from thermal4d_ros.sensing.floor_plan import FloorPlan

_SAMPLES, _LEAST_SAMPLES = 250, 12  # rays that look for a mirror; fewer fit no face
_LASTS_S = 1.0  # for which a flame's place outlasts a shutter freeze
_MARGIN_PX = 3  # by which a flame may have moved off its last place
_RANGED = 3.0  # farthest over nearest range, under which the middle beats what it stands on
_MOST_RANGED = 256  # places kept of the detector's: some ten seconds' worth
_AT_FACE = 1.05  # times a flame's depth, within which an obstacle's face is where it shows
_FACE_DEPTH = 0.25  # relative, across one face: a ray that goes farther has missed it
_FOOT_M = 0.1  # up to the lowest lidars, whatever is on a map is opaque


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
        before_m = np.reshape([centre_m for _, centre_m in self._places], (-1, 3))
        again_m = project(
            flame.segmentation.image.view, before_m[flame.holds(before_m, _MARGIN_PX)]
        )[:, 2]
        parts = by_matching(flame, others, again_m) if others else []
        if parts := parts or [Placed(flame, float(depth_m), True) for depth_m in again_m[-1:]]:
            self._places += [(time_s, part.silhouette.at(part.depth_m).mean(0)) for part in parts]
            return parts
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
                depth_m = 2 / (1 / near_m + 1 / far_m)  # the middle of its parallax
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
    if (
        len(rays) < _LEAST_SAMPLES
        or not (wall_m := float(np.median(walls_m))) < _AT_FACE * placed.depth_m
    ):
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
